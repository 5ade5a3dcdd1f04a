/* Keeps the stacks of all of a process's calls and traps together to a small share of the time.
 *
 * Each thread's sampler (sampler.h) has a budget of its own. Those budgets add up where threads wait
 * for one another, and for the one reader of stacks. So when too many stacks are due, only one in k
 * is taken, at random, and it gets k times the weight. That leaves the estimates without bias.
 *
 * Stacks are thinned by group, and a group that has few keeps them all. So the waits of 300 threads
 * do not crowd out one thread's fsync. A group is one kind of event, either quick or not.
 *
 * Threads use the structure without a lock. A race can only miscount, and that changes k, not the
 * rightness of the weights. These functions make no system call, so tests can drive them. */
#pragma once

#include "sampler.h"

#define THINNING_KINDS 64

/* Each process has one of these in its private memory. It starts as all zeros. */
struct thinning {
    uint64_t cost_ns; /* This is the moving mean of the time that one stack takes. */
    uint64_t period;  /* The counts below are halved in each new period. This is the latest. */
    uint32_t due[2 * THINNING_KINDS]; /* So many stacks were lately due in each group. */
    /* This many threads have wanted a stack. */
    uint64_t threads;
};

/* Notes that a stack is due for an event that ended at `time_ns`. Returns the factor for its weight,
 * or 0 if it is not to be taken. `sampler` is the calling thread's, and supplies the chance. */
uint64_t thinning_factor(struct thinning *thinning, struct sampler *sampler, unsigned kind,
                         uint64_t time_ns, uint64_t duration_ns);
/* Notes how long a thread has just waited for a stack. */
void thinning_note_cost(struct thinning *thinning, uint64_t cost_ns);
