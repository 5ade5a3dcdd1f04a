/* The memory that the probe for Intel's SDK shares with sgxprof. It starts as all zeros.
 *
 * collectors/runtimes/sdk/memory.py declares the same layout, and a test holds the two together. */
#pragma once

#include "../common/shared.h"

/* There is room for this many distinct calls in all enclaves, enclave files, and threads at once.
 */
#define SDK_CALLS 1024
#define SDK_ENCLAVES 64
#define SDK_SLOTS 1024
#define SDK_PATH_BYTES 1024

/* One record stands for all the enclaves that were made from one file. */
struct sdk_enclave {
    uint64_t is_debug, created, creating_ns, first_ns, out_of_tcs;
    /* The first row is for untrusted workers and the second for trusted ones. Each has the calls
     * that the workers served, and those that they missed. */
    uint64_t switchless[2][2];
    /* These are the enclave's file, the SDK's runtime, and the file that implements the OCALLs. */
    char path[SDK_PATH_BYTES], runtime[SDK_PATH_BYTES], host[SDK_PATH_BYTES];
};

enum sdk_kind { SDK_ECALL, SDK_OCALL, SDK_SWITCHLESS_ECALL, SDK_SWITCHLESS_OCALL };

/* This describes one function of an enclave's interface. Its place in `calls` is the call's id. */
struct sdk_call {
    uint64_t enclave, kind, index;
    uint64_t bridge; /* For an OCALL, this is its address in the enclave's `host` file. */
};

enum sdk_place { SDK_OUTSIDE, SDK_INSIDE, SDK_IN_OCALL };

/* A slot counts for the threads that have had it, which may belong to different processes. */
struct sdk_slot {
    uint64_t pid; /* This is 0 for a process in another PID namespace than sgxprof's. */
    struct slot_base base;
    uint64_t place, since_ns; /* The thread has been in this place since this time. */
    uint64_t inside_ns;       /* The threads had spent this long in enclaves by that time. */
    uint64_t site[3];         /* These are rip, rsp and rbp of the innermost ECALL's caller. */
    /* A call's own time leaves out the further calls that were made within it. */
    struct {
        uint64_t count, self_ns;
    } calls[SDK_CALLS];
    uint64_t asked[SDK_CALLS]; /* These sum the weights of all stacks that were due. */
    uint64_t bins[SDK_CALLS][PROBE_BINS];
} __attribute__((aligned(4096)));

struct sdk_shared {
    uint64_t trouble;
    uint64_t takes_stacks, overflowed, enclaves_used, calls_used, slots_used;
    uint64_t saw_foreign_ids; /* A thread was in another PID namespace than sgxprof's. */
    struct doorbell doorbell;
    /* Each key is a hash of what its record stands for, or 0 while the record is free. */
    uint64_t enclave_keys[SDK_ENCLAVES], call_keys[SDK_CALLS];
    struct sdk_enclave enclaves[SDK_ENCLAVES];
    struct sdk_call calls[SDK_CALLS];
    struct sdk_slot slots[SDK_SLOTS];
};
