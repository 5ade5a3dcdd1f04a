/* Checks the heap helper's sampler, table and wrappers. Its one argument names a check.
 *
 * The wrappers are compiled in under other names, so that the sanitizer's malloc is behind them.
 * This file stands in for ask.c: it sets the pressure and the seed, and counts the requests. */
#include <assert.h>
#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define malloc helper_malloc
#define calloc helper_calloc
#define realloc helper_realloc
#define free helper_free
#define memalign helper_memalign
#define aligned_alloc helper_aligned_alloc
#define posix_memalign helper_posix_memalign
void *malloc(size_t size), *calloc(size_t count, size_t size), *realloc(void *old, size_t size);
void *memalign(size_t alignment, size_t size), free(void *block);
#include "heap/ask.h"
#include "heap/wrappers.c"

#define MIB (1ul << 20)

static unsigned pressure;
static uint64_t requests, introductions;

uint64_t ask_now_ns(void) { return 1; }
unsigned ask_pressure(void) { return pressure; }
pid_t getpid(void) { return 1; }

void ask(const struct heap_request *request)
{
    assert(request->table == (uint64_t)&blocks_table);
    __atomic_fetch_add(request->ticket ? &requests : &introductions, 1, __ATOMIC_RELAXED);
    errno = ENOSYS;
}

static bool is_near(double found, double wanted, double share)
{
    return found > wanted * (1 - share) && found < wanted * (1 + share);
}

/* Sizes that alternate in step with the interval would fool a sampler without chance. */
static void weights(void)
{
    const uint64_t sizes[] = {24, 1000, 3072, 4096, 6000, 2192, 1 << 14};
    enum { KINDS = sizeof(sizes) / sizeof(*sizes), ROUNDS = 2000000 };
    uint64_t found[KINDS] = {0}, random = 1;
    struct stream stream = {0};
    for (int round = 0; round < ROUNDS; round++)
        for (int kind = 0; kind < KINDS; kind++)
            found[kind] += stream_pass(&stream, sizes[kind], round / 1000 % 2 ? 4096 : 8192, &random);
    for (int kind = 0; kind < KINDS; kind++)
        assert(is_near(found[kind], (double)sizes[kind] * ROUNDS, 0.05));
    assert(found[KINDS - 1] == sizes[KINDS - 1] * ROUNDS);
}

static void family(void)
{
    void *blocks[6];
    errno = 0;
    blocks[0] = malloc(1 * MIB);
    blocks[1] = calloc(2, MIB);
    blocks[2] = realloc(malloc(9 * MIB), 4 * MIB);
    blocks[3] = memalign(4096, 8 * MIB);
    blocks[4] = aligned_alloc(64, 16 * MIB);
    assert(!posix_memalign(&blocks[5], 256, 32 * MIB));
    assert(!errno && blocks_table.live_bytes == 63 * MIB && requests >= 6);
    assert((uint64_t)blocks[3] % 4096 == 0 && (uint64_t)blocks[5] % 256 == 0);

    volatile size_t too_much = SIZE_MAX / 2;
    assert(!malloc(too_much) && errno == ENOMEM);
    assert(!calloc(too_much, 4) && !realloc(blocks[0], too_much));
    assert(posix_memalign(&blocks[0], 3, MIB) == EINVAL);
    assert(blocks_table.live_bytes == 63 * MIB);

    assert(!realloc(blocks[0], 0) && blocks_table.live_bytes == 62 * MIB);
    for (int i = 1; i < 6; i++)
        free(blocks[i]);
    free(NULL);
    assert(!blocks_table.live_bytes);
}

static void pretend(uint64_t address, size_t size, uint64_t caller)
{
    if (!sampler_skips(size))
        sampler_allocated((void *)address, size, (void *)caller);
}

static void terabyte(void)
{
    uint64_t total = 0;
    for (uint64_t size = 100; total < 1ul << 40; total += size, size += 1 + size / 20000)
        pretend(4096 + total, size, 1);
    assert(!blocks_table.dropped && is_near(blocks_table.live_bytes, total, 0.01));
}

