/* Keeps the table of sampled blocks. blocks.h has the contracts. */
#include "blocks.h"

#include <stddef.h>

#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)
#define STORE(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELEASE)

struct heap_table blocks_table;
uint16_t blocks_chains[1 << BLOCKS_INDEX_BITS];
/* The chain of entries that have been used, and are free again. */
static uint32_t first_free;
/* This is odd during a removal, which can lead a reader without the lock out of its chain. */
static uint64_t version;

struct heap_block *blocks_find(uint64_t address)
{
    uint32_t number = LOAD(*blocks_chain_of(address));
    for (unsigned steps = 0; number && steps < HEAP_BLOCKS; steps++) {
        struct heap_block *block = &blocks_table.blocks[number - 1];
        if (LOAD(block->address) == address)
            return block;
        number = LOAD(block->next);
    }
    return NULL;
}

bool blocks_may_have(uint64_t address)
{
    uint64_t before = LOAD(version);
    return before % 2 || blocks_find(address) || LOAD(version) != before;
}

bool blocks_add(const struct heap_block *block)
{
    uint32_t number = first_free;
    if (number) {
        first_free = blocks_table.blocks[number - 1].next;
    } else if (blocks_table.used < HEAP_BLOCKS) {
        number = ++blocks_table.used;
    } else {
        blocks_table.dropped++;
        return false;
    }
    struct heap_block *entry = &blocks_table.blocks[number - 1];
    uint16_t *chain = blocks_chain_of(block->address);
    entry->ticket = block->ticket;
    entry->stack_bytes = block->stack_bytes;
    entry->site = block->site;
    STORE(entry->address, block->address);
    STORE(entry->next, *chain);
    STORE(entry->bytes, block->bytes);
    STORE(*chain, number);
    blocks_table.live_bytes += block->bytes;
    return true;
}

void blocks_remove(struct heap_block *block)
{
    uint32_t number = block - blocks_table.blocks + 1;
    uint16_t *chain = blocks_chain_of(block->address);
    STORE(version, version + 1);
    if (*chain == number) {
        STORE(*chain, block->next);
    } else {
        struct heap_block *before = &blocks_table.blocks[*chain - 1];
        while (before->next != number)
            before = &blocks_table.blocks[before->next - 1];
        STORE(before->next, block->next);
    }
    blocks_table.live_bytes -= block->bytes;
    STORE(block->bytes, 0);
    STORE(block->next, first_free);
    first_free = number;
    STORE(version, version + 1);
}
