/* Runs the probe's sampler over made-up OCALLs. usage: one_call RUNS
 *
 * In each run two callers share a loop, 4 to 1, and then a third makes a single call of the same
 * kind. A line for each run has the number of calls, and for each caller its stacks, their weights
 * and the squares of those. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/clock.h"
#include "common/sampler.h"

enum { OFTEN, SELDOM, ONCE, CALLERS };
enum { BETWEEN_NS = 10000, HOST_NS = 100, FEWEST_CALLS = 1000, MOST_CALLS = 5000 };

static void simulate(uint64_t seed)
{
    struct sampler sampler = {.random = seed};
    struct sampler_kind kind = {0};
    struct {
        uint64_t stacks, weight, squares;
    } sums[CALLERS] = {0};
    uint64_t calls = FEWEST_CALLS + sampler_random(&sampler, MOST_CALLS - FEWEST_CALLS);
    uint64_t stack_ns = 20000 + sampler_random(&sampler, 500000);
    uint64_t time_ns = NS_PER_S, held_ns = 0;
    for (uint64_t call = 1; call <= calls; call++) {
        int caller = call == calls ? ONCE : call % 5 ? OFTEN : SELDOM;
        time_ns += BETWEEN_NS;
        uint64_t weight = sampler_event(&sampler, &kind, time_ns, HOST_NS, held_ns);
        if (!weight)
            continue;
        sums[caller].stacks++;
        sums[caller].weight += weight;
        sums[caller].squares += weight * weight;
        time_ns += stack_ns;
        held_ns += stack_ns;
        sampler_note_cost(&sampler, stack_ns);
    }
    printf("%" PRIu64, calls);
    for (int caller = 0; caller < CALLERS; caller++)
        printf(" %" PRIu64 " %" PRIu64 " %" PRIu64, sums[caller].stacks, sums[caller].weight,
               sums[caller].squares);
    printf("\n");
}

int main(int argc, char **argv)
{
    if (argc != 2)
        return 2;
    for (long run = 0; run < atol(argv[1]); run++)
        simulate(run * UINT64_C(0x9e3779b97f4a7c15));
    return 0;
}
