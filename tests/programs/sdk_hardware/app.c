/* Makes an enclave do what only hardware mode has. It prints a number, which is 0 unless noted.
 * usage: app calls ECALLS OCALLS
 *        app cpuid|rdtsc TIMES          how often the enclave's handler answered
 *        app unhandled                  the ECALL's status
 *        app divide                     the handler's answer
 *        app heap KIB ROUNDS | threads COUNT STACK_KIB | signals COUNT
 *        app enclaves COUNT KIB ROUNDS  at once, and then as many again
 */
#include <pthread.h>
#include <sgx_urts.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

#include "hardware_u.h"

#define MOST 8

static sgx_enclave_id_t enclave;
static long numbers[3];
static __thread long signals_seen;
static int is_done;

void nothing_outside(void) {}
void doze(void) { usleep(1000); }

static void check(sgx_status_t status)
{
    if (status == SGX_SUCCESS)
        return;
    fprintf(stderr, "status %#x\n", status);
    exit(2);
}

static sgx_enclave_id_t create(void)
{
    sgx_enclave_id_t id;
    check(sgx_create_enclave("enclave.signed.so", 1, NULL, NULL, &id, NULL));
    return id;
}

static void *join_meeting(void *unused)
{
    sgx_status_t status;
    while ((status = meet(enclave, numbers[0], numbers[1] << 10)) == SGX_ERROR_OUT_OF_TCS)
        doze();
    check(status);
    return unused;
}

static void meet_in_threads(void)
{
    pthread_t threads[MOST];
    for (int i = 0; i < numbers[0]; i++)
        pthread_create(&threads[i], NULL, join_meeting, NULL);
    for (int i = 0; i < numbers[0]; i++)
        pthread_join(threads[i], NULL);
}

/* It counts in thread-local data, which it finds only with the host's FS base. */
static void count_signal(int number)
{
    (void)number;
    if (++signals_seen >= numbers[0])
        is_done = 1;
}

static void mask_timer_signal(int how)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGPROF);
    pthread_sigmask(how, &set, NULL);
}

static long compute_under_signals(void)
{
    double error;
    signal(SIGPROF, count_signal);
    mask_timer_signal(SIG_UNBLOCK);
    setitimer(ITIMER_PROF, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL);
    check(compute(enclave, &error, &is_done));
    return error != 0 || signals_seen < numbers[0];
}

static void sweep_several_enclaves(void)
{
    sgx_enclave_id_t ids[MOST];
    for (int i = 0; i < numbers[0]; i++)
        ids[i] = create();
    for (int i = 0; i < numbers[0]; i++)
        check(sweep_heap(ids[i], numbers[1] << 10, numbers[2]));
    for (int i = 0; i < numbers[0]; i++)
        check(sgx_destroy_enclave(ids[i]));
}

int main(int argc, char **argv)
{
    const char *mode = argv[1];
    long result = 0;
    for (int i = 2; i < argc; i++)
        numbers[i - 2] = atol(argv[i]);
    mask_timer_signal(SIG_BLOCK); /* The runtime's own threads must not get it. */
    enclave = create();

    if (!strcmp(mode, "calls")) {
        for (long i = 1; i < numbers[0]; i++)
            check(nothing(enclave));
        check(call_out(enclave, numbers[1]));
    } else if (!strcmp(mode, "cpuid") || !strcmp(mode, "rdtsc")) {
        check(trap(enclave, &result, numbers[0], !strcmp(mode, "rdtsc")));
    } else if (!strcmp(mode, "unhandled")) {
        result = trap_unhandled(enclave);
    } else if (!strcmp(mode, "divide")) {
        check(divide_by_zero(enclave, &result));
    } else if (!strcmp(mode, "heap")) {
        check(sweep_heap(enclave, numbers[0] << 10, numbers[1]));
    } else if (!strcmp(mode, "threads")) {
        meet_in_threads();
    } else if (!strcmp(mode, "signals")) {
        result = compute_under_signals();
    } else {
        sweep_several_enclaves();
        sweep_several_enclaves();
    }
    check(sgx_destroy_enclave(enclave));
    printf("%ld\n", result);
    return 0;
}
