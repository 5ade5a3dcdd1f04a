/* What is remembered about the processes and threads of running enclaves between their stacks.
 * held.h has the functions that take those stacks. */
#pragma once

#include "../unwind/profile.h"
#include "arenas.h"

struct sgxprof_live_process {
    struct sgxprof_enclave *enclave; /* NULL once it has exited, or if it is no loader */
    uint64_t peak_bytes;
    /* The peak as far as it was seen outside forks, for which Gramine maps a large buffer. */
    uint64_t peak_outside_forks_bytes;
    uint64_t last_peak_bytes; /* the LibOS's high-water mark when that was last brought up to date */
    bool may_have_forked;     /* since then */
    char command[NAME_MAX + 1];
    struct sgxprof_arenas arenas;
    bool is_loader;
};

struct sgxprof_live_thread {
    /* This was its stack pointer at the last AEX that was read without holding the thread. */
    uint64_t frame;
    uint64_t digest;  /* This is a hash of its registers at its last tick. */
    int64_t moved_ms; /* This is the time of the last tick at which they had changed. */
    int64_t seen_ms;  /* This is the time of its last tick. */
};

/* A stack that the probe asked for. */
struct sgxprof_event {
    uint64_t time_ns, weight, host_ns;
    uint32_t stack, source; /* the slot's index times PROBE_KINDS, plus the kind */
};

#define SGXPROF_EVENTS (1 << 15)

struct sgxprof_live {
    struct sgxprof_table processes; /* pid -> struct sgxprof_live_process */
    struct sgxprof_table threads;   /* tid -> struct sgxprof_live_thread */
    /* A ring that one other thread may empty. Where it is full, events are dropped. */
    struct sgxprof_event events[SGXPROF_EVENTS];
    uint64_t events_added, events_taken;
    /* Optional: is given each notice of the LibOS's helper (probe/libos/notices.h) while its thread
     * is held, with the id + 1 of that thread's stack, or 0, and the name of the executable. */
    void (*listen)(void *listener, uint32_t pid, uint64_t notice, uint32_t stack,
                   const char *command);
    void *listener;
};

void sgxprof_live_init(struct sgxprof_live *live);
void sgxprof_live_deinit(struct sgxprof_live *live);

/* Brings `peak_bytes` up to date for the processes that still run. */
void sgxprof_live_read_peaks(struct sgxprof_live *live, struct sgxprof_profile *profile);
void sgxprof_live_read_peak(struct sgxprof_live_process *process, struct sgxprof_profile *profile);

/* Brings `command` and `peak_outside_forks_bytes` up to date. Call it for each stack of a thread
 * that is held, with the system call that it is in, or -1, and whether it runs the runtime's code. */
void sgxprof_live_note_stack(struct sgxprof_live_process *process, struct sgxprof_profile *profile,
                             int syscall, bool in_runtime);

int64_t sgxprof_now_ms(void);
