/* The probe's timer for runs with stacks, without a loader. usage: probe_ticks shares|blocked */
#include <stdio.h>
#include <unistd.h>

#include "gramine/probe.h"

/* A short period gives enough ticks in a short test. */
struct probe_setup setup = {.period_ns = 400000, .takes_stacks = true};

static struct thread thread;
static volatile enum { FIRST, SECOND, ELSEWHERE, PLACES } place = ELSEWHERE;
static volatile uint64_t ticks[PLACES];

static void on_tick(int signal, siginfo_t *info, void *context)
{
    (void)signal, (void)context;
    ticks[place] += ticks_due(&thread, info);
    ticks_schedule_next(&thread);
}

static uint64_t cpu_ns(void)
{
    struct timespec used;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return used.tv_sec * NS_PER_S + used.tv_nsec;
}

/* Returns the CPU time that it really took. */
static uint64_t work(uint64_t duration_ns)
{
    uint64_t start_ns = cpu_ns(), end_ns;
    while ((end_ns = cpu_ns()) < start_ns + duration_ns)
        continue;
    return end_ns - start_ns;
}

/* Prints the first part's share of the ticks and of the CPU time, and all ticks over that time. */
static void compare_shares(void)
{
    uint64_t first_ns = 0, second_ns = 0, start_ns = cpu_ns();
    for (int turn = 0; turn < 1500; turn++) {
        place = FIRST;
        first_ns += work(500000);
        place = SECOND;
        second_ns += work(1500000);
        place = ELSEWHERE;
        ticks_hold_back();
        usleep(1900);
        ticks_let_through();
    }
    uint64_t all_ticks = ticks[FIRST] + ticks[SECOND] + ticks[ELSEWHERE];
    printf("%f %f %f\n", (double)ticks[FIRST] / (ticks[FIRST] + ticks[SECOND]),
           (double)first_ns / (first_ns + second_ns),
           (double)all_ticks * setup.period_ns / (cpu_ns() - start_ns));
}

/* Prints whether the signal was held back, then again within that, the result of a long sleep,
 * and the ticks that the sleep got. */
static void block(void)
{
    bool outer = ticks_hold_back(), inner = ticks_hold_back();
    uint64_t before = ticks[ELSEWHERE];
    int result = usleep(200000);
    ticks_let_through();
    printf("%d %d %d %d\n", outer, inner, result, (int)(ticks[ELSEWHERE] - before));
}

int main(int argc, char **argv)
{
    const struct sigaction action = {.sa_sigaction = on_tick, .sa_flags = SA_SIGINFO};
    thread.tid = SYS(SYS_gettid);
    if (argc != 2 || sigaction(TICK_SIGNAL, &action, NULL) || !ticks_start(&thread, 0))
        return 2;
    if (!strcmp(argv[1], "shares"))
        compare_shares();
    else
        block();
    ticks_stop(&thread);
    return 0;
}
