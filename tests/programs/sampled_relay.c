/* Runs the probe's sampler and its thinning over made-up threads. usage: sampled_relay THREADS STACK_NS
 *
 * The threads take turns. In each turn one ends its wait and makes a write, for one of two callers,
 * 3 to 1. Now and then it also makes a slow call of a third kind.
 *
 * It prints five shares: that of the time which stacks took, that of the stacks due which were
 * thinned, the two callers' weights over the number of writes, and that of the slow calls which got
 * a stack of their own. */
#include <stdio.h>
#include <stdlib.h>

#include "common/clock.h"
#include "common/thinning.h"

enum { WAIT, WRITE, RARE, KINDS };
enum { TURNS = 10000000, TURN_NS = 50000, RARE_EVERY = 10000, RARE_NS = 20000000 };

static struct thread {
    struct sampler sampler;
    struct sampler_kind kinds[KINDS];
    uint64_t held_ns, left_ns;
} threads[1000];
static struct thinning thinning;
static uint64_t time_ns = NS_PER_S, stack_ns, held_ns, due, thinned;

static uint64_t weight_of_call(struct thread *thread, unsigned kind, uint64_t duration_ns)
{
    uint64_t weight = sampler_event(&thread->sampler, &thread->kinds[kind], time_ns, duration_ns,
                                    thread->held_ns);
    if (!weight)
        return 0;
    uint64_t factor = thinning_factor(&thinning, &thread->sampler, kind, time_ns, duration_ns);
    due++;
    thinned += factor != 1;
    if (factor) {
        time_ns += stack_ns;
        held_ns += stack_ns;
        thread->held_ns += stack_ns;
        sampler_note_cost(&thread->sampler, stack_ns);
        thinning_note_cost(&thinning, stack_ns);
    }
    return weight * factor;
}

int main(int argc, char **argv)
{
    if (argc != 3)
        return 2;
    long count = atol(argv[1]);
    stack_ns = atol(argv[2]);
    for (long index = 0; index < count; index++)
        threads[index] = (struct thread){.sampler.random = index, .left_ns = time_ns};
    double often = 0, seldom = 0, rare = 0;
    for (long turn = 0; turn < TURNS; turn++) {
        struct thread *thread = &threads[turn % count];
        weight_of_call(thread, WAIT, time_ns - thread->left_ns);
        time_ns += TURN_NS;
        if (turn / count % 4 == 0)
            seldom += weight_of_call(thread, WRITE, 100);
        else
            often += weight_of_call(thread, WRITE, 100);
        if (turn % RARE_EVERY == 0) {
            time_ns += RARE_NS;
            rare += weight_of_call(thread, RARE, RARE_NS) == 1;
        }
        thread->left_ns = time_ns;
    }
    printf("%f %f %f %f %f\n", (double)held_ns / (time_ns - NS_PER_S), (double)thinned / due,
           often / TURNS, seldom / TURNS, rare / (TURNS / RARE_EVERY));
    return 0;
}
