/* Keeps two threads computing and making OCALLs, whatever becomes of its profiler.
 *
 * usage: keeps_busy MILLISECONDS [timer]. With 0 it works until its standard input ends. With
 * `timer` it gets a signal every 20 ms. It prints "ready" first, and "finished" last. */
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/time.h>
#include <time.h>

static atomic_bool is_done;

static void on_alarm(int signal) { (void)signal; }

static double now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

static void work_briefly(void)
{
    for (volatile int i = 0; i < 20000; i++)
        continue;
    sched_yield();
}

static void *work_until_done(void *unused)
{
    while (!is_done)
        work_briefly();
    return unused;
}

int main(int argc, char **argv)
{
    const struct itimerval every_20_ms = {{0, 20000}, {0, 20000}};
    double duration_ms = atof(argv[1]);
    pthread_t worker;
    if (argc > 2) {
        sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm, .sa_flags = SA_RESTART}, NULL);
        setitimer(ITIMER_REAL, &every_20_ms, NULL);
    }
    if (pthread_create(&worker, NULL, work_until_done, NULL))
        return 1;
    puts("ready");
    fflush(stdout);
    if (!duration_ms)
        getchar();
    for (double end_ms = now_ms() + duration_ms; now_ms() < end_ms;)
        work_briefly();
    is_done = true;
    pthread_join(worker, NULL);
    puts("finished");
    return 0;
}
