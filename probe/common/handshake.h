/* How a thread waits for sgxprof to read its stack. Both probes wait in this way, and in no other.
 *
 * sgxprof may be stopped or killed at any moment. So the wait has one deadline, which no signal and
 * nothing in the shared memory can move. A thread that reaches it sets the doorbell's `unanswered`,
 * and then no thread asks until sgxprof clears that again. */
#pragma once

#include "sampler.h"
#include "shared.h"

/* Puts a request into the calling thread's slot, and returns the time at which it did. */
uint64_t handshake_post(struct slot_base *slot, uint32_t kind, uint64_t weight,
                        uint64_t duration_ns);

/* Wakes sgxprof, and waits until it has answered the request that was posted at `asked_ns`, or
 * until the deadline. The request is idle afterwards in either case. The time that this took is
 * added to the slot, told to the sampler, and returned. */
uint64_t handshake_wait(struct doorbell *doorbell, struct slot_base *slot, struct sampler *sampler,
                        uint64_t asked_ns);
