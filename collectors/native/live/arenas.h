/* Estimates the memory that a program would need if glibc gave its threads no malloc arenas.
 *
 * An arena reserves heaps of 64 MiB, all of which take up room in an enclave, however little is
 * used. The LibOS's peak cannot tell: it holds each heap in full, and twice over while it is made.
 */
#pragma once

#include "enclave.h"

#define SGXPROF_MAX_MAKING 64

/* Starts as all zeros. */
struct sgxprof_arenas {
    uint64_t without_bytes; /* the most so far; 0 until a heap has been seen */
    uint64_t last_bytes;
    int64_t looked_ms;
    /* Threads that were last sampled while the LibOS was zeroing a new heap for them. */
    struct sgxprof_making {
        uint32_t tid;
        uint64_t size_bytes;
        int64_t seen_ms;
    } making[SGXPROF_MAX_MAKING];
};

/* Call it for every sample of time. It reads the enclave only now and then. */
void sgxprof_arenas_watch(struct sgxprof_arenas *arenas, const struct sgxprof_enclave *enclave,
                          uint32_t tid, const struct sgxprof_sample *sample, int64_t now_ms);
