/* Makes OCALLs at a steady rate, for the benchmark of monitoring.
 *
 * usage: paced SECONDS THREAD_MS CHILDREN MANNER
 * Each process works for SECONDS, in one thread after another that each live for THREAD_MS. It
 * prints a line when it begins. The first one forks CHILDREN times before that.
 *
 * In the manner `sleeping`, a thread sleeps between its OCALLs, and in `computing` it never does.
 * In `late` it computes too, and saves all its OCALLs for its end.
 */
#include <pthread.h>
#include <sched.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { STEP_MS = 2, OCALLS_PER_STEP = 20 };

static struct timespec due;
static int thread_ms;
static bool sleeps, is_late;

static void compute_until_due(void)
{
    struct timespec now;
    do {
        for (volatile int i = 0; i < 50000; i++)
            ;
        clock_gettime(CLOCK_MONOTONIC, &now);
    } while (now.tv_sec == due.tv_sec ? now.tv_nsec < due.tv_nsec : now.tv_sec < due.tv_sec);
}

static void make_ocalls(int steps)
{
    for (int i = 0; i < steps * OCALLS_PER_STEP; i++)
        sched_yield();
}

static void *work(void *unused)
{
    for (int ms = 0; ms < thread_ms; ms += STEP_MS) {
        due.tv_nsec += STEP_MS * 1000000;
        due.tv_sec += due.tv_nsec / 1000000000;
        due.tv_nsec %= 1000000000;
        if (sleeps)
            clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &due, NULL);
        else
            compute_until_due();
        if (!is_late)
            make_ocalls(1);
    }
    if (is_late)
        make_ocalls(thread_ms / STEP_MS);
    return unused;
}

int main(int argc, char **argv)
{
    if (argc != 5)
        return 2;
    thread_ms = atoi(argv[2]);
    sleeps = strcmp(argv[4], "sleeping") == 0;
    is_late = strcmp(argv[4], "late") == 0;
    for (int i = 0; i < atoi(argv[3]); i++)
        if (fork() == 0)
            break;
    if (write(STDOUT_FILENO, "\n", 1) != 1)
        return 1;
    clock_gettime(CLOCK_MONOTONIC, &due);
    for (int ms = 0; ms < 1000 * atoi(argv[1]); ms += thread_ms) {
        pthread_t thread;
        if (pthread_create(&thread, NULL, work, NULL) != 0)
            return 1;
        pthread_join(thread, NULL);
    }
    while (wait(NULL) > 0)
        ;
}
