/* Stands in for the functions with which the runtime changes an enclave's memory on hardware.
 *
 * An enclave that grows and shrinks (EDMM) asks for that with OCALLs that are in no table, but the
 * runtime serves them with exported functions of libsgx_enclave_common. Those are told only an
 * address, so this file also keeps where each enclave is. */
#include "sdk.h"

#define PAGE_BYTES 4096

/* These come from sgx_mm.h and sgx_enclave_common.h, which are not needed to build this. */
enum { COMMIT_NOW = 2 };
enum { TYPE_MASK = 0xff00, TYPE_TCS = 0x100, TYPE_TRIM = 0x400 };
enum { NOT_SUPPORTED = 1 };

static struct range {
    bool is_taken;
    uint64_t id, base, size;
    struct hardware_events *events; /* This is set last, and cleared first. */
} ranges[MOST_LIVE];
static uint64_t ranges_used;

/* This describes the enclave that the thread is creating, or has created last. */
static __thread __attribute__((tls_model("initial-exec"))) struct {
    uint64_t base, size;
    bool uses_edmm;
} building;

void growth_created(uint64_t id, struct enclave_record *enclave, bool is_watched)
{
    for (size_t i = 0; is_watched && building.size && i < MOST_LIVE; i++) {
        struct range *range = &ranges[i];
        if (!SWAP_IF(range->is_taken, false, true))
            continue;
        range->id = id;
        range->base = building.base;
        range->size = building.size;
        mark_used(&ranges_used, i);
        STORE(range->events, &enclave->events);
        enclave->has_events = true;
        enclave->uses_edmm = building.uses_edmm;
        break;
    }
    building.size = 0;
}

void growth_destroying(uint64_t id)
{
    for (struct range *range = ranges; range < ranges + LOAD(ranges_used); range++) {
        struct hardware_events *events = LOAD(range->events);
        if (events && range->id == id && SWAP_IF(range->events, events, NULL))
            STORE(range->is_taken, false);
    }
}

struct hardware_events *growth_events_at(uint64_t address)
{
    for (struct range *range = ranges; range < ranges + LOAD(ranges_used); range++) {
        struct hardware_events *events = LOAD(range->events);
        if (events && address - range->base < range->size)
            return events;
    }
    return NULL;
}

EXPORTED void *enclave_create_ex(void *base, size_t size, size_t committed, uint32_t type,
                                 const void *info, size_t info_size, uint32_t wanted,
                                 const void **features, uint32_t *error_ret)
{
    __typeof__(enclave_create_ex) *next = loaded_next_function("enclave_create_ex");
    if (!next)
        return NULL;
    base = next(base, size, committed, type, info, info_size, wanted, features, error_ret);
    building.base = (uint64_t)base;
    building.size = base ? size : 0;
    building.uses_edmm = false;
    return base;
}

/* The real functions have five arguments and a result of 32 bits. A library of the program may have
 * an unrelated one of the same name, so every register is passed on in full. */
typedef uint64_t change(uint64_t address, uint64_t size, uint64_t, uint64_t, uint64_t, uint64_t);

/* Changes are timed by this clock, since a wait for a core during one is no cost of EDMM. */
static uint64_t thread_cpu_ns(void)
{
    struct timespec used;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return used.tv_sec * NS_PER_S + used.tv_nsec;
}

/* Counts a change that has been made, and returns the events of its enclave, if they are kept. */
static struct hardware_events *count_change(uint64_t address, uint32_t error, uint64_t start_ns)
{
    if (!error && address - building.base < building.size)
        building.uses_edmm = true;
    struct hardware_events *events = error ? NULL : growth_events_at(address);
    if (events) {
        ADD(events->memory_calls, 1);
        ADD(events->memory_calls_ns, thread_cpu_ns() - start_ns);
    }
    return events;
}

EXPORTED uint64_t enclave_alloc(uint64_t address, uint64_t size, uint64_t properties,
                                uint64_t flags, uint64_t error_ret, uint64_t unused)
{
    change *next = loaded_next_function("enclave_alloc");
    if (!next)
        return NOT_SUPPORTED;
    uint64_t start_ns = thread_cpu_ns();
    uint64_t error = next(address, size, properties, flags, error_ret, unused);
    struct hardware_events *events = count_change(address, error, start_ns);
    if (events && flags & COMMIT_NOW)
        ADD(events->allocated_pages, size / PAGE_BYTES);
    return error;
}

EXPORTED uint64_t enclave_modify(uint64_t address, uint64_t size, uint64_t from, uint64_t to,
                                 uint64_t error_ret, uint64_t unused)
{
    change *next = loaded_next_function("enclave_modify");
    if (!next)
        return NOT_SUPPORTED;
    uint64_t start_ns = thread_cpu_ns();
    uint64_t error = next(address, size, from, to, error_ret, unused);
    struct hardware_events *events = count_change(address, error, start_ns);
    /* A page is removed in two calls, of which only the first changes its type. */
    if (events && (from & TYPE_MASK) != (to & TYPE_MASK)) {
        if ((to & TYPE_MASK) == TYPE_TRIM)
            ADD(events->removed_pages, size / PAGE_BYTES);
        else if ((to & TYPE_MASK) == TYPE_TCS)
            ADD(events->added_threads, size / PAGE_BYTES);
    }
    return error;
}
