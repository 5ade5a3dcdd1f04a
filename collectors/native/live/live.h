/* Takes samples from running enclaves, where the whole stack can be reached. reader.h has what a
 * runtime supplies for that.
 *
 * Functions that return int give a negative errno on failure. */
#pragma once

#include "../unwind/profile.h"
#include "arenas.h"
#include "intervals.h"
#include "thinning.h"

struct sgxprof_live_process {
    struct sgxprof_enclave *enclave; /* NULL once it has exited, or if it is no loader */
    uint64_t peak_bytes;
    struct sgxprof_arenas arenas;
    bool is_loader;
    /* The last stack that was taken, and how many more OCALLs it is to stand for. */
    struct {
        uint32_t stack, gap, weight;
        uint64_t request_bytes;
        bool in_load;
    } stand_in;
};

struct sgxprof_live_thread {
    uint32_t pid;
    uint32_t last_stack; /* id + 1, or 0 if its last sample has no stack of its own */
    uint64_t cpu_ns;     /* at its last sample of time */
    uint64_t frame;      /* its stack pointer at the AEX that was last read without holding it */
    uint64_t digest;     /* of its registers at its last tick */
    int64_t moved_ms, seen_ms; /* the last tick at which they had changed, and the very last */
};

/* A stack that the probe asked for. */
struct sgxprof_event {
    uint64_t time_ns, weight, host_ns;
    uint32_t stack, source; /* the lane's index times PROBE_KINDS, plus the kind */
};

#define SGXPROF_EVENTS (1 << 15)

struct sgxprof_live {
    struct sgxprof_table processes; /* pid -> struct sgxprof_live_process */
    struct sgxprof_table threads;   /* tid -> struct sgxprof_live_thread */
    struct sgxprof_thinning thinning;
    bool samples_time; /* rather than OCALLs; set by the caller */
    struct sgxprof_intervals intervals;
    /* A ring that one other thread may empty. Where it is full, events are dropped. */
    struct sgxprof_event events[SGXPROF_EVENTS];
    uint64_t events_added, events_taken;
};

void sgxprof_live_init(struct sgxprof_live *live);
void sgxprof_live_deinit(struct sgxprof_live *live);

/* Counts samples into `profile` for about `duration_ms`. A sample that cannot be read is let
 * through uncounted. */
int sgxprof_live_serve(struct sgxprof_live *live, const struct sgxprof_reader *reader,
                       struct sgxprof_profile *profile, int listener, int duration_ms);

/* Brings `peak_bytes` up to date for the processes that still run. */
void sgxprof_live_read_peaks(struct sgxprof_live *live, struct sgxprof_profile *profile);
void sgxprof_live_read_peak(struct sgxprof_live_process *process, struct sgxprof_profile *profile);

int64_t sgxprof_now_ms(void);
