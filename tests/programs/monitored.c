/* A program for the tests of monitoring. It acts on each byte of input, and then prints a line. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum { EVENTS = 1000 };

static pthread_barrier_t meeting;

static void answer(void)
{
    if (write(STDOUT_FILENO, "\n", 1) != 1)
        _exit(1);
}

static void make_ocalls(void)
{
    for (int i = 0; i < EVENTS; i++)
        sched_yield();
}

static void make_traps(void)
{
    long id;
    for (int i = 0; i < EVENTS; i++)
        __asm__ volatile("syscall" : "=a"(id) : "a"(SYS_gettid) : "rcx", "r11", "memory");
}

static void *work_and_stay(void *unused)
{
    make_ocalls();
    pthread_barrier_wait(&meeting);
    pthread_barrier_wait(&meeting);
    return unused;
}

static void *work_and_end(void *unused)
{
    for (int i = 0; i < 20; i++)
        make_ocalls();
    return unused;
}

int main(void)
{
    pthread_t thread;
    pthread_barrier_init(&meeting, NULL, 2);
    answer();
    for (char step; read(STDIN_FILENO, &step, 1) == 1; answer()) {
        switch (step) {
        case 'o':
            make_ocalls();
            break;
        case 'c':
            make_traps();
            break;
        case 't': /* A thread works, and stays until the step 'j'. */
            pthread_create(&thread, NULL, work_and_stay, NULL);
            pthread_barrier_wait(&meeting);
            break;
        case 'j':
            pthread_barrier_wait(&meeting);
            pthread_join(thread, NULL);
            break;
        case 's': /* A thread works, and ends at once. */
            pthread_create(&thread, NULL, work_and_end, NULL);
            pthread_join(thread, NULL);
            break;
        case 'f': /* A child takes the steps, until the step 'q'. */
            if (fork())
                wait(NULL);
            break;
        case 'q':
            _exit(0);
        }
    }
}
