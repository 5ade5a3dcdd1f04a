/* Stands in for each ECALL, and counts and times it and the OCALLs within it. */
#include "sdk.h"

#define MOST_LIVE 256
#define OUT_OF_TCS 0x1003

typedef int ecall(uint64_t id, int index, const void *table, void *arguments);

/* The arrays of two in this file have ordinary ECALLs first, and switchless ones second. */
static const char *const ecall_names[2] = {"sgx_ecall", "sgx_ecall_switchless"};
/* This caches the id + 1 of each ECALL, by its enclave's file and its index. */
static uint32_t ecall_ids[SDK_ENCLAVES][2][SDK_CALLS];
/* These are the enclaves that exist. The runtime's functions are kept only as long as an enclave,
 * since the runtime may be unloaded later. */
static struct live {
    uint64_t id;
    bool is_taken;
    struct sdk_enclave *enclave; /* This is NULL if its calls are not counted */
    ecall *next[2];
} live[MOST_LIVE];

/* This has the start of a running call, and what the thread goes back to when that returns. */
struct visit {
    uint64_t start_ns, outer_place, outer_inner_ns;
};

/* Notes that the thread is now in another place, and returns the time. */
static uint64_t move_to(struct sdk_slot *slot, uint64_t place)
{
    uint64_t time_ns = now_ns();
    if (slot->place == SDK_INSIDE)
        slot->inside_ns += time_ns - slot->since_ns;
    slot->since_ns = time_ns;
    STORE(slot->place, place);
    return time_ns;
}

/* A call is counted as it begins, since it may never return. */
static struct visit begin_call(struct sdk_slot *slot, uint32_t call, enum sdk_place place)
{
    struct visit visit = {.outer_place = slot->place, .outer_inner_ns = this_thread.inner_ns};
    slot->calls[call].count++;
    this_thread.inner_ns = 0;
    visit.start_ns = move_to(slot, place);
    return visit;
}

/* A call's stack is taken as it ends, when an OCALL's enclave is still waiting for it. */
static void end_call(struct sdk_slot *slot, uint32_t call, const struct visit *visit)
{
    uint64_t end_ns = move_to(slot, visit->outer_place);
    uint64_t self_ns = end_ns - visit->start_ns - this_thread.inner_ns;
    slot->calls[call].self_ns += self_ns;
    slot->bins[call][bin_of(self_ns)]++;
    this_thread.inner_ns = visit->outer_inner_ns + end_ns - visit->start_ns;
    /* The slot is the parent's if this process was forked within the call. */
    if (!sdk->takes_stacks || slot != this_thread.slot)
        return;
    struct thread_sampling *sampling = this_thread.sampling;
    uint64_t weight = sampler_event(&sampling->sampler, &sampling->kinds[call], end_ns, self_ns,
                                    slot->base.held_ns);
    if (weight) {
        move_to(slot, SDK_OUTSIDE);
        threads_ask_for_stack(slot, call, weight, self_ns);
        move_to(slot, visit->outer_place);
    }
}

int crossing_serve(uint32_t call, bridge *function, void *arguments)
{
    if (call == NO_CALL)
        return function(arguments);
    struct sdk_slot *slot = this_thread.slot;
    struct visit visit = begin_call(slot, call, SDK_IN_OCALL);
    int status = function(arguments);
    end_call(slot, call, &visit);
    return status;
}

void crossing_created(uint64_t id, struct sdk_enclave *enclave)
{
    for (struct live *record = live; record < live + MOST_LIVE; record++) {
        if (!SWAP_IF(record->is_taken, false, true))
            continue;
        record->enclave = enclave;
        for (size_t i = 0; i < 2; i++)
            record->next[i] = loaded_next_function(ecall_names[i]);
        STORE(record->id, id);
        return;
    }
    if (enclave)
        STORE(sdk->overflowed, true);
}

void crossing_destroyed(uint64_t id)
{
    for (size_t i = 0; id && i < MOST_LIVE; i++)
        if (SWAP_IF(live[i].id, id, 0))
            STORE(live[i].is_taken, false);
}

static const struct live *live_of(uint64_t id)
{
    for (size_t i = 0; id && i < MOST_LIVE; i++)
        if (LOAD(live[i].id) == id)
            return &live[i];
    return NULL;
}

/* Makes and counts an ECALL. `frame` has the caller's frame pointer and the return address. */
static int cross(bool is_switchless, const uint64_t *frame, uint64_t id, int index,
                 const void *table, void *arguments)
{
    const struct live *record = live_of(id);
    ecall *next = record ? record->next[is_switchless]
                         : (ecall *)loaded_next_function(ecall_names[is_switchless]);
    if (!next)
        return ERROR_UNEXPECTED;
    struct sdk_enclave *enclave = record ? record->enclave : NULL;
    struct sdk_slot *slot = enclave && (unsigned)index < SDK_CALLS ? threads_own_slot() : NULL;
    uint32_t call = NO_CALL;
    if (slot) {
        size_t number = enclave - sdk->enclaves;
        struct sdk_call new = {number, is_switchless ? SDK_SWITCHLESS_ECALL : SDK_ECALL, index, 0};
        call = registry_cached_call(&ecall_ids[number][is_switchless][index], new);
    }
    table = enclave ? tables_for(enclave, table) : table;
    if (call == NO_CALL)
        return next(id, index, table, arguments);

    uint64_t outer[3] = {slot->site[0], slot->site[1], slot->site[2]};
    memcpy(slot->site, (uint64_t[]){frame[1], (uint64_t)(frame + 2), frame[0]}, sizeof(outer));
    struct visit visit = begin_call(slot, call, SDK_INSIDE);
    int status = next(id, index, table, arguments);
    if (status == OUT_OF_TCS) { /* The call never entered the enclave. */
        ADD(enclave->out_of_tcs, 1);
        slot->calls[call].count--;
        this_thread.inner_ns = visit.outer_inner_ns;
        move_to(slot, visit.outer_place);
    } else {
        end_call(slot, call, &visit);
    }
    memcpy(slot->site, outer, sizeof(outer));
    return status;
}

/* The barrier keeps the frame from being given up for a tail call. */
#define ECALL(name, is_switchless)                                                                 \
    EXPORTED int name(uint64_t id, int index, const void *table, void *arguments)                  \
    {                                                                                              \
        const uint64_t *frame = __builtin_frame_address(0);                                        \
        int status = cross(is_switchless, frame, id, index, table, arguments);                     \
        __asm__ volatile("" ::: "memory");                                                         \
        return status;                                                                             \
    }

ECALL(sgx_ecall, false)
ECALL(sgx_ecall_switchless, true)
