/* Makes the threads of a process share one budget for the stacks of their calls.
 *
 * Each thread's sampler (common/sampler.h) spends a share of that thread's time. But a thread may be
 * held while it owns a lock, or is next in line for one, and then all the others wait too. So the
 * shares add up. Here a stack that is due is taken only with the chance 1 in k, and then gets k times
 * the weight, which leaves the estimates without bias.
 *
 * The factor k brings each stack up to the number of calls, or to the time in calls, that one stack
 * can afford to stand for. A stack that stands for that much already is always taken. So only those
 * are thinned that would add little to the estimates, and a short run still tells its callers apart.
 *
 * Threads use the structure without a lock. A race can only miscount, and that changes k, not the
 * rightness of the weights. These functions make no system call, so tests can drive them. */
#pragma once

#include "../common/sampler.h"
#include "shared.h"

/* This is what some stacks stand for. The time is only that of calls that were not quick. */
struct workload {
    uint64_t calls, waited_ns;
};

/* Each process has one of these in its private memory. It starts as all zeros. */
struct budget {
    uint64_t threads; /* This many threads have wanted a stack. */
    uint64_t cost_ns; /* This is the moving mean of the time that one stack takes. */
    /* The stacks of all calls that were due since this time stood for so much. */
    uint64_t recent_since_ns;
    struct workload recent;
    /* For each call, this has what all its stacks that were due stood for, and when it last got one.
     */
    struct {
        struct workload total;
        uint64_t stack_ns;
    } calls[MOST_EVENTS];
};

/* This describes a stack that a thread's sampler has asked for, at the end of a call. An exception
 * counts as a call that takes no time. */
struct due_stack {
    uint32_t call;
    uint64_t weight, end_ns, duration_ns;
};

/* Returns the weight with which a stack is taken, or 0 if it is not. `sampler` is the calling
 * thread's, and supplies the chance. */
uint64_t budget_weight(struct budget *budget, struct sampler *sampler, struct due_stack stack);
/* Notes how long a thread has just waited for a stack. */
void budget_note_cost(struct budget *budget, uint64_t cost_ns);
