/* Hands a thread that is outside its enclave to sgxprof, which reads its stack. */
#include "waiting.h"

void ask_for_stack(struct thread *thread, unsigned kind, uint64_t weight, uint64_t host_ns,
                   uint64_t file)
{
    struct probe_lane *lane = thread->lane;
    struct probe_request *request = &lane->request;
    ADD(lane->asked[kind], weight);
    if (LOAD(shared->unanswered))
        return;
    /* Its waits are then made by workers, where timer_thread.c cannot make up for a delay. */
    if (weight && LOAD(process->has_workers) && timer_thread_is(thread))
        return;
    thread->asking = true;
    uint64_t start_ns = now_ns(), index = lane - shared->lanes;
    lane->asked_ns = start_ns;
    request->kind = kind;
    request->weight = weight;
    request->host_ns = host_ns;
    request->file = file;
    STORE(request->state, PROBE_ASKED);
    __atomic_fetch_or(&shared->asking[index / 64], UINT64_C(1) << index % 64, __ATOMIC_SEQ_CST);
    ring(&shared->doorbell);
    wait_for_answer(&request->state, &shared->unanswered, start_ns);
    uint64_t cost_ns = now_ns() - start_ns;
    STORE(lane->asked_ns, 0);
    lane->held_ns += cost_ns;
    sampler_note_cost(&thread->sampler, cost_ns);
    thread->asking = false;
}
