/* Threads that each allocate the same number of small records, all at the same time.
 * usage: allocating_threads THREADS RECORDS */
#include <pthread.h>
#include <stdlib.h>

static pthread_barrier_t everyone;
static long records;

__attribute__((noinline)) static void allocate_record(void)
{
    void *volatile record = malloc(2048);
    if (!record)
        exit(1);
    free(record);
}

static void *worker(void *unused)
{
    allocate_record();
    pthread_barrier_wait(&everyone);
    for (long number = 1; number < records; number++)
        allocate_record();
    /* A thread that ends frees its arena for the others. */
    pthread_barrier_wait(&everyone);
    return unused;
}

int main(int argc, char **argv)
{
    if (argc != 3)
        return 2;
    int count = atoi(argv[1]);
    pthread_t threads[count];
    records = atol(argv[2]);
    pthread_barrier_init(&everyone, NULL, count);
    for (int i = 0; i < count; i++)
        if (pthread_create(&threads[i], NULL, worker, NULL))
            return 1;
    for (int i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
    return 0;
}
