/* usage: app nested | contend | crowd | private | switchless | production | share N | calls N */
#include <pthread.h>
#include <sgx_urts.h>
#include <sgx_uswitchless.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "mixed_u.h"

static sgx_enclave_id_t first, second;
static sgx_uswitchless_worker_stats_t reported[2];
static int doze_us = 1000, refused, turns;

void come_back(void) { refused += inner(first) == SGX_ERROR_OUT_OF_TCS; }
void doze(void) { usleep(doze_us); }
void quick_out(void) {}
void note(void) {}

static void on_exit_of(sgx_uswitchless_worker_type_t type, sgx_uswitchless_worker_event_t event,
                       const sgx_uswitchless_worker_stats_t *statistics)
{
    (void)event;
    reported[type] = *statistics;
}

static void *nest(void *unused) { return outer(first, 500), unused; }
static void *collide(void *unused) { return contend(first, 100), unused; }
static void *take_turns(void *unused) { return share(first, turns), unused; }

static void *stay(void *unused)
{
    __atomic_fetch_add(&refused, linger(first) == SGX_ERROR_OUT_OF_TCS, __ATOMIC_SEQ_CST);
    return unused;
}

static void in_threads(int count, void *(*work)(void *))
{
    pthread_t threads[8];
    for (int i = 0; i < count; i++)
        pthread_create(&threads[i], NULL, work, NULL);
    while (count--)
        pthread_join(threads[count], NULL);
}

int main(int argc, char **argv)
{
    sgx_uswitchless_config_t config = SGX_USWITCHLESS_CONFIG_INITIALIZER;
    config.callback_func[SGX_USWITCHLESS_WORKER_EVENT_EXIT] = on_exit_of;
    config.retries_before_fallback = config.retries_before_sleep = 2000;
    const void *features[32] = {[SGX_CREATE_ENCLAVE_EX_SWITCHLESS_BIT_IDX] = &config};
    int is_switchless = !strcmp(argv[1], "switchless");
    if (sgx_create_enclave_ex("enclave.signed.so", !!strcmp(argv[1], "production"), NULL, NULL,
                              &first, NULL, is_switchless ? SGX_CREATE_ENCLAVE_EX_SWITCHLESS : 0,
                              is_switchless ? features : NULL))
        return 2;
    if (is_switchless) {
        call_out(first, 1000);
        for (int i = 0; i < 700; i++)
            quick_in(first);
    } else if (!strcmp(argv[1], "contend")) {
        in_threads(3, collide);
    } else if (!strcmp(argv[1], "crowd")) {
        doze_us = 500000;
        in_threads(6, stay);
    } else if (!strcmp(argv[1], "private")) {
        for (int i = 0; i < 3; i++)
            inner(first);
    } else if (!strcmp(argv[1], "share")) {
        turns = atoi(argv[2]);
        in_threads(4, take_turns);
    } else if (argc > 2) {
        for (long i = atol(argv[2]); i--;)
            nothing(first);
    } else {
        in_threads(3, nest);
        hold_memory(first, 5 << 20);
        if (sgx_create_enclave("second.signed.so", 1, NULL, NULL, &second, NULL))
            return 2;
        for (int i = 0; i < 30; i++)
            nothing(i % 3 ? first : second);
    }
    sgx_destroy_enclave(first);
    printf("%d %lu %lu %lu %lu\n", refused, reported[0].processed, reported[0].missed,
           reported[1].processed, reported[1].missed);
    return 0;
}
