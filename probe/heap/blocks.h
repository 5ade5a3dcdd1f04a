/* The table of sampled blocks, with an index by address.
 *
 * Every free() looks into the index, so that needs no lock. The caller must hold one lock around
 * all calls that add or remove a block. */
#pragma once

#include <stdbool.h>

#include "shared.h"

#define BLOCKS_INDEX_BITS 15

extern struct heap_table blocks_table __attribute__((visibility("hidden")));
/* Each has the first entry of a chain plus one, or 0. */
extern uint16_t blocks_chains[1 << BLOCKS_INDEX_BITS] __attribute__((visibility("hidden")));

static inline uint16_t *blocks_chain_of(uint64_t address)
{
    return &blocks_chains[address * UINT64_C(0x9e3779b97f4a7c15) >> (64 - BLOCKS_INDEX_BITS)];
}

/* Is true for every sampled block, and for a few in a hundred of the others. */
static inline bool blocks_chain_exists(uint64_t address)
{
    return __atomic_load_n(blocks_chain_of(address), __ATOMIC_RELAXED);
}

/* Is true for every sampled block. For another, it is only if the table is changing just now. */
bool blocks_may_have(uint64_t address);

/* Returns NULL if no sampled block has this address. It needs the lock. */
struct heap_block *blocks_find(uint64_t address);

/* Returns false if the table is full. */
bool blocks_add(const struct heap_block *block);
void blocks_remove(struct heap_block *block);
