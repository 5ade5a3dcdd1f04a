/* Maps memory in known ways. The first argument chooses which. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define MIB (1L << 20)
#define RACERS 6
#define PLANTED __attribute__((noinline))

static char table[6 * MIB];
static pthread_barrier_t all_started;
static void *volatile kept;

static inline __attribute__((always_inline)) char *map(size_t bytes, int protection, int flags)
{
    char *memory = mmap(NULL, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
    return memory == MAP_FAILED ? NULL : memory;
}

PLANTED static char *half_used(size_t bytes)
{
    char *memory = map(bytes, PROT_READ | PROT_WRITE, MAP_NORESERVE);
    if (!memory)
        exit(3);
    /* A smaller mapping makes the peak before any of this one is used. */
    munmap(map(2 * MIB, PROT_READ, 0), 2 * MIB);
    for (size_t at = 0; at < bytes / 2; at += 4096)
        strcpy(memory + at + 1000, "planted contents");
    return memory;
}

PLANTED static char *reserves(void) { return map(16 * MIB, PROT_NONE, MAP_NORESERVE); }

PLANTED static void commits(char *reserved)
{
    kept = mmap(reserved + MIB, 4 * MIB, PROT_READ | PROT_WRITE,
                MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
}

PLANTED static void settles_for_less(void)
{
    for (volatile size_t bytes = 64L << 30; !(kept = map(bytes, PROT_READ, 0));)
        bytes /= 64;
}

PLANTED static void churns(long rounds)
{
    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    for (long round = 0; round < rounds; round++)
        munmap(map(16 << 10, PROT_READ | PROT_WRITE, 0), 16 << 10);
    clock_gettime(CLOCK_MONOTONIC, &end);
    printf("%.3f s\n", end.tv_sec - start.tv_sec + (end.tv_nsec - start.tv_nsec) / 1e9);
}

PLANTED static void leaks(long rounds)
{
    for (long round = 0; round < rounds; round++)
        kept = map(16 << 10, PROT_READ | PROT_WRITE, 0);
}

static void *allocates(void *unused)
{
    kept = malloc(100);
    pthread_barrier_wait(&all_started);
    return unused;
}

PLANTED static void spawns(void)
{
    pthread_t thread;
    pthread_barrier_init(&all_started, NULL, 2);
    pthread_create(&thread, NULL, allocates, NULL);
    pthread_barrier_wait(&all_started);
    pthread_join(thread, NULL);
}

static void *allocates_with_others(void *unused)
{
    pthread_barrier_wait(&all_started);
    kept = malloc(100);
    /* This marks a level while other threads are still making their arenas. */
    munmap(map(4 * MIB, PROT_READ, 0), 4 * MIB);
    pthread_barrier_wait(&all_started);
    return unused;
}

PLANTED static void races_for_arenas(void)
{
    pthread_t threads[RACERS];
    pthread_barrier_init(&all_started, NULL, RACERS);
    for (int i = 0; i < RACERS; i++)
        pthread_create(&threads[i], NULL, allocates_with_others, NULL);
    for (int i = 0; i < RACERS; i++)
        pthread_join(threads[i], NULL);
}

PLANTED static void *goes_deep(void *bytes)
{
    char frame[(size_t)bytes];
    memset(frame, 1, sizeof(frame));
    __asm__ volatile("" : : "r"(frame) : "memory");
    return NULL;
}

static void runs_thread(size_t stack_bytes, size_t used_bytes)
{
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, stack_bytes);
    if (pthread_create(&thread, &attributes, goes_deep, (void *)used_bytes))
        exit(3);
    pthread_join(thread, NULL);
}

int main(int argc, char **argv)
{
    const char *what = argc > 1 ? argv[1] : "";
    long number = argc > 2 ? atol(argv[2]) : 0;
    kept = table;
    if (!strcmp(what, "owners")) {
        spawns();
        commits(reserves());
        munmap(half_used(32 * MIB), 32 * MIB);
    } else if (!strcmp(what, "races")) {
        races_for_arenas();
        half_used(32 * MIB);
    } else if (!strcmp(what, "ended")) {
        /* glibc unmaps a stack of over 40 MiB, and keeps the other. */
        runs_thread(48 * MIB, 3 * MIB);
        runs_thread(2 * MIB, 300 << 10);
        half_used(64 * MIB);
    } else if (!strcmp(what, "refused")) {
        half_used(32 * MIB);
        half_used(100 * MIB);
    } else if (!strcmp(what, "recovers")) {
        settles_for_less();
        spawns();
        return 1;
    } else if (!strcmp(what, "forks")) {
        half_used(8 * MIB);
        if (!fork())
            _exit(!reserves());
        wait(NULL);
        execl(argv[0], argv[0], "leaks", "2500", NULL);
    } else if (!strcmp(what, "churns")) {
        churns(number);
    } else if (!strcmp(what, "leaks")) {
        leaks(number);
    } else if (!strcmp(what, "hangs")) {
        half_used(32 * MIB);
        pause();
    }
    return 0;
}
