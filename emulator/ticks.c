/* The timer interrupt: each thread that may enter an enclave gets a signal by its CPU time. */
#include <string.h>
#include <time.h>

#include "softsgx.h"

#define MAX_THREADS 4096

static struct {
    int tid, id;
} timers[MAX_THREADS];

void ticks_start(void)
{
    if (!knobs.timer_hz)
        return;

    int tid = sys(gettid), slot = 0;
    while (!__sync_bool_compare_and_swap(&timers[slot].tid, 0, tid))
        if (++slot == MAX_THREADS)
            fatal("too many threads");

    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = TIMER_SIGNAL};
    event._sigev_un._tid = tid;
    uint64_t ns = 1000000000 / knobs.timer_hz;
    struct timespec period = {ns / 1000000000, ns % 1000000000};
    struct itimerspec schedule = {period, period};
    if (sys(timer_create, CLOCK_THREAD_CPUTIME_ID, &event, &timers[slot].id) < 0 ||
        sys(timer_settime, timers[slot].id, 0, &schedule, 0) < 0)
        fatal("cannot start a CPU-time timer");
}

void ticks_stop(void)
{
    if (!knobs.timer_hz)
        return;
    int tid = sys(gettid);
    for (int slot = 0; slot < MAX_THREADS; slot++) {
        if (__atomic_load_n(&timers[slot].tid, __ATOMIC_RELAXED) == tid) {
            sys(timer_delete, timers[slot].id);
            __atomic_store_n(&timers[slot].tid, 0, __ATOMIC_RELEASE);
            return;
        }
    }
}

/* A child inherits no timer. */
void ticks_forget_in_child(void) { memset(timers, 0, sizeof timers); }
