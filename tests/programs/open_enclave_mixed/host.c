/* usage: host ENCLAVE MODE [COUNT]. It prints what it counted itself, and simulates the enclave
 * unless ON_HARDWARE is set. */
#define _GNU_SOURCE
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "mixed_u.h"

enum { TCS_COUNT = 3 };

static oe_enclave_t *enclave;
static int count;
static pthread_t main_thread;
static sem_t arrived, may_leave;
static atomic_int notes, by_workers;

void note(int value) { notes += value >= 0; }
void rare_note(void) {}
void take_block(const char *block, size_t size) { notes += !block[size - 1]; }
void pause_briefly(void) { usleep(200); }
void quick_out(void) { by_workers += !pthread_equal(pthread_self(), main_thread); }

void linger(void)
{
    sem_post(&arrived);
    sem_wait(&may_leave);
}

static void check(oe_result_t result)
{
    if (result != OE_OK) {
        fprintf(stderr, "%s\n", oe_result_str(result));
        exit(1);
    }
}

static oe_enclave_t *create(const char *path, uint32_t flags, bool has_workers)
{
    oe_enclave_setting_context_switchless_t workers = {1, 1};
    oe_enclave_setting_t setting = {.setting_type = OE_ENCLAVE_SETTING_CONTEXT_SWITCHLESS,
                                    .u.context_switchless_setting = &workers};
    oe_enclave_t *created;
    flags |= getenv("ON_HARDWARE") ? 0 : OE_ENCLAVE_FLAG_SIMULATE;
    check(oe_create_mixed_enclave(path, OE_ENCLAVE_TYPE_SGX, flags, has_workers ? &setting : NULL,
                                  has_workers, &created));
    return created;
}

static void feed(void)
{
    int sum = 0;
    for (int i = 0; i < count; i++)
        check(add(enclave, &sum, sum));
    printf("sum %d\n", sum);
}

static void *occupy(void *unused)
{
    check(wait_outside(enclave));
    return unused;
}

static void *contend(void *unused)
{
    check(hold_the_lock(enclave, count));
    return unused;
}

static void run_threads(void *(*function)(void *), void (*meanwhile)(void))
{
    pthread_t threads[TCS_COUNT];
    for (int i = 0; i < TCS_COUNT; i++)
        pthread_create(&threads[i], NULL, function, NULL);
    if (meanwhile)
        meanwhile();
    for (int i = 0; i < TCS_COUNT; i++)
        pthread_join(threads[i], NULL);
}

static void be_refused(void)
{
    int sum;
    for (int i = 0; i < TCS_COUNT; i++)
        sem_wait(&arrived);
    for (int i = 0; i < count; i++)
        if (add(enclave, &sum, 0) != OE_OUT_OF_THREADS)
            exit(1);
    for (int i = 0; i < TCS_COUNT; i++)
        sem_post(&may_leave);
}

static void overfill_the_heap(void)
{
    static char block[20 << 20];
    for (int i = 0; i < count; i++)
        if (copy_in(enclave, block, sizeof(block)) != OE_OUT_OF_MEMORY)
            exit(1);
}

static void call_switchless(void)
{
    int sum = 0;
    for (int i = 0; i < count; i++)
        check(quick_in(enclave, &sum, sum));
    check(call_quickly(enclave, count));
    printf("by workers %d\n", by_workers);
}

static void create_again(const char *path)
{
    oe_enclave_t *none;
    if (oe_create_mixed_enclave("absent", OE_ENCLAVE_TYPE_SGX, OE_ENCLAVE_FLAG_SIMULATE, NULL, 0,
                                &none) == OE_OK)
        exit(1);
    for (int i = 0; i < 2; i++) {
        check(oe_terminate_enclave(enclave));
        enclave = create(path, OE_ENCLAVE_FLAG_DEBUG, false);
        feed();
    }
}

int main(int argc, char **argv)
{
    const char *mode = argv[2];
    count = argc > 3 ? atoi(argv[3]) : 0;
    main_thread = pthread_self();
    sem_init(&arrived, 0, 0);
    sem_init(&may_leave, 0, 0);
    uint32_t flags = strcmp(mode, "production") ? OE_ENCLAVE_FLAG_DEBUG_AUTO : 0;
    enclave = create(argv[1], flags, !strcmp(mode, "switchless"));
    if (!strcmp(mode, "runtime")) {
        check(use_the_runtime(enclave, count));
    } else if (!strcmp(mode, "compute")) {
        check(compute(enclave, count));
    } else if (!strcmp(mode, "cpuid")) {
        check(ask_the_cpu(enclave, count));
    } else if (!strcmp(mode, "memory")) {
        check(use_memory(enclave));
    } else if (!strcmp(mode, "refused")) {
        run_threads(occupy, be_refused);
    } else if (!strcmp(mode, "overfill")) {
        overfill_the_heap();
    } else if (!strcmp(mode, "lock")) {
        run_threads(contend, NULL);
    } else if (!strcmp(mode, "switchless") || !strcmp(mode, "no_workers")) {
        call_switchless();
    } else if (!strcmp(mode, "again")) {
        create_again(argv[1]);
    } else {
        feed();
        check(report(enclave, 2 * count));
    }
    printf("notes %d\n", notes);
    check(oe_terminate_enclave(enclave));
    return 0;
}
