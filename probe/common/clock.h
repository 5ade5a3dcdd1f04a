/* The clock that both probes time calls with, and the histogram that they keep of the times. */
#pragma once

#include <time.h>

#include "base.h"
#include "shared.h"

#define NS_PER_S UINT64_C(1000000000)

static inline uint64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * NS_PER_S + now.tv_nsec;
}

/* Returns the histogram's bin for a duration. There are four bins for each doubling: the highest
 * bit that is set gives the doubling, and the two bits below it give the quarter. */
static inline unsigned bin_of(uint64_t duration_ns)
{
    if (duration_ns < 4)
        duration_ns += 4;
    unsigned doublings = 63 - __builtin_clzll(duration_ns);
    unsigned quarter = duration_ns >> (doublings - 2) & 3;
    return MIN(4 * doublings + quarter, PROBE_BINS - 1);
}
