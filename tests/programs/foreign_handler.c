/* Preloaded into Gramine's loader, beside the emulator. It handles the ticks of a profiling timer,
 * and says once whether a tick from inside the enclave found it on the signal stack.
 * Compile with DO_SYSCALL and AEP, the loader's link-time addresses, and with FLAGS. */
#include <errno.h>
#include <link.h>
#include <signal.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

extern struct r_debug _r_debug;
static long bias;

static void on_tick(int signal, siginfo_t *info, void *argument)
{
    static int ticks;
    ucontext_t *context = argument;
    char here;
    if (signal != info->si_signo || context->uc_mcontext.gregs[REG_RIP] != bias + AEP || ticks++)
        return;
    size_t below = context->uc_mcontext.gregs[REG_RSP] - (long)&here;
    const char *where =
        (size_t)(&here - (char *)context->uc_stack.ss_sp) < context->uc_stack.ss_size
            ? "on the signal stack\n"
        : below < 16384 ? "on the host's stack\n"
                        : "elsewhere\n";
    syscall(SYS_write, 2, where, strlen(where));
}

/*
 * The ticks go to this thread alone, which is the one that will run the program. Those of a timer
 * for the whole process may all go to Gramine's idle threads, and kill one that has already unmapped
 * its stack in order to end.
 */
static void start_ticks(void)
{
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGPROF};
    event._sigev_un._tid = syscall(SYS_gettid);
    struct timespec period = {.tv_nsec = 2000000};
    struct itimerspec schedule = {.it_interval = period, .it_value = period};
    int timer;
    if (syscall(SYS_timer_create, CLOCK_THREAD_CPUTIME_ID, &event, &timer) == 0)
        syscall(SYS_timer_settime, timer, 0, &schedule, NULL);
}

__attribute__((constructor)) static void start(void)
{
    if (strcmp(program_invocation_short_name, "loader"))
        return;
    bias = _r_debug.r_map->l_addr;
    long (*do_syscall)(long, ...) = (void *)(bias + DO_SYSCALL);
    long action[4] = {(long)on_tick, SA_SIGINFO | SA_RESTART | FLAGS}, old[4];
    do_syscall(SYS_rt_sigaction, SIGPROF, action, NULL, 8);
    do_syscall(SYS_rt_sigaction, SIGPROF, NULL, old, 8);
    if (old[0] == action[0] && old[1] == action[1])
        start_ticks();
}
