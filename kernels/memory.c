/* Bandwidth, latency and page faults, in a buffer of the parameter's size. */
#ifndef SGXPROF_TRUSTED /* An enclave of Intel's SDK has no system calls. */
#include <sched.h>
#endif
#include <stdlib.h>
#include <string.h>

#include "state.h"

#define LINE_WORDS 8
#define PAGE_WORDS (PAGE_BYTES / 8)
#define PAGES_A_BATCH 16

static void *prepare_pages(long size)
{
    sgxprof_require(size >= 2 * PAGE_BYTES, "the buffer has at least 8 KiB");
    return sgxprof_prepare_buffer(size);
}

/* An operation is one page. The walk goes on where the last batch ended. */
#define BANDWIDTH(label, share, statement, holds)                                                  \
    static long label(void *opaque)                                                                \
    {                                                                                              \
        struct state *state = opaque;                                                              \
        uint64_t words = state->size / PAGE_BYTES / (share) * PAGE_WORDS;                          \
        for (int n = 0; n < PAGES_A_BATCH; n++) {                                                  \
            state->at = state->at + PAGE_WORDS < words ? state->at + PAGE_WORDS : 0;               \
            uint64_t *page = state->words + state->at;                                             \
            statement;                                                                             \
        }                                                                                          \
        return PAGES_A_BATCH;                                                                      \
    }                                                                                              \
    static void check_##label(void *opaque)                                                        \
    {                                                                                              \
        struct state *state = opaque;                                                              \
        uint64_t words = state->size / PAGE_BYTES / (share) * PAGE_WORDS;                          \
        uint64_t *page = state->words + state->at;                                                 \
        (void)words;                                                                               \
        for (uint64_t i = 0; i < PAGE_WORDS; i++)                                                  \
            sgxprof_require(holds, #label ": the last page is right");                             \
        sgxprof_clean_up(state);                                                                   \
    }                                                                                              \
    SGXPROF_KERNEL(label, .prepare = prepare_pages, .run = label, .clean_up = check_##label)

static void sum_page(const uint64_t *page, uint64_t first)
{
    uint64_t sums[4] = {0};
    for (int i = 0; i < PAGE_WORDS; i += 4)
        for (int lane = 0; lane < 4; lane++)
            sums[lane] += page[i + lane];
    uint64_t expected = PAGE_WORDS * first + PAGE_WORDS * (PAGE_WORDS - 1) / 2;
    sgxprof_require(sums[0] + sums[1] + sums[2] + sums[3] == expected, "the page's sum");
}

static void fill_page(uint64_t *page, uint64_t value)
{
    for (int i = 0; i < PAGE_WORDS; i++)
        page[i] = value;
}

BANDWIDTH(memory_read, 1, sum_page(page, state->at), page[i] == state->at + i)
BANDWIDTH(memory_write, 1, fill_page(page, ++state->value), page[i] == state->value)
BANDWIDTH(memory_copy, 2, memcpy(page + words, page, PAGE_BYTES), page[words + i] == state->at + i)
BANDWIDTH(memory_zero, 1, memset(page, 0, PAGE_BYTES), !page[i])

/* Each address depends on the load before it. Unlike a shuffled list, this takes no random
 * writes to set up, which beyond the EPC would last for minutes. */
static long memory_random(void *opaque)
{
    struct state *state = opaque;
    uint64_t seed = state->random, wrong = 0, lines = state->size / 8 / LINE_WORDS;
    for (int i = 0; i < BATCH; i++) {
        uint64_t index = sgxprof_random(&seed, lines) * LINE_WORDS;
        uint64_t error = state->words[index] - index;
        seed += error;
        wrong |= error;
    }
    state->random = seed;
    sgxprof_require(!wrong, "each word holds its index");
    return BATCH;
}

KERNEL(memory_random, prepare_pages, memory_random)

/* Reads one word of each page, each at an address that depends on the load before it. The line
 * within the page varies, so that the words do not all compete for one set of the cache. */
static bool walk_pages(const struct state *state)
{
    const volatile uint64_t *words = state->words;
    uint64_t error = 0;
    for (uint64_t page = 0; page < state->size / PAGE_BYTES; page++) {
        uint64_t index = page * PAGE_WORDS + page * LINE_WORDS % PAGE_WORDS;
        error |= words[index + error] - index;
    }
    return !error;
}

/* An operation is one pass. Leaving an enclave flushes the TLB, so the pass after it is slower. */
REPEATED(run_walk, walk_pages(state))
KERNEL(walk, prepare_pages, run_walk)

#ifndef SGXPROF_TRUSTED
REPEATED(run_walk_and_yield, walk_pages(state) && !sched_yield())
KERNEL(walk_and_yield, prepare_pages, run_walk_and_yield)
#endif

static long touch(volatile uint64_t *words, size_t size)
{
    for (size_t at = 0; at < size / 8; at += PAGE_WORDS)
        words[at]++;
    return size / PAGE_BYTES;
}

static long map_and_touch(struct state *state, bool keep)
{
    uint64_t *words = sgxprof_map(state->size);
    long pages = touch(words, state->size);
    sgxprof_require(words[0] == 1, "fresh memory is zero");
    if (!keep)
        sgxprof_unmap(words, state->size);
    return pages;
}

/* This keeps its mappings, so that the next one is fresh too. */
static long map_fresh(void *state) { return map_and_touch(state, true); }

static long map_again(void *state) { return map_and_touch(state, false); }

static long scan(void *opaque)
{
    struct state *state = opaque;
    long pages = touch(state->words, state->size);
    sgxprof_require(state->words[0] == ++state->value, "the page kept its count");
    return pages;
}

/* Its pages stay mapped, so that what follows finds the EPC full. */
static void keep_pages(void *state) { free(state); }

KERNEL(map_again, sgxprof_prepare_size, map_again)
SGXPROF_KERNEL(map_fresh, .prepare = sgxprof_prepare_size, .run = map_fresh,
               .clean_up = sgxprof_clean_up, .once = true)
SGXPROF_KERNEL(scan, .prepare = prepare_pages, .run = scan, .clean_up = keep_pages)
