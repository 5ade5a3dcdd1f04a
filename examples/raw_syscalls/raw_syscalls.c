/* A tracer that tags each event with its thread by a SYSCALL instruction of its own, as Go and
 * libgomp make system calls. In an enclave the instruction traps.
 * usage: raw_syscalls [EVENTS] [fixed]    "fixed" goes through the C library. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

__attribute__((noinline)) static long current_thread(void)
{
    long id;
    __asm__ volatile("syscall" : "=a"(id) : "a"(SYS_gettid) : "rcx", "r11", "memory");
    return id;
}

int main(int argc, char **argv)
{
    long events = argc > 1 ? atol(argv[1]) : 50000, own = syscall(SYS_gettid), matched = 0;
    for (long event = 0; event < events; event++)
        matched += (argc > 2 ? syscall(SYS_gettid) : current_thread()) == own;
    printf("%ld of %ld events on the main thread\n", matched, events);
    return 0;
}
