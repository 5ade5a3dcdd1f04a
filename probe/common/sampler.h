/* Chooses which of a thread's events get a stack.
 *
 * An event is a call or a trap, and a tick is a period of CPU time. The choice keeps the wait for
 * stacks to a fixed share of the thread's time, whatever one stack costs. Each stack gets a weight,
 * which is the number of events or ticks that it stands for. No choice depends on the stack, so the
 * weights estimate without bias. These functions make no system call, so tests can drive them. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* The stacks of events may take one part in so many of a thread's time. */
#define SAMPLER_EVENT_PARTS 50
/* A call that takes this long is not quick, and has probably waited. */
#define SAMPLER_NOT_QUICK_NS 100000

/* Each thread has one of these in its private memory. It starts as all zeros. */
struct sampler {
    uint64_t random;  /* This is the state of the random number generator. */
    uint64_t cost_ns; /* This is the moving mean of the time that one stack takes. */
    /* The next three describe the last stack that ended a gap: the events since then, its time,
     * and for how long the thread had been held by then. */
    uint64_t events, sampled_ns, held_ns;
    /* These sums decay with each such stack. Their ratio is the recent rate of events. */
    double recent_events, recent_free_ns;
    uint64_t ticks; /* No stack stands for these ticks yet. */
    /* thinning.c sets this when it counts the thread. */
    bool has_wanted_stack;
};

/* Each thread also has one of these for each kind of event. It starts as all zeros. */
struct sampler_kind {
    uint64_t total;     /* This many events have been counted towards gaps. */
    uint64_t gap;       /* The next stack is due after this many events. */
    uint64_t passed;    /* This many of those have happened. */
    uint64_t stack_ns;  /* An event last got a stack at this time. */
    uint64_t forced_ns; /* An event last got a stack for being rare or slow at this time. */
};

/* Returns the weight of the stack that an event gets, or 0 if it gets none. The event ended at
 * `time_ns` and took `duration_ns`, and the thread has so far waited `held_ns` for stacks. */
uint64_t sampler_event(struct sampler *sampler, struct sampler_kind *kind, uint64_t time_ns,
                       uint64_t duration_ns, uint64_t held_ns);
/* Returns the weight of the stack that is due after `ticks` further ticks, or 0 if none is. */
uint64_t sampler_tick(struct sampler *sampler, uint64_t ticks, uint64_t period_ns);
/* Tells the sampler how long the thread has just waited for a stack. */
void sampler_note_cost(struct sampler *sampler, uint64_t cost_ns);
/* Returns the moving mean of the cost of a stack after one more. The first `mean_ns` is 0. */
uint64_t sampler_mean_cost(uint64_t mean_ns, uint64_t cost_ns);
/* Returns a random number below `limit`. */
uint64_t sampler_random(struct sampler *sampler, uint64_t limit);
