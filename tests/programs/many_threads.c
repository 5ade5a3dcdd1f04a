/* 300 threads, each of whose turns computes a little and writes a byte.
 * usage: many_threads TURNS relay|together
 *
 * In a relay one thread runs at a time and wakes the next, so a delay of any thread delays them all.
 * Otherwise all of them run at once. */
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define OWN __attribute__((noinline))
enum { THREADS = 300, STEPS = 50000, STACK_BYTES = 1 << 16 };

static sem_t batons[THREADS];
static long turns;
static bool is_relay;

OWN void compute(void)
{
    unsigned long value = 3;
    for (long step = 0; step < STEPS; step++)
        __asm__ volatile("imul %0, %0" : "+r"(value));
}

OWN void log_always(int fd)
{
    if (pwrite(fd, "a", 1, 0) != 1)
        exit(1);
}

OWN void log_seldom(int fd)
{
    if (pwrite(fd, "s", 1, 0) != 1)
        exit(1);
}

static void *work(void *argument)
{
    long number = (long)argument;
    int fd = open("out", O_WRONLY | O_CREAT, 0600);
    for (long turn = 0; turn < turns; turn++) {
        if (is_relay)
            sem_wait(&batons[number]);
        compute();
        log_always(fd);
        if ((turn + number) % 3 == 0)
            log_seldom(fd);
        if (is_relay)
            sem_post(&batons[(number + 1) % THREADS]);
    }
    return NULL;
}

int main(int argc, char **argv)
{
    if (argc != 3)
        return 2;
    turns = atol(argv[1]);
    is_relay = !strcmp(argv[2], "relay");
    pthread_t threads[THREADS];
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    for (long number = 0; number < THREADS; number++)
        sem_init(&batons[number], 0, number == 0);
    for (long number = 0; number < THREADS; number++)
        if (pthread_create(&threads[number], &attributes, work, (void *)number))
            return 1;
    for (long number = 0; number < THREADS; number++)
        pthread_join(threads[number], NULL);
    return 0;
}