static void full_table(void)
{
    for (uint64_t i = 1; i <= HEAP_BLOCKS + 5; i++)
        assert(blocks_add(&(struct heap_block){.address = 16 * i, .bytes = 1}) == (i <= HEAP_BLOCKS));
    assert(blocks_table.dropped == 5);
    for (uint64_t i = 1; i <= HEAP_BLOCKS; i += 2)
        blocks_remove(blocks_find(16 * i));
    for (uint64_t i = 1; i <= HEAP_BLOCKS + 5; i++)
        assert(blocks_may_have(16 * i) == (i % 2 == 0 && i <= HEAP_BLOCKS));
    assert(blocks_add(&(struct heap_block){.address = 16, .bytes = 1}));
    assert(blocks_table.live_bytes == HEAP_BLOCKS / 2 + 1);
}

/* One site frees all that it gets, which is a thousand times what the other one leaks. */
static void leak_beside_churn(void)
{
    pressure = 12;
    for (uint64_t i = 1; i <= 20000; i++) {
        for (int j = 0; j < 100; j++) {
            pretend(8, 10000, 1);
            sampler_freed((void *)8, 0);
        }
        pretend(1024 * i, 1000, 2);
    }
    assert(requests < 1000 && is_near(blocks_table.live_bytes, 20000 * 1000, 0.2));
    unsigned with_stacks = 0;
    for (uint64_t i = 0; i < blocks_table.used; i++)
        with_stacks += blocks_table.blocks[i].bytes && blocks_table.blocks[i].stack_bytes;
    assert(with_stacks > 50);
}

/* Each block is freed by whichever thread next takes its place. */
static void *exchanged[64];

static void *exchange(void *seed)
{
    uint64_t random = (uint64_t)seed;
    for (int i = 0; i < 5000; i++) {
        void *block = realloc(malloc(random_next(&random) % 50000), 1 + random_next(&random) % 50000);
        free(__atomic_exchange_n(&exchanged[random_next(&random) % 64], block, __ATOMIC_ACQ_REL));
    }
    return NULL;
}

static void threads(void)
{
    pthread_t workers[4];
    free(malloc(1));
    for (uint64_t i = 0; i < 4; i++)
        pthread_create(&workers[i], NULL, exchange, (void *)i);
    for (int i = 0; i < 4; i++)
        pthread_join(workers[i], NULL);
    assert(blocks_table.live_bytes && requests);
    for (int i = 0; i < 64; i++)
        free(exchanged[i]);
    assert(!blocks_table.live_bytes);
}

static void *freed_in_handler;
static bool stops;

static void free_in_handler(void)
{
    free(freed_in_handler);
    free(malloc(MIB));
}

/* This runs ahead of the helper's constructor, so its handler runs while the lock is held. */
__attribute__((constructor(101))) static void register_handler(void)
{
    pthread_atfork(free_in_handler, NULL, NULL);
}

static void *hold_lock_often(void *unused)
{
    while (!__atomic_load_n(&stops, __ATOMIC_RELAXED)) {
        pretend(8, MIB, 1);
        sampler_freed((void *)8, 0);
    }
    return unused;
}

static void forks(void)
{
    void *inherited = malloc(4 * MIB);
    pthread_t other;
    pthread_create(&other, NULL, hold_lock_often, NULL);
    for (int i = 0, status; i < 10; i++) {
        freed_in_handler = malloc(2 * MIB);
        uint64_t before = __atomic_load_n(&introductions, __ATOMIC_RELAXED);
        if (!fork()) {
            sampler_freed((void *)8, 0);
            assert(introductions == before + 1 && blocks_table.live_bytes == 4 * MIB);
            sampler_freed(inherited, 0);
            _exit(blocks_table.live_bytes != 0);
        }
        assert(wait(&status) > 0 && !status);
    }
    __atomic_store_n(&stops, true, __ATOMIC_RELAXED);
    pthread_join(other, NULL);
    free(inherited);
}

int main(int argc, char **argv)
{
#define CHECK(name)                                                                                \
    if (argc == 2 && !strcmp(argv[1], #name))                                                      \
    return name(), 0
    CHECK(weights);
    CHECK(family);
    CHECK(terabyte);
    CHECK(full_table);
    CHECK(leak_beside_churn);
    CHECK(threads);
    CHECK(forks);
    return 2;
}
