/* The memory that a probe of named calls shares with sgxprof. It starts as all zeros.
 *
 * collectors/probing/calls/memory.py declares the same layout, and a test compares the two. */
#pragma once

#include "../common/shared.h"

/* There is room for this many distinct calls in all enclaves, enclave files, and threads at once.
 */
#define MOST_CALLS 1024
#define MOST_ENCLAVES 64
#define MOST_SLOTS 1024
/* An enclave file's failed ECALLs are counted for this many distinct error codes. */
#define MOST_ERRORS 32
#define RECORD_PATH_BYTES 1024

/* These count what happens only on hardware, between an enclave's creation and its destruction.
 * `HardwareEvents` in core/probed.py explains each. */
struct hardware_events {
    uint64_t faults, unplaced_faults, traps;
    uint64_t stack_exceptions, stack_pages, demanded_pages, allocated_pages;
    uint64_t removed_pages, added_threads, memory_calls, memory_calls_ns;
};

/* A stack is asked for by the id of a call, or as one of these. MOST_CALLS is for sgxprof's ticks.
 */
enum exception_kind { EXCEPTION_TRAP = MOST_CALLS + 1, EXCEPTION_NEW_PAGE, MOST_EVENTS };

/* One record stands for all the enclaves that were made from one file. */
struct enclave_record {
    uint64_t is_debug, is_simulated, created, creating_ns, first_ns, out_of_tcs;
    /* Each pair has a code that the runtime returned for ECALLs, and for how many. 0 is free. */
    uint64_t error_codes[MOST_ERRORS], error_counts[MOST_ERRORS];
    /* The first row is for untrusted workers and the second for trusted ones. Each has the calls
     * that the workers served, and those that they missed. */
    uint64_t switchless[2][2];
    uint64_t has_events, uses_edmm;
    struct hardware_events events;
    /* These are the enclave's file, the untrusted runtime, and the file that implements the OCALLs.
     */
    char path[RECORD_PATH_BYTES], runtime[RECORD_PATH_BYTES], host[RECORD_PATH_BYTES];
};

enum call_kind { KIND_ECALL, KIND_OCALL, KIND_SWITCHLESS_ECALL, KIND_SWITCHLESS_OCALL };

/* This describes one function of an enclave's interface. Its place in `calls` is the call's id. */
struct call_record {
    uint64_t enclave, kind, index;
    uint64_t bridge; /* For an OCALL, this is its address in the enclave's `host` file. */
};

enum thread_place { PLACE_OUTSIDE, PLACE_INSIDE, PLACE_IN_OCALL };

/* These are the registers of the code that made a call, as they will be when it returns. */
struct call_site {
    uint64_t rip, rsp, rbp;
};

/* The host's stack stays the same throughout an ECALL. `serial` tells a thread's ECALLs apart. */
struct ecall_site {
    struct call_site registers;
    uint64_t serial;
};

/* A slot counts for the threads that have had it, which may belong to different processes. */
struct call_slot {
    uint64_t pid; /* This is 0 for a process in another PID namespace than sgxprof's. */
    struct slot_base base;
    uint64_t place, since_ns; /* The thread has been in this place since this time. */
    uint64_t inside_ns;       /* The threads had spent this long in enclaves by that time. */
    struct ecall_site site;   /* The innermost ECALL was made from here. */
    /* If the runtime tells its probe, the innermost OCALL was made from here, in the enclave. */
    struct call_site ocall_site;
    uint64_t exception_tcs;   /* This is the thread's TCS while it is held at an exception. */
    /* A call's own time leaves out the further calls that were made within it. */
    struct {
        uint64_t count, self_ns;
    } calls[MOST_CALLS];
    uint64_t asked[MOST_EVENTS]; /* These sum the weights of all stacks that were due. */
    uint64_t bins[MOST_CALLS][PROBE_BINS];
} __attribute__((aligned(4096)));

struct calls_shared {
    uint64_t trouble;
    uint64_t takes_stacks, overflowed, enclaves_used, calls_used, slots_used;
    uint64_t saw_foreign_ids; /* A thread was in another PID namespace than sgxprof's. */
    struct doorbell doorbell;
    /* Each key is a hash of what its record stands for, or 0 while the record is free. */
    uint64_t enclave_keys[MOST_ENCLAVES], call_keys[MOST_CALLS];
    struct enclave_record enclaves[MOST_ENCLAVES];
    struct call_record calls[MOST_CALLS];
    struct call_slot slots[MOST_SLOTS];
};
