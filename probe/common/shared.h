/* The records that both probes keep in the memory that they share with sgxprof.
 *
 * collectors/running/shared_memory.py declares the same layout, and a test holds the two together.
 * Times are on CLOCK_MONOTONIC. */
#pragma once

#include <stdint.h>

/* A histogram of durations has this many bins. */
#define PROBE_BINS 160

/* The first word of either shared memory says why a probe stayed out or cannot be trusted. */
enum probe_trouble {
    PROBE_NO_TROUBLE,
    PROBE_UNKNOWN_TABLE,
    PROBE_UNKNOWN_LAYOUT,
    PROBE_NO_ROOM,
    PROBE_NO_TIMER,
    PROBE_MEMORY_LIMIT,
};

/* Threads wake sgxprof through this when they want their stacks read. */
struct doorbell {
    /* This futex grows by one with each request. */
    uint32_t rings;
    /* This is set when a request went unanswered. No thread asks again until sgxprof clears it. */
    uint32_t unanswered;
};

/* A thread sets its request to ASKED. sgxprof may set it to TAKEN while it reads the stack, and
 * sets it to IDLE to let the thread go on. */
enum { PROBE_IDLE, PROBE_ASKED, PROBE_TAKEN };

/* A thread's request to have its stack read. */
struct stack_request {
    uint32_t state; /* The thread waits on this futex. */
    uint32_t kind;  /* This is the kind of call, or other event, that the stack belongs to. */
    /* The stack stands for this many events. A weight of 0 asks for no stack, but lets sgxprof
     * read the peak memory of an enclave that is about to go away. */
    uint64_t weight;
    uint64_t duration_ns; /* The call took this long. */
};

/* A thread slot holds the counts of one thread at a time. When the thread ends, a later one takes
 * over the slot and adds to its counts, so a program that starts threads without end needs no more
 * room. Each probe's slot contains this part, beside the counts that are special to its runtime. */
struct slot_base {
    uint64_t tid;      /* This is 0 while no thread has the slot. */
    uint64_t threads;  /* This many threads have had the slot. */
    uint64_t held_ns;  /* They have waited this long for their stacks to be read. */
    uint64_t asked_ns; /* The present wait began at this time. It is 0 between waits. */
    struct stack_request request;
};
