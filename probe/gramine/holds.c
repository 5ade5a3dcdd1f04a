/* Remembers when sgxprof held each of a server's threads to read its stack.
 *
 * That time is taken off the requests that it delayed, also off those that waited in their sockets
 * meanwhile. A hold is noticed at the thread's next OCALL, so it is known only to lie between two. */
#include "requests.h"

/* A thread is held a few times in each millisecond at most, so this many cover a long wait. */
#define KEPT_HOLDS 128

struct hold {
    struct period within;
    uint64_t held_ns;
};

struct holds {
    uint64_t seen_ns;     /* This is the slot's `held_ns` at the latest OCALL. */
    uint64_t returned_ns; /* That OCALL returned at this time. */
    uint64_t count;
    struct hold ring[KEPT_HOLDS];
};

/* These are in the order of the slots. */
static struct holds *by_slot;
/* This is the latest hold of any thread in the process. */
static struct hold latest;

bool holds_init(void)
{
    return !setup.takes_stacks || (by_slot = map_private(PROBE_SLOTS * sizeof(*by_slot)));
}

static void add(struct holds *holds, struct hold hold)
{
    holds->ring[holds->count % KEPT_HOLDS] = hold;
    STORE(holds->count, holds->count + 1);
}

/* Returns the part of a hold that came after a time, if it is spread evenly between its OCALLs. */
static uint64_t part_after(struct hold hold, uint64_t time_ns)
{
    if (time_ns >= hold.within.end_ns)
        return 0;
    if (time_ns <= hold.within.start_ns)
        return hold.held_ns;
    double length_ns = hold.within.end_ns - hold.within.start_ns;
    return hold.held_ns * ((hold.within.end_ns - time_ns) / length_ns);
}

void holds_before(const struct served_call *call)
{
    struct holds *holds = &by_slot[index_of(call->slot)];
    uint64_t held_ns = call->slot->base.held_ns;
    if (held_ns > holds->seen_ns && holds->returned_ns) {
        struct hold hold = {{holds->returned_ns, call->start_ns}, held_ns - holds->seen_ns};
        add(holds, hold);
        latest = hold;
    }
    holds->seen_ns = held_ns;
}

void holds_after(const struct served_call *call)
{
    struct holds *holds = &by_slot[index_of(call->slot)];
    holds->returned_ns = call->end_ns;
    if (call->role != PROBE_FUTEX || call->slot->has_limit)
        return;
    /* The thread may have waited for a lock whose owner was held. */
    uint64_t held_ns = MIN(part_after(latest, call->start_ns), call->end_ns - call->start_ns);
    if (held_ns)
        add(holds, (struct hold){{call->end_ns - held_ns, call->end_ns}, held_ns});
}

uint64_t holds_since(uint64_t slot_index, uint64_t time_ns)
{
    const struct holds *holds = &by_slot[slot_index % PROBE_SLOTS];
    uint64_t count = LOAD(holds->count), held_ns = 0;
    for (uint64_t age = 1; age <= MIN(count, KEPT_HOLDS); age++) {
        struct hold hold = holds->ring[(count - age) % KEPT_HOLDS];
        if (hold.within.end_ns <= time_ns)
            break;
        held_ns += part_after(hold, time_ns);
    }
    return held_ns;
}
