/* Keeps a slot for each thread from its first call until it ends, and asks for its stacks. */
#include <errno.h>
#include <stdlib.h>

#include "calls.h"

#include "../common/handshake.h"
#include "budget.h"

/* Looking through all slots takes a fraction of a millisecond. */
#define RETRY_NS (NS_PER_S / 10)

__thread __attribute__((tls_model("initial-exec"))) struct thread this_thread;
/* This key's destructor runs as a thread ends. It is stored + 1, so that 0 means none yet. */
static pthread_key_t exit_key_plus_one;
static struct budget budget;

static void free_slot(void)
{
    if (this_thread.slot)
        STORE(this_thread.slot->base.tid, 0);
    this_thread.slot = NULL;
}

static void on_thread_exit(void *sampling)
{
    free_slot();
    this_thread = (struct thread){0};
    free(sampling);
}

static void forget_parents_slot(void) { this_thread.slot = NULL; }

/* A constructor of ours could come too late, after another library's has made an ECALL. */
static bool create_exit_key(void)
{
    pthread_key_t key;
    if (LOAD(exit_key_plus_one))
        return true;
    if (pthread_key_create(&key, on_thread_exit))
        return false;
    if (SWAP_IF(exit_key_plus_one, 0, key + 1))
        pthread_atfork(NULL, NULL, forget_parents_slot);
    else
        pthread_key_delete(key);
    return true;
}

struct call_slot *threads_own_slot(void)
{
    if (this_thread.slot || now_ns() < this_thread.retry_ns)
        return this_thread.slot;
    int saved_errno = errno;
    if (!this_thread.sampling && create_exit_key()) {
        this_thread.sampling = calloc(1, sizeof(*this_thread.sampling));
        pthread_setspecific(exit_key_plus_one - 1, this_thread.sampling);
    }
    if (this_thread.sampling) {
        /* Otherwise all threads would draw the same numbers, and choose the same calls. */
        this_thread.sampling->sampler.random += now_ns();
        this_thread.slot = registry_slot();
    }
    if (!this_thread.slot) {
        STORE(shared->overflowed, true);
        this_thread.retry_ns = now_ns() + RETRY_NS;
    }
    errno = saved_errno;
    return this_thread.slot;
}

uint64_t threads_stack_weight(const struct call_slot *slot, uint32_t call, uint64_t end_ns,
                              uint64_t self_ns)
{
    struct sampler *sampler = &this_thread.sampling->sampler;
    struct sampler_kind *kind = &this_thread.sampling->kinds[call];
    uint64_t weight = sampler_event(sampler, kind, end_ns, self_ns, slot->base.held_ns);
    if (!weight)
        return 0;
    return budget_weight(&budget, sampler, (struct due_stack){call, weight, end_ns, self_ns});
}

void threads_ask_for_stack(struct call_slot *slot, uint32_t call, uint64_t weight, uint64_t self_ns)
{
    slot->asked[call] += weight;
    if (LOAD(shared->doorbell.unanswered) || has_foreign_ids)
        return;
    uint64_t asked_ns = handshake_post(&slot->base, call, weight, self_ns);
    uint64_t held_ns =
        handshake_wait(&shared->doorbell, &slot->base, &this_thread.sampling->sampler, asked_ns);
    budget_note_cost(&budget, held_ns);
    /* The wait is no part of the own time of the call that this one was made in. */
    this_thread.inner_ns += held_ns;
    this_thread.held_ns += held_ns;
}

uint64_t threads_unheld_ns(void) { return now_ns() - this_thread.held_ns; }

void threads_ask_for_peaks(void)
{
    if (shared && shared->takes_stacks && threads_own_slot())
        threads_ask_for_stack(this_thread.slot, 0, 0, 0);
}

__attribute__((destructor)) static void at_exit(void)
{
    if (this_thread.slot)
        threads_ask_for_peaks();
    free_slot();
}
