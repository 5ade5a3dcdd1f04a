/* Each thread's lane of counts, from its first call until it ends, and its requests for stacks. */
#include <errno.h>
#include <stdlib.h>

#include "sdk.h"

#include "../waiting.h"

/* Looking through all lanes takes a fraction of a millisecond. */
#define RETRY_NS (NS_PER_S / 10)

__thread __attribute__((tls_model("initial-exec"))) struct own own;
static pthread_key_t leaving_plus_one; /* 0 until the key exists */

static void free_lane(void)
{
    if (own.lane)
        STORE(own.lane->tid, 0);
    own.lane = NULL;
}

static void leave(void *sampler)
{
    free_lane();
    own = (struct own){0};
    free(sampler);
}

static void forget_parents_lane(void) { own.lane = NULL; }

/* A constructor of ours could come too late, after another library's has made an ECALL. */
static bool prepare_leaving(void)
{
    pthread_key_t key;
    if (LOAD(leaving_plus_one))
        return true;
    if (pthread_key_create(&key, leave))
        return false;
    if (SWAP_IF(leaving_plus_one, 0, key + 1))
        pthread_atfork(NULL, NULL, forget_parents_lane);
    else
        pthread_key_delete(key);
    return true;
}

struct sdk_lane *lanes_own(void)
{
    if (own.lane || now_ns() < own.retry_ns)
        return own.lane;
    int saved_errno = errno;
    if (!own.sampler && prepare_leaving() && (own.sampler = calloc(1, sizeof(*own.sampler))))
        pthread_setspecific(leaving_plus_one - 1, own.sampler);
    own.lane = own.sampler ? registry_lane() : NULL;
    if (!own.lane) {
        STORE(sdk->overflowed, true);
        own.retry_ns = now_ns() + RETRY_NS;
    }
    errno = saved_errno;
    return own.lane;
}

void lanes_ask(struct sdk_lane *lane, uint32_t call, uint64_t weight, uint64_t self_ns)
{
    lane->asked[call] += weight;
    if (LOAD(sdk->unanswered) || has_foreign_ids)
        return;
    uint64_t start_ns = now_ns();
    lane->call = call;
    lane->weight = weight;
    lane->self_ns = self_ns;
    STORE(lane->asking, 1);
    ring(&sdk->doorbell);
    wait_for_answer(&lane->asking, &sdk->unanswered, start_ns);
    uint64_t cost_ns = now_ns() - start_ns;
    lane->held_ns += cost_ns;
    own.inner_ns += cost_ns;
    sampler_note_cost(own.sampler, cost_ns);
}

void lanes_ask_for_look(void)
{
    if (sdk && sdk->takes_stacks && lanes_own())
        lanes_ask(own.lane, 0, 0, 0);
}

__attribute__((destructor)) static void at_exit(void)
{
    if (own.lane)
        lanes_ask_for_look();
    free_lane();
}
