/* Two workers that each log every item, and wait a little between batches: threads that overlap,
 * and time that is blocked in OCALLs without being overhead.
 * usage: thread_pool [ITEMS] [fixed]    "fixed" logs once a batch. */
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define WORKERS 2
#define BATCHES 4

static long items, stride;

__attribute__((noinline)) static void log_item(int fd, long item)
{
    if (write(fd, &item, sizeof(item)) != sizeof(item))
        exit(1);
}

static void *worker(void *log_name)
{
    int fd = open(log_name, O_WRONLY | O_CREAT | O_TRUNC, 0644);
    if (fd < 0)
        exit(1);
    for (int batch = 0; batch < BATCHES; batch++) {
        for (long item = 0; item < items / BATCHES; item += stride)
            log_item(fd, item);
        usleep(100000);
    }
    return NULL;
}

int main(int argc, char **argv)
{
    static char logs[WORKERS][16] = {"worker1.log", "worker2.log"};
    pthread_t workers[WORKERS];
    items = argc > 1 ? atol(argv[1]) : 100000;
    stride = argc > 2 ? items : 1;
    for (int i = 0; i < WORKERS; i++)
        if (pthread_create(&workers[i], NULL, worker, logs[i]))
            return 1;
    for (int i = 0; i < WORKERS; i++)
        pthread_join(workers[i], NULL);
    printf("%d workers, %ld items each\n", WORKERS, items);
    return 0;
}
