/* Holds memory of known sizes in each way that a forecast's table tells apart. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define MIB ((size_t)1 << 20)
#define THREADS 3
#define PLANTED __attribute__((noinline))

static char *volatile kept;
static pthread_barrier_t all_started;

#define MAP(bytes, protection, flags)                                                              \
    (kept = mmap(NULL, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS | (flags), -1, 0))

PLANTED static char *map_table(void) { return MAP(96 * MIB, PROT_READ | PROT_WRITE, 0); }
PLANTED static char *map_scratch(void) { return MAP(16 * MIB, PROT_READ | PROT_WRITE, 0); }
/* This has the size and the flags of one of malloc's arenas. */
PLANTED static char *reserve_pool(void) { return MAP(64 * MIB, PROT_NONE, MAP_NORESERVE); }
PLANTED static void load_rows(void) { kept = memset(kept = malloc(32 * MIB), 1, 32 * MIB); }

PLANTED static void grow_buffer(void)
{
    kept = malloc(40 * MIB);
    kept = realloc(kept, 60 * MIB);
}

PLANTED static void *cache_in_thread(void *unused)
{
    for (int i = 0; i < 256; i++)
        kept = malloc(16 << 10);
    pthread_barrier_wait(&all_started);
    return unused;
}

static void run_threads(void)
{
    pthread_t threads[THREADS];
    pthread_barrier_init(&all_started, NULL, THREADS);
    for (int i = 0; i < THREADS; i++)
        pthread_create(&threads[i], NULL, cache_in_thread, NULL);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
}

PLANTED static void *go_deep(void *unused)
{
    char frame[100 << 10];
    memset(frame, 1, sizeof(frame));
    __asm__ volatile("" : : "r"(frame) : "memory");
    return unused;
}

int main(int argc, char **argv)
{
    const char *mode = argc > 1 ? argv[1] : "";
    if (!strcmp(mode, "threads")) {
        run_threads();
    } else if (!strcmp(mode, "ended")) {
        pthread_t thread;
        pthread_create(&thread, NULL, go_deep, NULL);
        pthread_join(thread, NULL);
        map_scratch();
    } else if (!strcmp(mode, "realloc")) {
        grow_buffer();
    } else if (!strcmp(mode, "fork")) {
        map_table();
        if (!fork()) {
            load_rows();
            return 0;
        }
        wait(NULL);
    } else {
        char *table = map_table(), *pool = reserve_pool();
        mmap(pool, MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
        load_rows();
        munmap(map_scratch(), 16 * MIB);
        memset(table, 1, 24 * MIB); /* The peak is over by now. */
        munmap(table, 96 * MIB);
    }
    return 0;
}
