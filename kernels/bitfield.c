/* Sets, clears and flips spans of bits in a map, a bit at a time, as a file system's allocator might.
 * The parameter is the map's size in bytes. The expected map is worked out the other way round:
 * each bit's value comes from the spans that cover it. */
#include <stdlib.h>
#include <string.h>

#include "state.h"

#define SPANS 30
#define MOST_BYTES (16 << 20)

enum action { SET, CLEAR, FLIP, ACTIONS };

struct span {
    enum action action;
    size_t start, end;
};

struct bitfield {
    size_t size;
    uint8_t *map, *expected;
    struct span spans[SPANS];
};

static bool final_value(const struct span spans[SPANS], size_t bit)
{
    bool flipped = false;
    for (int i = SPANS - 1; i >= 0; i--) {
        if (bit < spans[i].start || bit >= spans[i].end)
            continue;
        if (spans[i].action != FLIP)
            return (spans[i].action == SET) != flipped;
        flipped = !flipped;
    }
    return flipped;
}

static void *prepare_bitfield(long size)
{
    sgxprof_require(size > 0 && size <= MOST_BYTES, "the map has from 1 byte to 16 MiB");
    struct bitfield *field = sgxprof_allocate(1, sizeof(*field));
    field->size = size;
    field->map = sgxprof_allocate(size, 1);
    field->expected = sgxprof_allocate(size, 1);
    size_t bits = 8 * size;
    uint64_t seed = 0;
    for (int i = 0; i < SPANS; i++) {
        size_t start = sgxprof_random(&seed, bits);
        size_t length = 1 + sgxprof_random(&seed, bits - start);
        field->spans[i] =
            (struct span){.action = i % ACTIONS, .start = start, .end = start + length};
    }
    for (size_t bit = 0; bit < bits; bit++)
        field->expected[bit / 8] |= final_value(field->spans, bit) << bit % 8;
    return field;
}

static long run_bitfield(void *opaque)
{
    struct bitfield *field = opaque;
    uint8_t *map = memset(field->map, 0, field->size);
    for (int i = 0; i < SPANS; i++) {
        struct span span = field->spans[i];
        for (size_t bit = span.start; bit < span.end; bit++) {
            uint8_t mask = 1 << bit % 8;
            if (span.action == SET)
                map[bit / 8] |= mask;
            else if (span.action == CLEAR)
                map[bit / 8] &= ~mask;
            else
                map[bit / 8] ^= mask;
        }
    }
    sgxprof_require(!memcmp(map, field->expected, field->size), "each bit has its value");
    return 1;
}

static void free_bitfield(void *opaque)
{
    struct bitfield *field = opaque;
    free(field->map);
    free(field->expected);
    free(field);
}

SGXPROF_KERNEL(bitfield, .prepare = prepare_bitfield, .run = run_bitfield,
               .clean_up = free_bitfield)
