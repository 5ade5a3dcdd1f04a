/* Gives each thread a timer, which signals a tick in each period of its CPU time. There are two
 * kinds of timer.
 *
 * A run without stacks uses the kernel's CPU-time timer. It costs no interrupt and no system call
 * of its own, but it fires only at the kernel's tick, with which a loop that sleeps can keep step.
 *
 * A run with stacks ticks at a random moment in each period of the thread's CPU time. Only a timer
 * of wall time can fire between the kernel's ticks, so one is set for the CPU time that is left.
 * It is early if the thread has slept or was preempted, and is then set again for the rest. Unlike
 * the first kind it also fires while the thread is blocked, so its signal is held back during
 * each OCALL that it could interrupt. */
#include "probe.h"

/* This is the kernel's MAKE_THREAD_CPUCLOCK, for the clock of a thread's scheduled time. */
#define CPU_CLOCK_OF(tid) ((int)(~(unsigned)(tid) << 3 | 6))

static uint64_t cpu_time_ns(const struct thread *thread)
{
    struct timespec used = {0};
    SYS(SYS_clock_gettime, CPU_CLOCK_OF(thread->tid), &used);
    return used.tv_sec * NS_PER_S + used.tv_nsec;
}

static void choose_moment_in_period(struct thread *thread)
{
    thread->tick_ns = thread->period_start_ns + sampler_random(&thread->sampler, setup.period_ns);
}

/* Both times are less than a second. */
static void set_timer(const struct thread *thread, uint64_t first_ns, uint64_t interval_ns)
{
    const struct itimerspec schedule = {.it_value.tv_nsec = first_ns,
                                        .it_interval.tv_nsec = interval_ns};
    SYS(SYS_timer_settime, thread->timer, 0, &schedule);
}

bool ticks_start(struct thread *thread, int number)
{
    int clock = setup.takes_stacks ? CLOCK_MONOTONIC : CPU_CLOCK_OF(thread->tid);
    struct sigevent event = {.sigev_value.sival_int = number,
                             .sigev_signo = TICK_SIGNAL,
                             .sigev_notify = SIGEV_THREAD_ID};
    event._sigev_un._tid = thread->tid;
    if (SYS(SYS_timer_create, clock, &event, &thread->timer)) {
        thread->timer = -1;
        return false;
    }
    if (setup.takes_stacks) {
        thread->period_start_ns = cpu_time_ns(thread);
        choose_moment_in_period(thread);
        ticks_schedule_next(thread);
    } else {
        /* The first period is random, so that short threads get their share of the ticks. */
        set_timer(thread, 1 + sampler_random(&thread->sampler, setup.period_ns), setup.period_ns);
    }
    return true;
}

void ticks_stop(struct thread *thread)
{
    int timer = thread->timer;
    /* A signal that comes from here on must not set a timer whose id may be another's by then. */
    STORE(thread->timer, -1);
    if (timer >= 0)
        SYS(SYS_timer_delete, timer);
}

uint64_t ticks_due(struct thread *thread, const siginfo_t *info)
{
    if (!setup.takes_stacks)
        return 1 + info->si_overrun;
    uint64_t ticks = 0;
    for (uint64_t used_ns = cpu_time_ns(thread); thread->tick_ns <= used_ns; ticks++) {
        thread->period_start_ns += setup.period_ns;
        choose_moment_in_period(thread);
    }
    return ticks;
}

void ticks_schedule_next(const struct thread *thread)
{
    if (!setup.takes_stacks)
        return;
    uint64_t used_ns = cpu_time_ns(thread);
    uint64_t left_ns = thread->tick_ns > used_ns ? thread->tick_ns - used_ns : 0;
    set_timer(thread, MIN(left_ns + 1, 2 * setup.period_ns), 0);
}

bool ticks_hold_back(void)
{
    const uint64_t tick = SIGNAL_BIT(TICK_SIGNAL);
    uint64_t before = tick;
    SYS(SYS_rt_sigprocmask, SIG_BLOCK, &tick, &before, sizeof(tick));
    return !(before & tick);
}

void ticks_let_through(void)
{
    const uint64_t tick = SIGNAL_BIT(TICK_SIGNAL);
    SYS(SYS_rt_sigprocmask, SIG_UNBLOCK, &tick, NULL, sizeof(tick));
}
