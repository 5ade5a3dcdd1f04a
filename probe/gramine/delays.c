/* Adds a delay to chosen OCALLs or traps, for `record --prove`.
 *
 * The delay stands for a dearer transition, so it is spent as CPU time by the thread that made the
 * event. It waits for nothing and takes no lock. */
#include "probe.h"

/* No delay is longer than this, whatever sgxprof asks for. */
#define LONGEST_DELAY_NS 1000000
/* Two readings of the clock are further apart than this only if the thread lost its CPU between
 * them. A transition makes no progress in that time, so the delay does not either. */
#define LONGEST_STEP_NS 5000

bool delays_cover(unsigned kind) { return setup.delayed_kinds >> kind & 1; }

/* Skips the slashes and the "./" in front of a part of a path. */
static const char *start_of_part(const char *at)
{
    while (at[0] == '/' || (at[0] == '.' && at[1] == '/'))
        at++;
    return at;
}

bool delays_cover_file(const char *name)
{
    const char *chosen = setup.delayed_file;
    if (strnlen(name, PROBE_NAME_BYTES) == PROBE_NAME_BYTES || (*name == '/') != (*chosen == '/'))
        return false;
    for (bool begins_part = true;; begins_part = *name == '/', name++, chosen++) {
        if (begins_part) {
            name = start_of_part(name);
            chosen = start_of_part(chosen);
        }
        if (*name != *chosen)
            return false;
        if (!*name)
            return true;
    }
}

/* Returns the time that was really spent. A reading takes over a nanosecond, so the limit on their
 * number matters only if the clock stands still. */
static uint64_t spin(uint64_t wanted_ns)
{
    uint64_t spent_ns = 0, previous_ns = now_ns();
    for (uint64_t readings = 0; spent_ns < wanted_ns && readings < wanted_ns; readings++) {
        uint64_t time_ns = now_ns();
        spent_ns += MIN(time_ns - previous_ns, LONGEST_STEP_NS);
        previous_ns = time_ns;
    }
    return spent_ns;
}

void delays_begin(struct probe_slot *slot)
{
    ADD(slot->delayed, 1);
    delays_end(slot);
}

void delays_end(struct probe_slot *slot)
{
    ADD(slot->delay_ns, spin(MIN(setup.delay_ns, LONGEST_DELAY_NS) / 2));
}
