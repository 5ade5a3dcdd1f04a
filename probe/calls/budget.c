/* Takes fewer of the stacks that several threads want. budget.h has the contract. */
#include "budget.h"

#include "../common/clock.h"

/* Thinning makes no stack stand for more than this part of its call's total so far. However short
 * the run, that leaves each call the precision of about twice as many stacks of equal weight. */
#define RAMP_PARTS 16
/* A call keeps its stack if it has had none for this many times as long as one takes. So the waits
 * of many threads do not crowd out a call that is rare. */
#define PAUSE_PARTS 200
/* The rate of calls is taken over at most about this long. */
#define RECENT_NS (NS_PER_S / 4)

static void add_workload(struct workload *sum, struct workload more)
{
    ADD(sum->calls, more.calls);
    ADD(sum->waited_ns, more.waited_ns);
}

/* Returns the time that `budget->recent` covers. If that has become too long, it is cut down, and
 * the sums in proportion. */
static uint64_t recent_span_ns(struct budget *budget, uint64_t time_ns)
{
    SWAP_IF(budget->recent_since_ns, 0, time_ns);
    uint64_t since_ns = LOAD(budget->recent_since_ns);
    uint64_t span_ns = time_ns > since_ns ? time_ns - since_ns : 1;
    uint64_t kept_ns = RECENT_NS / 2;
    if (span_ns <= RECENT_NS || !SWAP_IF(budget->recent_since_ns, since_ns, time_ns - kept_ns))
        return span_ns;
    double kept_share = (double)kept_ns / span_ns;
    STORE(budget->recent.calls, kept_share * LOAD(budget->recent.calls));
    STORE(budget->recent.waited_ns, kept_share * LOAD(budget->recent.waited_ns));
    return kept_ns;
}

/* Returns how much one stack of a call should stand for. */
static struct workload affordable(const struct budget *budget, uint32_t call, uint64_t span_ns)
{
    const struct workload *total = &budget->calls[call].total;
    double share_of_recent = (double)LOAD(budget->cost_ns) * SAMPLER_EVENT_PARTS / span_ns;
    double calls = share_of_recent * LOAD(budget->recent.calls);
    double waited_ns = share_of_recent * LOAD(budget->recent.waited_ns);
    return (struct workload){
        .calls = MIN(calls, LOAD(total->calls) / RAMP_PARTS),
        .waited_ns = MIN(waited_ns, LOAD(total->waited_ns) / RAMP_PARTS),
    };
}

/* Returns k for a stack that stands for `own`. */
static uint64_t one_in(struct workload own, struct workload wanted)
{
    uint64_t factor = wanted.calls / own.calls;
    if (own.waited_ns)
        factor = MIN(factor, wanted.waited_ns / own.waited_ns);
    return MAX(factor, 1);
}

uint64_t budget_weight(struct budget *budget, struct sampler *sampler, struct due_stack stack)
{
    if (!sampler->has_wanted_stack) {
        sampler->has_wanted_stack = true;
        ADD(budget->threads, 1);
    }
    struct workload own = {.calls = stack.weight};
    if (stack.duration_ns >= SAMPLER_NOT_QUICK_NS)
        own.waited_ns = stack.weight * stack.duration_ns;
    uint64_t span_ns = recent_span_ns(budget, stack.end_ns);
    add_workload(&budget->recent, own);
    add_workload(&budget->calls[stack.call].total, own);

    uint64_t *last_stack_ns = &budget->calls[stack.call].stack_ns;
    bool is_rare = stack.end_ns >= LOAD(*last_stack_ns) + PAUSE_PARTS * LOAD(budget->cost_ns);
    uint64_t factor = 1;
    if (LOAD(budget->threads) > 1 && !is_rare)
        factor = one_in(own, affordable(budget, stack.call, span_ns));
    if (factor > 1 && sampler_random(sampler, factor))
        return 0;
    STORE(*last_stack_ns, stack.end_ns);
    return factor * stack.weight;
}

void budget_note_cost(struct budget *budget, uint64_t cost_ns)
{
    STORE(budget->cost_ns, sampler_mean_cost(LOAD(budget->cost_ns), cost_ns));
}
