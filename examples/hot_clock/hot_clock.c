/* A worker that checks its deadline after every item. The check is free in an enclave that may
 * read the TSC; otherwise it is an OCALL, or with RDTSC a trap and an OCALL.
 * usage: hot_clock [ITEMS] [clock|rdtsc] [fixed]    "fixed" checks every 1000th item. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <x86intrin.h>

__attribute__((noinline)) static uint64_t read_clock(int use_rdtsc)
{
    if (use_rdtsc)
        return __rdtsc();
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000ULL + now.tv_nsec;
}

int main(int argc, char **argv)
{
    long items = argc > 1 ? atol(argv[1]) : 100000, stride = argc > 3 ? 1000 : 1;
    int use_rdtsc = argc > 2 && !strcmp(argv[2], "rdtsc");
    uint64_t deadline = read_clock(use_rdtsc) + 3600 * 1000000000ULL, state = 1;
    for (long item = 0; item < items; item++) {
        for (int round = 0; round < 200; round++)
            state = (state ^ state >> 29) * 6364136223846793005ULL + item;
        if (item % stride == 0 && read_clock(use_rdtsc) > deadline)
            return 1;
    }
    printf("%ld items, state %016llx\n", items, (unsigned long long)state);
    return 0;
}
