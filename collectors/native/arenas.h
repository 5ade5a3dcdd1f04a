/* The memory that a program would need if its threads had no malloc arenas.
 *
 * The LibOS's peak cannot tell: it holds each arena in full, and twice over while it is made. */
#pragma once

#include "enclave.h"

/* Starts as all zeros. */
struct sgxprof_arenas {
    uint64_t without_bytes; /* the most since the last heap was made; 0 if none has been seen */
    uint64_t heaps;
    int64_t busy_ms; /* when it last looked, or a thread was last seen in mmap */
};

/* Call it for every timer sample. It reads the enclave only now and then. */
void sgxprof_arenas_watch(struct sgxprof_arenas *arenas, const struct sgxprof_enclave *enclave,
                          bool in_mmap, int64_t now_ms);
