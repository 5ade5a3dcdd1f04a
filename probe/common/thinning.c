/* Takes fewer of the stacks that are due when many threads want them. thinning.h has the contract.
 */
#include "thinning.h"

#include "clock.h"

#define GROUPS (2 * THINNING_KINDS)
#define PERIOD_NS (NS_PER_S / 4)
/* Thinning begins when the stacks that are due would take one part in so many of the time. That is
 * just more than one thread's sampler spends on its quick and its slow calls together. */
#define CROWDED_PARTS 18
/* A group keeps all its stacks up to this count, which is about 30 a second. */
#define FEW_STACKS 16
/* Nothing is thinned until more threads than this have wanted a stack. Their own budgets leave so
 * few threads just enough stacks to tell the callers of a short run apart. */
#define FEW_THREADS 16

static void forget_earlier_periods(struct thinning *thinning, uint64_t period)
{
    uint64_t before = LOAD(thinning->period);
    if (period <= before || !SWAP_IF(thinning->period, before, period))
        return;
    unsigned halvings = MIN(period - before, 31);
    for (size_t group = 0; group < GROUPS; group++)
        STORE(thinning->due[group], LOAD(thinning->due[group]) >> halvings);
}

/* Returns k for a group with this count. The groups that have many stacks share one budget evenly. */
static uint64_t one_in(const struct thinning *thinning, uint64_t count, uint64_t time_ns)
{
    uint64_t total = 0, large_groups = 0;
    for (size_t group = 0; group < GROUPS; group++) {
        uint64_t due = LOAD(thinning->due[group]);
        total += due;
        large_groups += due > FEW_STACKS;
    }
    /* With the halving, all earlier periods together count as one. */
    uint64_t counted_ns = PERIOD_NS + time_ns % PERIOD_NS;
    uint64_t cost_ns = LOAD(thinning->cost_ns);
    if (count <= FEW_STACKS || total * cost_ns * CROWDED_PARTS <= counted_ns)
        return 1;
    return 1 + count * large_groups * cost_ns * SAMPLER_EVENT_PARTS / counted_ns;
}

uint64_t thinning_factor(struct thinning *thinning, struct sampler *sampler, unsigned kind,
                         uint64_t time_ns, uint64_t duration_ns)
{
    if (!sampler->has_wanted_stack) {
        sampler->has_wanted_stack = true;
        ADD(thinning->threads, 1);
    }
    if (LOAD(thinning->threads) <= FEW_THREADS)
        return 1;
    forget_earlier_periods(thinning, time_ns / PERIOD_NS);
    size_t group = 2 * kind + (duration_ns >= SAMPLER_NOT_QUICK_NS);
    uint64_t factor = one_in(thinning, ADD(thinning->due[group], 1), time_ns);
    return sampler_random(sampler, factor) == 0 ? factor : 0;
}

void thinning_note_cost(struct thinning *thinning, uint64_t cost_ns)
{
    STORE(thinning->cost_ns, sampler_mean_cost(LOAD(thinning->cost_ns), cost_ns));
}
