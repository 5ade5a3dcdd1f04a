/* Stacks of threads that are known by their TCS: those that the probe holds, and any other.
 *
 * `reader` must take a TCS and an enum sgxprof_outside as its hints. Functions that return int give
 * 0 or a negative errno. A stack that cannot be read is left uncounted. */
#pragma once

#include "../../../probe/shared.h"
#include "live.h"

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

/* Answers the probe for `duration_ms`, or until `*stop` is set and the doorbell rung. */
int sgxprof_held_serve(struct sgxprof_live *live, const struct sgxprof_reader *reader,
                       struct sgxprof_profile *profile, struct probe_shared *shared,
                       int duration_ms, const volatile bool *stop);
void sgxprof_held_ring(struct probe_shared *shared);
/* Releases every thread that waits, and tells the probe not to ask again. */
void sgxprof_held_dismiss(struct probe_shared *shared);

/* Stops a thread of another process with ptrace, which it cannot notice and which ends if we do.
 * `signal_ret` is one that was on its way to the thread, and must be passed on. */
int sgxprof_thread_stop(uint32_t tid, uint64_t *gs_base_ret, int *signal_ret);
void sgxprof_thread_resume(uint32_t tid, int signal);
