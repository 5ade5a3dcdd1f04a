/* Loops that store to an address which they have just loaded, and then load again. An enclave runs
 * with speculative store bypass disabled, so each load waits for the address of the store before it.
 * usage: histogram [LOOP] [ROUNDS]
 *   count, join    a histogram, and the build of a hash join. Both suffer.
 *   count8, join8  the same work, with the cure: eight addresses first, then their stores.
 *   checksum       a loop without stores, which does not suffer.
 *   mixed          mostly checksum, and some count: the hottest function is not the one to change. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ROWS (1 << 16)
#define BINS 1024
#define BUCKETS 4096
#define BATCH 8
#define UNROLLED _Pragma("GCC unroll 8")

struct row {
    uint32_t key;
    uint32_t payload;
};

static struct row rows[ROWS];
static uint32_t bins[BINS];
/* The join's table has the latest row of each bucket, and for each row the one before it. */
static uint32_t latest[BUCKETS];
static uint32_t earlier[ROWS];

static uint32_t bucket_of(uint32_t key)
{
    return (key * 2654435761u >> 16) % BUCKETS;
}

__attribute__((noinline)) static void count_keys(void)
{
    for (size_t i = 0; i < ROWS; i++)
        bins[rows[i].key % BINS]++;
}

__attribute__((noinline)) static void count_keys_in_batches(void)
{
    for (size_t i = 0; i < ROWS; i += BATCH) {
        uint32_t bin[BATCH];
        UNROLLED for (size_t j = 0; j < BATCH; j++)
            bin[j] = rows[i + j].key % BINS;
        /* The compiler must not move the loads back down among the stores. */
        __asm__ volatile("" ::: "memory");
        UNROLLED for (size_t j = 0; j < BATCH; j++)
            bins[bin[j]]++;
    }
}

__attribute__((noinline)) static void build_table(void)
{
    for (size_t i = 0; i < ROWS; i++) {
        uint32_t bucket = bucket_of(rows[i].key);
        earlier[i] = latest[bucket];
        latest[bucket] = i;
    }
}

__attribute__((noinline)) static void build_table_in_batches(void)
{
    for (size_t i = 0; i < ROWS; i += BATCH) {
        uint32_t bucket[BATCH];
        UNROLLED for (size_t j = 0; j < BATCH; j++)
            bucket[j] = bucket_of(rows[i + j].key);
        __asm__ volatile("" ::: "memory");
        UNROLLED for (size_t j = 0; j < BATCH; j++) {
            earlier[i + j] = latest[bucket[j]];
            latest[bucket[j]] = i + j;
        }
    }
}

static uint64_t sum;

__attribute__((noinline)) static void checksum(void)
{
    uint64_t hash = sum;
    for (size_t i = 0; i < ROWS; i++)
        hash = hash * 31 + rows[i].key;
    sum = hash;
}

static void mixed(void)
{
    for (int i = 0; i < 8; i++)
        checksum();
    count_keys();
}

static const struct {
    const char *name;
    void (*run)(void);
    long rounds;
} LOOPS[] = {
    {"count", count_keys, 5000},  {"count8", count_keys_in_batches, 5000},
    {"join", build_table, 5000},  {"join8", build_table_in_batches, 5000},
    {"checksum", checksum, 5000}, {"mixed", mixed, 1500},
};

int main(int argc, char **argv)
{
    const char *name = argc > 1 ? argv[1] : "count";
    size_t loop = 0;
    while (strcmp(LOOPS[loop].name, name) != 0) {
        if (++loop == sizeof LOOPS / sizeof *LOOPS) {
            fprintf(stderr, "usage: histogram [count|count8|join|join8|checksum|mixed] [ROUNDS]\n");
            return 2;
        }
    }
    for (size_t i = 0; i < ROWS; i++)
        rows[i] = (struct row){.key = random(), .payload = i};

    long rounds = argc > 2 ? atol(argv[2]) : LOOPS[loop].rounds;
    for (long round = 0; round < rounds; round++)
        LOOPS[loop].run();

    for (size_t i = 0; i < ROWS; i++)
        sum = sum * 31 + bins[i % BINS] + latest[i % BUCKETS] + earlier[i];
    printf("%ld rounds, sum %llx\n", rounds, (unsigned long long)sum);
    return 0;
}
