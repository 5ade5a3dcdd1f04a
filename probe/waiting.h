/* How a thread waits for sgxprof to read its stack. Both probes wait in this way, and in no other.
 *
 * sgxprof may be stopped or killed at any moment. So the wait has one deadline, which no signal and
 * nothing in the shared memory can move. A thread that reaches it sets `unanswered`, and then no
 * thread asks until sgxprof clears that again. */
#pragma once

#include <linux/futex.h>

#include "probe.h"

/* Opening a large program for its first stack can take a second. */
#ifndef PATIENCE_NS
#define PATIENCE_NS (5 * NS_PER_S)
#endif

static inline void ring(uint32_t *doorbell)
{
    __atomic_fetch_add(doorbell, 1, __ATOMIC_SEQ_CST);
    SYS(SYS_futex, doorbell, FUTEX_WAKE, 1);
}

/* Waits until sgxprof has set `*request` to 0, and otherwise withdraws the request by doing so.
 * sgxprof sets `unanswered` itself when it stops answering, and then releases every request. */
static inline void wait_for_answer(uint32_t *request, uint32_t *unanswered, uint64_t asked_ns)
{
    const uint64_t deadline_ns = asked_ns + PATIENCE_NS;
    for (uint32_t state; (state = LOAD(*request));) {
        uint64_t time_ns = now_ns();
        if (time_ns >= deadline_ns)
            __atomic_store_n(unanswered, true, __ATOMIC_SEQ_CST);
        if (time_ns >= deadline_ns || __atomic_load_n(unanswered, __ATOMIC_SEQ_CST)) {
            STORE(*request, 0);
            return;
        }
        uint64_t left_ns = deadline_ns - time_ns;
        const struct timespec left = {left_ns / NS_PER_S, left_ns % NS_PER_S};
        SYS(SYS_futex, request, FUTEX_WAIT, state, &left);
    }
}
