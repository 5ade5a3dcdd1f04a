/* Stands in for each ECALL, and counts and times it and the OCALLs within it. */
#include "sdk.h"

#define MOST_LIVE 256
#define OUT_OF_TCS 0x1003

typedef int ecall(uint64_t id, int index, const void *table, void *arguments);

/* The arrays of two in this file have ordinary ECALLs first, and switchless ones second. */
static const char *const ecall_names[2] = {"sgx_ecall", "sgx_ecall_switchless"};
/* The id + 1 of each ECALL, by its enclave's file and its index. */
static uint32_t ecall_ids[SDK_ENCLAVES][2][SDK_CALLS];
/* The runtime's functions are kept only as long as an enclave, since it may be unloaded later. */
static struct live {
    uint64_t id;
    bool is_taken;
    struct sdk_enclave *enclave; /* NULL if its calls are not counted */
    ecall *next[2];
} live[MOST_LIVE];

struct visit {
    uint64_t start_ns, place, inner_ns;
    uint32_t call;
};

static uint64_t move_to(struct sdk_lane *lane, uint64_t place)
{
    uint64_t time_ns = now_ns();
    lane->inside_ns += lane->place == SDK_INSIDE ? time_ns - lane->since_ns : 0;
    lane->since_ns = time_ns;
    STORE(lane->place, place);
    return time_ns;
}

/* It is counted first, since it may never return. */
static struct visit enter(struct sdk_lane *lane, uint32_t call, enum sdk_place place)
{
    struct visit visit = {.place = lane->place, .inner_ns = own.inner_ns, .call = lane->call};
    lane->calls[call].count++;
    lane->call = call;
    own.inner_ns = 0;
    visit.start_ns = move_to(lane, place);
    return visit;
}

/* Its stack is taken now, while an OCALL's enclave is still waiting for it. */
static void depart(struct sdk_lane *lane, uint32_t call, const struct visit *visit)
{
    uint64_t end_ns = move_to(lane, visit->place),
             self_ns = end_ns - visit->start_ns - own.inner_ns;
    lane->calls[call].self_ns += self_ns;
    lane->bins[call][bin_of(self_ns)]++;
    own.inner_ns = visit->inner_ns + end_ns - visit->start_ns;
    /* The lane is another's if this is the child of a fork within the call. */
    uint64_t weight = sdk->takes_stacks && lane == own.lane
                          ? sampler_event(own.sampler, call, end_ns, self_ns, lane->held_ns)
                          : 0;
    if (weight) {
        move_to(lane, SDK_OUTSIDE);
        lanes_ask(lane, call, weight, self_ns);
        move_to(lane, visit->place);
    }
    lane->call = visit->call;
}

int crossing_serve(uint32_t call, bridge *function, void *arguments)
{
    if (call == NO_CALL)
        return function(arguments);
    struct sdk_lane *lane = own.lane;
    struct visit visit = enter(lane, call, SDK_IN_OCALL);
    int status = function(arguments);
    depart(lane, call, &visit);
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

static int cross(bool is_switchless, const uint64_t *frame, uint64_t id, int index,
                 const void *table, void *arguments)
{
    const struct live *record = live_of(id);
    ecall *next = record ? record->next[is_switchless]
                         : (ecall *)loaded_next_function(ecall_names[is_switchless]);
    if (!next)
        return ERROR_UNEXPECTED;
    struct sdk_enclave *enclave = record ? record->enclave : NULL;
    struct sdk_lane *lane = enclave && (unsigned)index < SDK_CALLS ? lanes_own() : NULL;
    uint32_t call = NO_CALL;
    if (lane) {
        size_t number = enclave - sdk->enclaves;
        struct sdk_call new = {number, is_switchless ? SDK_SWITCHLESS_ECALL : SDK_ECALL, index, 0};
        call = registry_cached_call(&ecall_ids[number][is_switchless][index], new);
    }
    table = enclave ? tables_for(enclave, table) : table;
    if (call == NO_CALL)
        return next(id, index, table, arguments);

    uint64_t outer[3] = {lane->site[0], lane->site[1], lane->site[2]};
    memcpy(lane->site, (uint64_t[]){frame[1], (uint64_t)(frame + 2), frame[0]}, sizeof(outer));
    struct visit visit = enter(lane, call, SDK_INSIDE);
    int status = next(id, index, table, arguments);
    if (status == OUT_OF_TCS) { /* it never entered */
        ADD(enclave->out_of_tcs, 1);
        lane->calls[call].count--;
        own.inner_ns = visit.inner_ns;
        move_to(lane, visit.place);
    } else {
        depart(lane, call, &visit);
    }
    memcpy(lane->site, outer, sizeof(outer));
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
