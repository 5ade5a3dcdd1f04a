/*
 * The order of eviction: the addresses of the resident pageable pages of all enclaves, oldest
 * first. A page is in it at most once. Its entry goes stale when it is pinned or removed.
 *
 * Only memory.c calls this, with its lock held.
 */
#include "softsgx.h"

static uint64_t *ring;
static size_t capacity, head, tail;

void eviction_push(uint64_t address) { ring[tail++ % capacity] = address; }

uint64_t eviction_pop(void) { return ring[head++ % capacity]; }

bool eviction_is_empty(void) { return head == tail; }

void eviction_fit_enclaves(void)
{
    size_t pages = 1, kept = 0; /* Even without an enclave there is a ring. */
    for (size_t i = 0; i < MAX_ENCLAVES; i++)
        pages += enclaves[i].secs.size / PAGE;
    uint64_t *fitted = allocate(pages * sizeof *fitted);
    while (!eviction_is_empty()) {
        uint64_t address = eviction_pop();
        if (enclave_at(address))
            fitted[kept++] = address;
    }
    if (ring)
        sys(munmap, ring, capacity * sizeof *ring);
    ring = fitted;
    capacity = pages;
    head = 0;
    tail = kept;
}
