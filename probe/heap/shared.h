/* What sgxprof reads from the heap helper, the library that samples the callers of malloc.
 * collectors/stacks/heap_samples.py mirrors these structures.
 *
 * The helper keeps a table of the sampled blocks that have not been freed. It has their addresses
 * and sizes, and nothing of their contents. sgxprof only ever reads the program's memory. */
#pragma once

#include <stdint.h>

/* The helper asks for a stack by calling sched_yield with this as the first argument, and the
 * address of a struct heap_request as the second. The tracer of a native run stops at that call,
 * and so does the LibOS of a debug copy. Elsewhere it does no harm. The table begins with the same
 * number. */
#define HEAP_MARK UINT64_C(0x7367787068656170)
/* A heap that grows to a terabyte has about 11,700 samples. */
#define HEAP_BLOCKS 12288

struct heap_block {
    uint64_t address;
    uint64_t bytes;       /* that it stands for; 0 in an entry that is not in use */
    uint64_t ticket;      /* a random number, by which sgxprof remembers the block's stack */
    uint64_t stack_bytes; /* that its stack stands for; 0 if none was asked for */
    uint32_t site;        /* see sampler.c */
    uint32_t next;        /* the index of another entry plus one, or 0 */
};

struct heap_table {
    uint64_t mark;
    uint64_t live_bytes; /* the sum of the blocks' `bytes` */
    uint64_t used;       /* Entries from this one on have never been in use. */
    uint64_t dropped;    /* the number of samples for which there was no room */
    struct heap_block blocks[HEAP_BLOCKS];
};

struct heap_request {
    uint64_t table;  /* its address */
    uint64_t ticket; /* 0 in the request with which a process introduces itself */
    uint64_t site;
    uint64_t live_bytes;
};
