/* Stacks of threads that are known by their TCS: those that the probe holds, and any other.
 *
 * Functions that return int give
 * 0 or a negative errno. A stack that cannot be read is left uncounted. */
#pragma once

#include "../../../probe/shared.h"
#include "live.h"
#include "stopper.h"

struct sgxprof_held {
    uint32_t pid, tid;
    uint64_t tcs, generation;
    enum sgxprof_outside outside;
    uint16_t event, file; /* an OCALL's kind, PROBE_TRAP or PROBE_TICK */
    uint64_t weight, host_ns;
};

/* Takes a stack and counts it. -EIO if there is none. */
int sgxprof_held_take(struct sgxprof_live *live, const struct sgxprof_reader *reader,
                      struct sgxprof_profile *profile, const struct sgxprof_held *held,
                      uint32_t *stack_ret);

/* The same for a thread that runs, which is stopped meanwhile. `held.outside` is not used. */
int sgxprof_held_take_running(struct sgxprof_live *live, const struct sgxprof_reader *reader,
                              struct sgxprof_profile *profile, struct sgxprof_stopper *stopper,
                              struct sgxprof_held held, uint32_t *stack_ret);

/* Answers the probe for `duration_ms`, or until `*stop` is set and the doorbell rung. */
int sgxprof_held_serve(struct sgxprof_live *live, const struct sgxprof_reader *reader,
                       struct sgxprof_profile *profile, struct probe_shared *shared,
                       int duration_ms, const volatile bool *stop);
void sgxprof_held_ring(struct probe_shared *shared);
/* Releases every thread that waits, and tells the probe not to ask again. */
void sgxprof_held_dismiss(struct probe_shared *shared);
