/* Runs the sampler and the shared budget of probe/calls over made-up threads that share a lock.
 * usage: sampled_lock THREADS TURNS TURN_NS RUNS
 *
 * In each turn one thread ends its wait for the lock, works, and wakes the next, for one of two
 * callers, 3 to 1. So whenever a thread is held for its stack, all of them wait. Now and then the
 * thread also makes a slow call of a third kind.
 *
 * For each run it prints the number of stacks that were due, the number that were taken, the time
 * of those over that of the work, the two callers' weights over the number of turns, the estimated
 * time of the waits over the true one, and the share of slow calls with a stack of their own. */
#include <stdio.h>
#include <stdlib.h>

#include "calls/budget.h"
#include "common/clock.h"

enum { WAIT, WAKE, SLOW, KINDS };
enum { MOST_THREADS = 64, STACK_NS = 100000, SLOW_EVERY = 10000, SLOW_NS = 30000000 };

struct thread {
    struct sampler sampler;
    struct sampler_kind kinds[KINDS];
    uint64_t held_ns, left_ns;
};

struct run {
    struct thread threads[MOST_THREADS];
    struct budget budget;
    uint64_t time_ns, due, taken;
};

static uint64_t weight_of_call(struct run *run, struct thread *thread, uint32_t call,
                               uint64_t duration_ns)
{
    uint64_t weight = sampler_event(&thread->sampler, &thread->kinds[call], run->time_ns,
                                    duration_ns, thread->held_ns);
    if (!weight)
        return 0;
    run->due++;
    struct due_stack stack = {call, weight, run->time_ns, duration_ns};
    weight = budget_weight(&run->budget, &thread->sampler, stack);
    if (weight) {
        run->taken++;
        run->time_ns += STACK_NS;
        thread->held_ns += STACK_NS;
        sampler_note_cost(&thread->sampler, STACK_NS);
        budget_note_cost(&run->budget, STACK_NS);
    }
    return weight;
}

static void simulate(struct run *run, long threads, long turns, long turn_ns)
{
    double often = 0, seldom = 0, waited_ns = 0, estimated_ns = 0, slow = 0, slow_kept = 0;
    for (long turn = 0; turn < turns; turn++) {
        struct thread *thread = &run->threads[turn % threads];
        uint64_t wait_ns = run->time_ns - thread->left_ns;
        waited_ns += wait_ns;
        estimated_ns += wait_ns * weight_of_call(run, thread, WAIT, wait_ns);
        run->time_ns += turn_ns;
        if (turn / threads % 4 == 3)
            seldom += weight_of_call(run, thread, WAKE, 1000);
        else
            often += weight_of_call(run, thread, WAKE, 1000);
        if (turn % SLOW_EVERY == 0) {
            run->time_ns += SLOW_NS;
            slow++;
            slow_kept += weight_of_call(run, thread, SLOW, SLOW_NS) == 1;
        }
        thread->left_ns = run->time_ns;
    }
    double held = (double)run->taken * STACK_NS / (turns * turn_ns + slow * SLOW_NS);
    printf("%lu %lu %f %f %f %f %f\n", run->due, run->taken, held, often / turns, seldom / turns,
           estimated_ns / waited_ns, slow_kept / slow);
}

int main(int argc, char **argv)
{
    static struct run run;
    if (argc != 5 || atol(argv[1]) > MOST_THREADS)
        return 2;
    for (long number = 0; number < atol(argv[4]); number++) {
        run = (struct run){.time_ns = NS_PER_S};
        for (size_t index = 0; index < MOST_THREADS; index++) {
            run.threads[index].sampler.random = number * MOST_THREADS + index;
            run.threads[index].left_ns = run.time_ns;
        }
        simulate(&run, atol(argv[1]), atol(argv[2]), atol(argv[3]));
    }
    return 0;
}
