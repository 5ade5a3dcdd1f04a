/* Finds glibc's malloc heaps in an enclave, and subtracts their unused parts from its memory.
 * arenas.h has the contracts. */
#include "arenas.h"

#include <sys/param.h>
#include <sys/syscall.h>

/* The size and alignment of an arena's heaps, and how many fit an enclave of 64 GiB. */
#define HEAP_BYTES (UINT64_C(64) << 20)
#define MAX_HEAPS 1024
#define LOOK_EVERY_MS 20
/* A thread that has not been sampled for this long is not waiting for a core, but is done. */
#define FORGET_MS 100

/* The start of glibc's heap_info. It is recognised by its values, since a C library seldom has
 * debug info. The arena itself follows the header of its first heap. */
struct heap_header {
    uint64_t arena, previous, size, most_size;
};

static bool read_heap(const struct sgxprof_enclave *enclave, uint64_t address,
                      struct heap_header *header_ret)
{
    if (!sgxprof_remote_read(&enclave->remote, address, sizeof(*header_ret), header_ret))
        return false;
    uint64_t arena_offset = header_ret->arena % HEAP_BYTES;
    return arena_offset >= sizeof(*header_ret) && arena_offset <= 2 * sizeof(*header_ret) &&
           !(header_ret->previous % HEAP_BYTES) && header_ret->size &&
           header_ret->size <= header_ret->most_size && header_ret->most_size <= HEAP_BYTES;
}

/* Returns the size of all heaps that are being made, which have no header yet. */
static uint64_t note_making(struct sgxprof_arenas *arenas, struct sgxprof_making latest)
{
    uint64_t total = latest.size_bytes;
    struct sgxprof_making *vacant = NULL;
    for (size_t i = 0; i < SGXPROF_MAX_MAKING; i++) {
        struct sgxprof_making *heap = &arenas->making[i];
        if (heap->tid == latest.tid || latest.seen_ms - heap->seen_ms > FORGET_MS)
            heap->size_bytes = 0;
        total += heap->size_bytes;
        vacant = heap->size_bytes ? vacant : heap;
    }
    if (vacant)
        *vacant = latest;
    return total;
}

void sgxprof_arenas_watch(struct sgxprof_arenas *arenas, const struct sgxprof_enclave *enclave,
                          uint32_t tid, const struct sgxprof_sample *sample, int64_t now_ms)
{
    uint64_t asked = sample->stack.syscall == SYS_mmap ? sample->request_bytes : 0;
    bool is_heap = asked == HEAP_BYTES || asked == 2 * HEAP_BYTES;
    uint64_t unused =
        note_making(arenas, (struct sgxprof_making){tid, is_heap ? asked : 0, now_ms});
    if (now_ms - arenas->looked_ms < LOOK_EVERY_MS)
        return;
    arenas->looked_ms = now_ms;

    /* The LibOS lies above all of the application's mappings. */
    uint64_t top = enclave->mapped_address / HEAP_BYTES, heaps = 0;
    for (uint64_t slot = top; slot && top - slot < MAX_HEAPS; slot--) {
        struct heap_header header;
        if (read_heap(enclave, slot * HEAP_BYTES, &header)) {
            heaps++;
            unused += HEAP_BYTES - header.most_size;
        }
    }
    uint64_t mapped = heaps ? sgxprof_enclave_mapped_bytes(enclave) : 0;
    /* A heap can be mapped a tick before its thread is sampled, so two looks must agree. */
    uint64_t now_bytes = mapped > unused ? mapped - unused : 0;
    arenas->without_bytes = MAX(arenas->without_bytes, MIN(now_bytes, arenas->last_bytes));
    arenas->last_bytes = now_bytes;
}
