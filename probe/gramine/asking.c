/* Hands a thread that is outside its enclave to sgxprof, which reads its stack. */
#include "../common/handshake.h"
#include "../common/thinning.h"
#include "probe.h"

_Static_assert(PROBE_KINDS <= THINNING_KINDS, "each kind of event needs its own groups");

static struct thinning thinning;

void ask_for_stack(struct thread *thread, unsigned kind, uint64_t weight, uint64_t host_ns,
                   uint64_t file)
{
    struct probe_slot *slot = thread->slot;
    ADD(slot->asked[kind], weight);
    if (LOAD(shared->doorbell.unanswered))
        return;
    /* With exitless OCALLs, workers make the waits of the thread that serves the program's timers.
     * timer_thread.c cannot make up for a delay there, so that thread is never held. */
    if (weight && LOAD(process->has_workers) && timer_thread_is(thread))
        return;
    thread->asking = true;
    slot->requested_file = file;
    uint64_t asked_ns = handshake_post(&slot->base, kind, weight, host_ns);
    uint64_t index = slot - shared->slots;
    __atomic_fetch_or(&shared->asking[index / 64], UINT64_C(1) << index % 64, __ATOMIC_SEQ_CST);
    uint64_t held_ns = handshake_wait(&shared->doorbell, &slot->base, &thread->sampler, asked_ns);
    thinning_note_cost(&thinning, held_ns);
    thread->asking = false;
}

uint64_t ask_about_notice(struct thread *thread, unsigned kind, uint64_t word)
{
    struct board *board = NULL;
    if (notice_of(word) == NOTICE_START) {
        if (!(board = map_private(sizeof(*board))))
            return 0;
        board->first_serial = sampler_random(&thread->sampler, UINT32_MAX);
        word = notice_word(NOTICE_START, (uint64_t)board);
    }
    thread->slot->answer = 0;
    STORE(thread->slot->notice, word);
    ask_for_stack(thread, kind, 1, 0, 0);
    STORE(thread->slot->notice, 0);
    return board ? (uint64_t)board : LOAD(thread->slot->answer);
}

void ask_if_sampled(struct thread *thread, unsigned kind, uint64_t time_ns, uint64_t host_ns,
                    uint64_t file)
{
    uint64_t weight = sampler_event(&thread->sampler, &thread->sampler_kinds[kind], time_ns,
                                    host_ns, thread->slot->base.held_ns);
    if (weight)
        weight *= thinning_factor(&thinning, &thread->sampler, kind, time_ns, host_ns);
    if (weight)
        ask_for_stack(thread, kind, weight, host_ns, file);
}
