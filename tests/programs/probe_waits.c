/* A thread of the probe asks for a stack, and nobody reads it. usage: probe_waits CASE
 *
 * It prints whether the request was withdrawn, and whether further requests are switched off. */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/time.h>
#include <unistd.h>

#include "gramine/probe.h"

struct probe_setup setup;
struct probe_shared *shared;
struct probe_process *process;

static void on_alarm(int signal) { (void)signal; }

static void start_interval_timer(void)
{
    const struct itimerval every_millisecond = {{0, 1000}, {0, 1000}};
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm}, NULL);
    setitimer(ITIMER_REAL, &every_millisecond, NULL);
}

/* As a stray writer might, it keeps the request looking as if it were being worked on. */
static void *keep_changing(void *place)
{
    uint32_t *state = place;
    for (uint32_t value = PROBE_TAKEN;; value++) {
        uint32_t seen = LOAD(*state);
        if (seen)
            SWAP_IF(*state, seen, value);
        syscall(SYS_futex, state, 1 /* FUTEX_WAKE */, 1);
        usleep(1000);
    }
    return NULL;
}

int main(int argc, char **argv)
{
    static struct thread thread;
    pthread_t writer;
    if (argc != 2 || !(shared = map_private(sizeof(*shared))))
        return 2;
    process = &shared->processes[0];
    thread.slot = &shared->slots[0];
    if (!strcmp(argv[1], "signals"))
        start_interval_timer();
    if (!strcmp(argv[1], "changes"))
        pthread_create(&writer, NULL, keep_changing, &thread.slot->base.request.state);
    ask_for_stack(&thread, PROBE_TICK, 1, 0, 0);
    printf("%d %d\n", LOAD(thread.slot->base.request.state) == PROBE_IDLE,
           shared->doorbell.unanswered);
    return 0;
}
