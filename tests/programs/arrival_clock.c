/* Converts the kernel's stamps as the probe does, with clocks that the arguments give.
 *
 * Each argument is STAMP:READ:CALENDAR:MONOTONIC in ms: the stamp, the end of the read, and what the
 * two clocks then say. It prints each arrival on the monotonic clock. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define NS_IN_MS 1000000

static long calendar_ms, monotonic_ms;

static struct timespec time_of(long ms) { return (struct timespec){ms / 1000, ms % 1000 * NS_IN_MS}; }

static int given_time(clockid_t clock, struct timespec *time_ret)
{
    *time_ret = time_of(clock == CLOCK_REALTIME ? calendar_ms : monotonic_ms);
    return 0;
}

#define clock_gettime given_time
#include "gramine/connections.c"

struct probe_setup setup;
struct probe_shared *shared;

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++) {
        long stamp_ms, read_ms;
        if (sscanf(argv[i], "%ld:%ld:%ld:%ld", &stamp_ms, &read_ms, &calendar_ms, &monotonic_ms) != 4)
            abort();
        printf("%" PRIu64 "\n", on_monotonic_clock(time_of(stamp_ms), read_ms * NS_IN_MS) / NS_IN_MS);
    }
}
