/* Hosts that are sound by themselves, and hard on a probe. It uses the enclave of ../sdk_mixed.
 *
 * usage: host CASE [COUNT]. It prints "finished" and the number of ECALLs that have succeeded. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <sgx_urts.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "mixed_u.h"

static sgx_enclave_id_t enclave;
static int succeeded;
static const char *chosen;

void come_back(void) {}
void doze(void) {}
void quick_out(void) {}
void note(void) {}

static void create(const char *file)
{
    if (sgx_create_enclave(file, 1, NULL, NULL, &enclave, NULL))
        exit(2);
}

static void *call(void *unused)
{
    if (outer(enclave, 1))
        exit(3);
    __atomic_fetch_add(&succeeded, 1, __ATOMIC_RELAXED);
    return unused;
}

static void in_thread(void *(*work)(void *))
{
    pthread_t thread;
    pthread_create(&thread, NULL, work, NULL);
    pthread_join(thread, NULL);
}

/* plugin.c calls this from its constructor, so the dynamic loader's lock is held throughout. */
void in_constructor(void)
{
    if (!strcmp(chosen, "constructor-waits")) {
        in_thread(call);
        return;
    }
    pthread_t thread;
    pthread_create(&thread, NULL, call, NULL);
    pthread_detach(thread);
    usleep(200000);
    call(NULL);
}

static void load_plugin(void)
{
    /* The probe then knows the runtime's functions already, and only the enclave is new to it. */
    if (!strcmp(chosen, "constructor-calls")) {
        call(NULL);
        create("second.signed.so");
    }
    if (!dlopen("./plugin.so", RTLD_NOW))
        exit(4);
    while (!strcmp(chosen, "constructor-calls") && __atomic_load_n(&succeeded, __ATOMIC_RELAXED) < 3)
        usleep(1000);
}

static void call_from_processes(int count)
{
    for (int status; count--; succeeded += !status) {
        if (!fork()) {
            call(NULL);
            _exit(0);
        }
        wait(&status);
    }
}

/* Each child does little but begin new threads, which is when a probe takes new records. */
static void kill_children(int count)
{
    while (count--) {
        pid_t child = fork();
        while (!child)
            in_thread(call);
        usleep(500 + rand() % 1000);
        kill(child, SIGKILL);
        waitpid(child, NULL, 0);
    }
    in_thread(call);
}

/* Goes on from its first line of output, with a new thread and a new enclave, after some input. */
static void pause_for_input(void)
{
    call(NULL);
    puts("ready");
    fflush(stdout);
    getchar();
    in_thread(call);
    sgx_enclave_id_t first = enclave;
    create("second.signed.so");
    call(NULL);
    enclave = first;
    call(NULL);
}

static void on_alarm(int signal) { (void)signal; }

static double now_s(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

static void *call_often(void *unused)
{
    for (int i = 0; i < 20; i++)
        if (outer(enclave, 100))
            exit(3);
    return unused;
}

/* Has an interval timer, threads and children, for so many milliseconds. */
static void keep_busy(int milliseconds)
{
    const struct itimerval often = {{0, 20000}, {0, 20000}};
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm, .sa_flags = SA_RESTART}, NULL);
    setitimer(ITIMER_REAL, &often, NULL);
    puts("ready");
    fflush(stdout);
    for (double end_s = now_s() + milliseconds / 1e3; now_s() < end_s;) {
        pthread_t thread;
        pthread_create(&thread, NULL, call_often, NULL);
        call_often(NULL);
        pthread_join(thread, NULL);
        call_from_processes(1);
    }
}

int main(int argc, char **argv)
{
    int count = argc > 2 ? atoi(argv[2]) : 0;
    chosen = argv[1];
    create("enclave.signed.so");
    if (!strncmp(chosen, "constructor", strlen("constructor")))
        load_plugin();
    else if (!strcmp(chosen, "processes"))
        call_from_processes(count);
    else if (!strcmp(chosen, "unshares") && !unshare(CLONE_NEWPID))
        call_from_processes(1);
    else if (!strcmp(chosen, "killed"))
        kill_children(count);
    else if (!strcmp(chosen, "pause"))
        pause_for_input();
    else if (!strcmp(chosen, "busy"))
        keep_busy(count);
    printf("finished %d\n", succeeded);
    return 0;
}
