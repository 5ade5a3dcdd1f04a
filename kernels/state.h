/* The state that most kernels share. They run in a folder that has `allowed/`, `encrypted/`,
 * `tmpfs/` and `trusted.dat`. Unless a kernel says otherwise, its parameter is a size in bytes. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "harness.h"

#define PAGE_BYTES 4096
#define BATCH 64

struct state {
    size_t size;
    uint64_t *words; /* `size` bytes, or NULL */
    int fds[2];
    uint64_t blocks;            /* how many of `size` bytes its file holds */
    uint64_t at, value, random; /* for each kernel's own use */
    char path[32];
};

/* Returns zeroed memory for `free`, or ends the program. */
void *sgxprof_allocate(size_t count, size_t size);
uint64_t *sgxprof_map(size_t size);
void sgxprof_unmap(uint64_t *words, size_t size);
void *sgxprof_prepare_size(long size);
/* Also maps the words, and sets each to its index. */
void *sgxprof_prepare_buffer(long size);
/* Also removes the file at `path`, if that is set. */
void sgxprof_clean_up(void *state);

/* A number below `limit`, which must fit 32 bits, from Knuth's generator. */
static inline uint64_t sgxprof_random(uint64_t *seed, uint64_t limit)
{
    *seed = *seed * 6364136223846793005 + 1442695040888963407;
    return (*seed >> 32) * limit >> 32;
}

/* Defines a `run` that evaluates `condition` for each operation, and requires it. */
#define REPEATED(name, condition)                                                                  \
    static long name(void *opaque)                                                                 \
    {                                                                                              \
        struct state *state = opaque;                                                              \
        (void)state;                                                                               \
        for (int i = 0; i < BATCH; i++)                                                            \
            if (!(condition))                                                                      \
                sgxprof_require(false, #name);                                                     \
        return BATCH;                                                                              \
    }

#define KERNEL(label, prepare_function, run_function)                                              \
    SGXPROF_KERNEL(label, .prepare = prepare_function, .run = run_function,                        \
                   .clean_up = sgxprof_clean_up)
