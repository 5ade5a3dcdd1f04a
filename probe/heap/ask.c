/* Makes the system call at which sgxprof reads a stack. ask.h has the contracts. */
#include "ask.h"

#include <sys/param.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* Requests may take one part in this many of the time. */
#define TIME_SHARE 50
/* Time that was not used can be saved up for a burst of requests, which may last this long. */
#define BURST_NS 2000000
/* A longer wait is sgxprof opening a file for its first stack, and says nothing about the next. */
#define LONGEST_COUNTED_NS 1000000
#define MOST_PRESSURE 12

/* Threads may overwrite each other's changes to these, which only shifts the pressure a little. */
static int64_t spare_ns = BURST_NS;
static uint64_t last_ns;
static unsigned pressure;

uint64_t ask_now_ns(void)
{
    struct timespec now = {0};
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * UINT64_C(1000000000) + now.tv_nsec;
}

unsigned ask_pressure(void) { return __atomic_load_n(&pressure, __ATOMIC_RELAXED); }

static void account(uint64_t start_ns, uint64_t end_ns)
{
    int64_t passed_ns = end_ns - __atomic_exchange_n(&last_ns, end_ns, __ATOMIC_RELAXED);
    int64_t spare = __atomic_load_n(&spare_ns, __ATOMIC_RELAXED) + passed_ns / TIME_SHARE -
                    (int64_t)MIN(end_ns - start_ns, LONGEST_COUNTED_NS);
    unsigned level = ask_pressure();
    if (spare < 0)
        level = MIN(level + 1, MOST_PRESSURE);
    else if (spare >= BURST_NS)
        level = 0;
    else if (level)
        level--;
    __atomic_store_n(&pressure, level, __ATOMIC_RELAXED);
    __atomic_store_n(&spare_ns, MAX(MIN(spare, BURST_NS), -BURST_NS), __ATOMIC_RELAXED);
}

void ask(const struct heap_request *request)
{
    uint64_t start_ns = ask_now_ns();
    syscall(SYS_sched_yield, HEAP_MARK, request);
    account(start_ns, ask_now_ns());
}
