/* The memory that the probe for Intel's SDK shares with sgxprof, as ../shared.h is for Gramine's.
 * collectors/runtimes/sdk/memory.py has the same layout, and a test holds the two together. */
#pragma once

#include <stdint.h>

#define SDK_CALLS 1024  /* distinct ones, in all enclaves */
#define SDK_ENCLAVES 64 /* distinct files */
#define SDK_LANES 1024
#define SDK_BINS 160
#define SDK_PATH_BYTES 1024

/* Every enclave that was made from one file. */
struct sdk_enclave {
    uint64_t is_debug, created, creating_ns, first_ns, out_of_tcs;
    uint64_t switchless[2][2]; /* processed and missed, by untrusted and by trusted workers */
    char path[SDK_PATH_BYTES], runtime[SDK_PATH_BYTES], host[SDK_PATH_BYTES];
};

enum sdk_kind { SDK_ECALL, SDK_OCALL, SDK_SWITCHLESS_ECALL, SDK_SWITCHLESS_OCALL };

struct sdk_call {
    uint64_t enclave, kind, index;
    uint64_t bridge; /* an OCALL's address in the enclave's `host` file */
};

enum sdk_place { SDK_OUTSIDE, SDK_INSIDE, SDK_IN_OCALL };

/* The threads that have had it, one after the other. */
struct sdk_lane {
    uint64_t pid, tid; /* `pid` is 0 in another PID namespace, and `tid` while it is free */
    uint64_t threads, place, since_ns, inside_ns, held_ns;
    uint64_t site[3];         /* rip, rsp and rbp of the innermost ECALL's caller */
    uint32_t asking, call;    /* a futex; the call that is running, or that a stack is asked for */
    uint64_t weight, self_ns; /* of that stack. A weight of 0 asks for a look at the enclaves */
    struct {
        uint64_t count, self_ns;
    } calls[SDK_CALLS];
    uint64_t asked[SDK_CALLS]; /* the weights of the stacks that were due, read or not */
    uint64_t bins[SDK_CALLS][SDK_BINS];
} __attribute__((aligned(4096)));

struct sdk_shared {
    uint64_t trouble; /* as in ../shared.h */
    uint64_t takes_stacks, overflowed, enclaves_used, calls_used, lanes_used;
    uint64_t saw_foreign_ids;      /* a thread was in another PID namespace than sgxprof */
    uint32_t doorbell, unanswered; /* ../waiting.h explains these */
    /* A hash of what each record stands for, or 0 while it is free. */
    uint64_t enclave_keys[SDK_ENCLAVES], call_keys[SDK_CALLS];
    struct sdk_enclave enclaves[SDK_ENCLAVES];
    struct sdk_call calls[SDK_CALLS];
    struct sdk_lane lanes[SDK_LANES];
};
