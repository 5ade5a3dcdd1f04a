/* Samples the blocks that malloc gives out by their bytes, and forgets them when they are freed.
 * Any thread may call these functions. They allocate nothing, and leave errno as it was. */
#pragma once

#include <stddef.h>

#include "blocks.h"
#include "stream.h"

struct sampler_thread {
    struct stream stream;
    uint64_t random;
    /* The thread is in the sampler, so a call of malloc comes from a signal's or a fork's handler. */
    bool is_busy;
};

extern __thread struct sampler_thread sampler_thread
    __attribute__((visibility("hidden"), tls_model("initial-exec")));

/* Returns true for an allocation that is not sampled. Pass any other to sampler_allocated. It is
 * false for a thread's first allocation. */
static inline bool sampler_skips(size_t size)
{
    if (__builtin_expect(size >= sampler_thread.stream.skip_bytes, false))
        return false;
    sampler_thread.stream.skip_bytes -= size;
    return true;
}

/* `block` may be NULL. `caller` is the address that malloc returns to. */
void sampler_allocated(const void *block, size_t size, const void *caller);

/* Returns the ticket of a sampled block, or 0 for any other. */
uint64_t sampler_ticket_of(const void *block);

/* Forgets a block if it was sampled. With a `ticket` other than 0, a newer block at the same
 * address is left alone. */
void sampler_freed(const void *block, uint64_t ticket);

/* These are the handlers for pthread_atfork. A child keeps the samples that it inherits. */
void sampler_before_fork(void);
void sampler_after_fork(void);
void sampler_in_child(void);
