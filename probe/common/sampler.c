/* Chooses the events that get a stack. sampler.h explains the terms. */
#include "sampler.h"

#include "clock.h"

/* The stacks of ticks may hold a thread for one part in so many of its time. It loses about as much
 * again in CPU time, since each hold also takes it off its core. */
#define TICK_PARTS 40
/* A call that took this many times as long as a stack does always gets one. */
#define SLOW_PARTS 30
/* So does an event whose kind has had no stack for a while. A call that was not quick gets one
 * after a shorter pause, which the stacks that end gaps do not interrupt. */
#define PAUSE_NS 100000000
#define SHORT_PAUSE_NS 10000000
/* The mean gap is at most this part of the events so far, so rare kinds keep all their stacks. */
#define RAMP_PARTS 8
/* With this decay, the rate of events is that of about the last ten gaps. */
#define DECAY 0.9
/* This is only a first guess at a stack's cost. Measured costs replace it within a few stacks. */
#define FIRST_COST_NS 50000

/* This is Knuth's MMIX generator. Its high bits are the random ones. */
uint64_t sampler_random(struct sampler *sampler, uint64_t limit)
{
    sampler->random = sampler->random * 6364136223846793005U + 1442695040888963407U;
    return (unsigned __int128)sampler->random * limit >> 64;
}

static uint64_t cost_or_guess(uint64_t mean_ns) { return mean_ns ? mean_ns : FIRST_COST_NS; }

/* The first stack in a file pays for opening it, so no single cost may move the mean far. */
uint64_t sampler_mean_cost(uint64_t mean_ns, uint64_t cost_ns)
{
    mean_ns = cost_or_guess(mean_ns);
    return (7 * mean_ns + MIN(cost_ns, 8 * mean_ns)) / 8;
}

void sampler_note_cost(struct sampler *sampler, uint64_t cost_ns)
{
    sampler->cost_ns = sampler_mean_cost(sampler->cost_ns, cost_ns);
}

/* Returns the number of events until the next stack of a kind that has had `total` events. */
static uint64_t next_gap(struct sampler *sampler, uint64_t total, uint64_t time_ns,
                         uint64_t held_ns)
{
    /* The thread was free for the time in which it was not waiting for stacks. */
    uint64_t free_ns = time_ns - sampler->sampled_ns - (held_ns - sampler->held_ns);
    sampler->recent_events = DECAY * sampler->recent_events + sampler->events;
    sampler->recent_free_ns *= DECAY;
    if (sampler->sampled_ns)
        sampler->recent_free_ns += MIN(free_ns, NS_PER_S);
    sampler->events = 0;
    sampler->sampled_ns = time_ns;
    sampler->held_ns = held_ns;
    double rate = sampler->recent_events / (sampler->recent_free_ns + 1);
    double mean = MIN(rate * sampler->cost_ns * SAMPLER_EVENT_PARTS, (double)total / RAMP_PARTS);
    /* A fixed gap could keep step with a loop, so it is random. */
    return 1 + sampler_random(sampler, 2 * mean);
}

uint64_t sampler_event(struct sampler *sampler, struct sampler_kind *kind, uint64_t time_ns,
                       uint64_t duration_ns, uint64_t held_ns)
{
    bool is_slow = duration_ns >= SLOW_PARTS * cost_or_guess(sampler->cost_ns);
    bool is_rare = duration_ns >= SAMPLER_NOT_QUICK_NS ? time_ns - kind->forced_ns >= SHORT_PAUSE_NS
                                                       : time_ns - kind->stack_ns >= PAUSE_NS;
    /* Such an event stands for itself alone, and is left out of the gaps. */
    if (is_slow || is_rare) {
        kind->forced_ns = kind->stack_ns = time_ns;
        return 1;
    }
    sampler->events++;
    kind->total++;
    if (++kind->passed < kind->gap)
        return 0;
    uint64_t weight = kind->passed;
    kind->passed = 0;
    kind->stack_ns = time_ns;
    kind->gap = next_gap(sampler, kind->total, time_ns, held_ns);
    return weight;
}

uint64_t sampler_tick(struct sampler *sampler, uint64_t ticks, uint64_t period_ns)
{
    sampler->ticks += ticks;
    uint64_t weight = sampler->ticks;
    if (weight * period_ns < TICK_PARTS * sampler->cost_ns)
        return 0;
    sampler->ticks = 0;
    return weight;
}
