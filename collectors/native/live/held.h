/* Takes the stacks of threads in a debug enclave, each of which is held still meanwhile.
 *
 * The probe, which sgxprof preloads into the enclave's loader, holds a thread and asks for its
 * stack through shared memory. Without the probe, a thread that waits needs no holding, and a
 * running one is stopped with ptrace. A thread is known by its TCS, the page that it enters the
 * enclave through.
 *
 * Functions that return int give
 * 0 or a negative errno. A stack that cannot be read is left uncounted. */
#pragma once

#include "../../../probe/gramine/shared.h"
#include "live.h"
#include "stopper.h"

/* A held thread, and the event that its stack is for. The stack stands for `weight` such events.
 * `generation` changes whenever the process may have mapped a file. */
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

/* Does the same for a running thread, which is stopped meanwhile. `held.outside` is not used. */
int sgxprof_held_take_running(struct sgxprof_live *live, const struct sgxprof_reader *reader,
                              struct sgxprof_profile *profile, struct sgxprof_stopper *stopper,
                              struct sgxprof_held held, uint32_t *stack_ret);

/* Answers the probe for `duration_ms`, or until `*stop` is set and the doorbell rung. */
int sgxprof_held_serve(struct sgxprof_live *live, const struct sgxprof_reader *reader,
                       struct sgxprof_profile *profile, struct probe_shared *shared,
                       int duration_ms, const volatile bool *stop);
/* Asks for a short time slice for the calling thread. Since Linux 6.12 such a thread gets a busy core
 * as soon as it is woken, and no more of it than before. Older kernels ignore the request. */
void sgxprof_held_answer_promptly(void);
/* Rings the doorbell, the futex on which sgxprof_held_serve waits. */
void sgxprof_held_ring(struct probe_shared *shared);
/* Releases every thread that waits, and tells the probe not to ask again. */
void sgxprof_held_dismiss(struct probe_shared *shared);
