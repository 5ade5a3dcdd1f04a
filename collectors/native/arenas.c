#include "arenas.h"

#include <unistd.h>

/* The size and alignment of an arena's heaps, and how many fit an enclave of 64 GiB. */
#define HEAP_BYTES (UINT64_C(64) << 20)
#define MAX_HEAPS 1024
/* With no sample in mmap for several timer ticks, no arena is half made. */
#define QUIET_MS 20

/* The start of glibc's heap_info. It is recognised by its values, since a C library seldom has
 * debug info. The arena itself follows the header of its first heap. */
struct heap_header {
    uint64_t arena, previous, size, most_size;
};

static bool read_heap(const struct sgxprof_enclave *enclave, uint64_t address,
                      struct heap_header *header_ret)
{
    if (pread(enclave->remote.fd, header_ret, sizeof(*header_ret), address) != sizeof(*header_ret))
        return false;
    uint64_t arena_offset = header_ret->arena % HEAP_BYTES;
    return arena_offset >= sizeof(*header_ret) && arena_offset <= 2 * sizeof(*header_ret) &&
           !(header_ret->previous % HEAP_BYTES) && header_ret->size &&
           header_ret->size <= header_ret->most_size && header_ret->most_size <= HEAP_BYTES;
}

void sgxprof_arenas_watch(struct sgxprof_arenas *arenas, const struct sgxprof_enclave *enclave,
                          bool in_mmap, int64_t now_ms)
{
    if (!in_mmap && now_ms - arenas->busy_ms < QUIET_MS)
        return;
    arenas->busy_ms = now_ms;
    if (in_mmap)
        return;

    /* The LibOS lies above all of the application's mappings. */
    uint64_t top = enclave->mapped_address / HEAP_BYTES, heaps = 0, unused = 0;
    for (uint64_t slot = top; slot && top - slot < MAX_HEAPS; slot--) {
        struct heap_header header;
        if (read_heap(enclave, slot * HEAP_BYTES, &header)) {
            heaps++;
            unused += HEAP_BYTES - header.most_size;
        }
    }
    uint64_t mapped = heaps ? sgxprof_enclave_mapped_bytes(enclave) : 0;
    if (mapped > unused && (heaps > arenas->heaps || mapped - unused > arenas->without_bytes)) {
        arenas->without_bytes = mapped - unused;
        arenas->heaps = heaps;
    }
}
