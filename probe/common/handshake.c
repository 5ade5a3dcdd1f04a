/* Holds a thread while sgxprof reads its stack. handshake.h has the contract. */
#include "handshake.h"

#include <linux/futex.h>

#include "clock.h"

/* A thread waits this long at most. Opening a large program for its first stack can take a second.
 */
#ifndef PATIENCE_NS
#define PATIENCE_NS (5 * NS_PER_S)
#endif

uint64_t handshake_post(struct slot_base *slot, uint32_t kind, uint64_t weight,
                        uint64_t duration_ns)
{
    uint64_t asked_ns = now_ns();
    slot->asked_ns = asked_ns;
    slot->request.kind = kind;
    slot->request.weight = weight;
    slot->request.duration_ns = duration_ns;
    STORE(slot->request.state, PROBE_ASKED);
    return asked_ns;
}

/* Waits until sgxprof has made the request idle, and otherwise withdraws it by doing so. When
 * sgxprof stops answering, it sets `unanswered` itself and then releases every request. */
static void wait_for_answer(uint32_t *state, uint32_t *unanswered, uint64_t deadline_ns)
{
    for (uint32_t value; (value = LOAD(*state)) != PROBE_IDLE;) {
        uint64_t time_ns = now_ns();
        if (time_ns >= deadline_ns)
            __atomic_store_n(unanswered, true, __ATOMIC_SEQ_CST);
        if (time_ns >= deadline_ns || __atomic_load_n(unanswered, __ATOMIC_SEQ_CST)) {
            STORE(*state, PROBE_IDLE);
            return;
        }
        uint64_t left_ns = deadline_ns - time_ns;
        const struct timespec left = {left_ns / NS_PER_S, left_ns % NS_PER_S};
        SYS(SYS_futex, state, FUTEX_WAIT, value, &left);
    }
}

uint64_t handshake_wait(struct doorbell *doorbell, struct slot_base *slot, struct sampler *sampler,
                        uint64_t asked_ns)
{
    __atomic_fetch_add(&doorbell->rings, 1, __ATOMIC_SEQ_CST);
    SYS(SYS_futex, &doorbell->rings, FUTEX_WAKE, 1);
    wait_for_answer(&slot->request.state, &doorbell->unanswered, asked_ns + PATIENCE_NS);
    uint64_t held_ns = now_ns() - asked_ns;
    STORE(slot->asked_ns, 0);
    slot->held_ns += held_ns;
    sampler_note_cost(sampler, held_ns);
    return held_ns;
}
