/* Implements growable arrays, and a hash table that numbers distinct byte strings.
 * table.h has the contracts. */
#include "table.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static size_t round_to_word(size_t size) { return (size + 7) & ~(size_t)7; }

int sgxprof_reserve(void *items, size_t *capacity, size_t needed, size_t item_size)
{
    if (needed <= *capacity)
        return 0;
    size_t grown = needed + needed / 2 + 8, size;
    if (__builtin_mul_overflow(grown, item_size, &size))
        return -ENOMEM;
    void *memory;
    memcpy(&memory, items, sizeof(memory));
    memory = realloc(memory, size);
    if (!memory)
        return -ENOMEM;
    memcpy(items, &memory, sizeof(memory));
    *capacity = grown;
    return 0;
}

void sgxprof_table_init(struct sgxprof_table *table, size_t value_size)
{
    *table = (struct sgxprof_table){.value_size = round_to_word(value_size)};
}

void sgxprof_table_deinit(struct sgxprof_table *table)
{
    free(table->bytes);
    free(table->entries);
    free(table->slots);
    sgxprof_table_init(table, table->value_size);
}

static uint32_t hash_bytes(const uint8_t *bytes, size_t size)
{
    const uint64_t golden_ratio = 0x9e3779b97f4a7c15;
    uint64_t hash = size, word;
    for (; size >= sizeof(word); bytes += sizeof(word), size -= sizeof(word)) {
        memcpy(&word, bytes, sizeof(word));
        hash = (hash ^ word) * golden_ratio;
        hash ^= hash >> 32;
    }
    for (word = 0; size; size--)
        word = word << 8 | *bytes++;
    return (hash ^ word) * golden_ratio >> 32;
}

static int grow_slots(struct sgxprof_table *table)
{
    size_t count = table->slot_count ? table->slot_count * 2 : 64;
    uint32_t *slots = calloc(count, sizeof(*slots));
    if (!slots)
        return -ENOMEM;
    for (uint32_t id = 0; id < table->count; id++) {
        size_t slot = table->entries[id].hash & (count - 1);
        while (slots[slot])
            slot = (slot + 1) & (count - 1);
        slots[slot] = id + 1;
    }
    free(table->slots);
    table->slots = slots;
    table->slot_count = count;
    return 0;
}

int sgxprof_table_intern(struct sgxprof_table *table, const void *key, size_t key_size,
                         uint32_t *id_ret)
{
    if (table->count * 2 >= table->slot_count && grow_slots(table))
        return -ENOMEM;
    uint32_t hash = hash_bytes(key, key_size);
    size_t mask = table->slot_count - 1, slot = hash & mask;
    for (; table->slots[slot]; slot = (slot + 1) & mask) {
        uint32_t id = table->slots[slot] - 1;
        if (table->entries[id].hash == hash && table->entries[id].key_size == key_size &&
            !memcmp(sgxprof_table_key(table, id), key, key_size)) {
            *id_ret = id;
            return 0;
        }
    }

    size_t size = table->value_size + round_to_word(key_size);
    if (SGXPROF_RESERVE(table->bytes, table->bytes_capacity, table->bytes_used + size) ||
        SGXPROF_RESERVE(table->entries, table->entries_capacity, table->count + 1))
        return -ENOMEM;
    uint8_t *value = table->bytes + table->bytes_used;
    memset(value, 0, table->value_size);
    memcpy(value + table->value_size, key, key_size);
    table->entries[table->count] = (struct sgxprof_table_entry){table->bytes_used, key_size, hash};
    table->bytes_used += size;
    *id_ret = table->count++;
    table->slots[slot] = table->count;
    return 0;
}
