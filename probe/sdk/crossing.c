/* Stands in for each ECALL, and counts and times it and the OCALLs within it. */
#include "sdk.h"

#define OUT_OF_TCS 0x1003

typedef int ecall(uint64_t id, int index, const void *table, void *arguments);

/* The arrays of two in this file have ordinary ECALLs first, and switchless ones second. */
static const char *const ecall_names[2] = {"sgx_ecall", "sgx_ecall_switchless"};
/* This caches the id + 1 of each ECALL, by its enclave's file and its index. */
static uint32_t ecall_ids[MOST_ENCLAVES][2][MOST_CALLS];
/* These are the enclaves that exist. The runtime's functions are kept only as long as an enclave,
 * since the runtime may be unloaded later. */
static struct live {
    uint64_t id;
    bool is_taken;
    struct enclave_record *enclave; /* This is NULL if its calls are not counted */
    ecall *next[2];
} live[MOST_LIVE];

int crossing_serve(uint32_t call, bridge *function, void *arguments)
{
    if (call == NO_CALL)
        return function(arguments);
    struct call_slot *slot = this_thread.slot;
    struct visit visit = timing_begin(slot, call, PLACE_IN_OCALL);
    int status = function(arguments);
    timing_end(slot, call, &visit);
    return status;
}

void crossing_created(uint64_t id, struct enclave_record *enclave)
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
        STORE(shared->overflowed, true);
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
    struct enclave_record *enclave = record ? record->enclave : NULL;
    struct call_slot *slot = enclave && (unsigned)index < MOST_CALLS ? threads_own_slot() : NULL;
    uint32_t call = NO_CALL;
    if (slot) {
        size_t number = enclave - shared->enclaves;
        struct call_record new = {number, is_switchless ? KIND_SWITCHLESS_ECALL : KIND_ECALL, index,
                                  0};
        call = registry_cached_call(&ecall_ids[number][is_switchless][index], new);
    }
    table = enclave ? tables_for(enclave, table) : table;
    if (call == NO_CALL)
        return next(id, index, table, arguments);

    struct ecall_site outer = timing_enter_from(slot, frame);
    struct visit visit = timing_begin(slot, call, PLACE_INSIDE);
    int status = next(id, index, table, arguments);
    if (status == OUT_OF_TCS) { /* The call never entered the enclave. */
        ADD(enclave->out_of_tcs, 1);
        timing_cancel(slot, call, &visit);
    } else {
        timing_end(slot, call, &visit);
        registry_outcome(enclave, status);
    }
    slot->site = outer;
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
