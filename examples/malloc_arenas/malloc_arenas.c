/* Threads that allocate small records. glibc wants 64 MiB of address space for each thread's
 * arena; where the enclave has no room, it tries again on every malloc.
 * usage: malloc_arenas [RECORDS]    The cure is in the manifest: MALLOC_ARENA_MAX. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define THREADS 6

static pthread_barrier_t all_started;
static long records;

__attribute__((noinline)) static size_t build_record(long number)
{
    char *record = malloc(2048);
    if (!record)
        exit(1);
    snprintf(record, 2048, "record %ld", number);
    size_t length = strlen(record);
    free(record);
    return length;
}

static void *worker(void *total)
{
    *(size_t *)total = build_record(0);
    pthread_barrier_wait(&all_started);
    for (long number = 1; number < records; number++)
        *(size_t *)total += build_record(number);
    /* A thread that ends frees its arena for the others. */
    pthread_barrier_wait(&all_started);
    return NULL;
}

int main(int argc, char **argv)
{
    pthread_t threads[THREADS];
    static size_t totals[THREADS][8];
    size_t total = 0;
    records = argc > 1 ? atol(argv[1]) : 40;
    pthread_barrier_init(&all_started, NULL, THREADS);
    for (int i = 0; i < THREADS; i++)
        if (pthread_create(&threads[i], NULL, worker, totals[i]))
            return 1;
    for (int i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
        total += totals[i][0];
    }
    printf("%zu characters\n", total);
    return 0;
}
