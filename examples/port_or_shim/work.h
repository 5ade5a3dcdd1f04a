/* The work that the port and the shim share. Each round takes some steps through a large public
 * table, and then calls the sensitive part, which takes as many through a small secret one. The
 * total number of steps is fixed, so fewer steps in a round mean more calls for the same work. */
#include <stdint.h>
#include <stdlib.h>

/* The secret table fits the cache, where its memory is not encrypted. */
#define SECRET_WORDS (256 * 1024 / sizeof(uint64_t))

/* Reads and writes words at random. Each address depends on the word before it, so the CPU
 * cannot overlap the cache misses. */
static inline uint64_t walk(uint64_t *table, uint32_t words, uint64_t state, long steps)
{
    for (long step = 0; step < steps; step++) {
        state = state * 6364136223846793005u + 1442695040888963407u;
        uint64_t *word = &table[(state >> 32) * words >> 32];
        state += *word;
        *word = state;
    }
    return state;
}

static inline uint64_t walk_secret_table(long steps)
{
    static uint64_t table[SECRET_WORDS], state;
    state = walk(table, SECRET_WORDS, state, steps);
    return state;
}
