/* Stands in for the functions that create and destroy an enclave. */
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "sdk.h"

/* These come from sgx_urts.h and sgx_uswitchless.h, which are not needed to build this. */
enum { FEATURES = 32, SWITCHLESS = 1, WORKER_EVENTS = 4, MOST_SWITCHLESS = 4 };
typedef void worker_callback(int type, int event, const uint64_t *statistics);
struct switchless_config {
    uint64_t numbers[5];
    worker_callback *callbacks[WORKER_EVENTS];
};

/* A callback is not told its enclave, so each that is switchless has a function of its own. */
static struct switchless {
    struct enclave_record *enclave;
    struct switchless_config users, ours;
    uint64_t id;
    uint64_t reported[2][2]; /* The runtime's totals were these at the last callback. */
} switchless[MOST_SWITCHLESS];

static void on_worker(struct switchless *workers, int type, int event, const uint64_t *statistics)
{
    for (size_t i = 0; i < 2; i++) {
        uint64_t before = LOAD(workers->reported[type & 1][i]), now = statistics[i];
        if (now > before && SWAP_IF(workers->reported[type & 1][i], before, now))
            ADD(workers->enclave->switchless[type & 1][i], now - before);
    }
    if (event < WORKER_EVENTS && workers->users.callbacks[event])
        workers->users.callbacks[event](type, event, statistics);
}

#define CALLBACK(n)                                                                                \
    static void on_worker_##n(int type, int event, const uint64_t *statistics)                     \
    {                                                                                              \
        on_worker(&switchless[n], type, event, statistics);                                        \
    }
CALLBACK(0)
CALLBACK(1)
CALLBACK(2)
CALLBACK(3)

/* Makes a copy of the user's configuration whose callbacks count. Returns NULL if there is no room.
 */
static struct switchless *listen_to_workers(struct enclave_record *enclave, const void *config)
{
    static worker_callback *const callbacks[] = {on_worker_0, on_worker_1, on_worker_2,
                                                 on_worker_3};
    for (size_t i = 0; i < MOST_SWITCHLESS; i++) {
        if (!SWAP_IF(switchless[i].enclave, NULL, enclave))
            continue;
        const struct switchless_config *users = config;
        switchless[i] = (struct switchless){.enclave = enclave, .users = *users, .ours = *users};
        for (size_t event = 0; event < WORKER_EVENTS; event++)
            switchless[i].ours.callbacks[event] = callbacks[i];
        return &switchless[i];
    }
    return NULL;
}

struct creation {
    struct enclave_record *enclave;
    struct switchless *workers;
    const void *features[FEATURES];
    uint64_t start_ns;
    bool is_watched;
};

/* Notes that an enclave is about to be created, and returns the features to pass to the runtime. */
static const void **begin(struct creation *creation, const void *function, const char *file,
                          uint32_t wanted, const void **features)
{
    char path[PATH_MAX];
    struct loaded_file runtime;
    if (!file || !join() || !loaded_file_of(function, &runtime))
        return features;
    if ((creation->enclave = registry_enclave(realpath(file, path) ?: file))) {
        snprintf(creation->enclave->runtime, RECORD_PATH_BYTES, "%s", runtime.name);
        /* Simulation mode has a runtime of its own. */
        creation->enclave->is_simulated = strstr(basename(runtime.name), "_sim") != NULL;
        creation->is_watched = !creation->enclave->is_simulated && entries_watch(function);
    }
    creation->start_ns = threads_unheld_ns();
    if (!creation->enclave || !(wanted >> SWITCHLESS & 1) || !features || !features[SWITCHLESS] ||
        !(creation->workers = listen_to_workers(creation->enclave, features[SWITCHLESS])))
        return features;
    memcpy(creation->features, features, sizeof(creation->features));
    creation->features[SWITCHLESS] = &creation->workers->ours;
    return creation->features;
}

/* Notes how the creation ended, and returns its status. */
static int end(struct creation *creation, int status, int debug, const uint64_t *id)
{
    struct enclave_record *enclave = creation->enclave;
    if (creation->workers && status)
        STORE(creation->workers->enclave, NULL);
    if (!status)
        crossing_created(*id, enclave);
    if (!enclave || status)
        return status;
    if (creation->workers)
        creation->workers->id = *id;
    growth_created(*id, enclave, creation->is_watched);
    enclave->is_debug = debug != 0;
    SWAP_IF(enclave->first_ns, 0, now_ns());
    ADD(enclave->created, 1);
    ADD(enclave->creating_ns, threads_unheld_ns() - creation->start_ns);
    return status;
}

/* Declares `next` as the runtime's own function, and fails the call if there is none. */
#define NEXT(name)                                                                                 \
    __typeof__(name) *next = (__typeof__(name) *)loaded_next_function(#name);                      \
    if (!next)                                                                                     \
    return ERROR_UNEXPECTED

EXPORTED int sgx_create_enclave(const char *file, int debug, void *token, int *updated,
                                uint64_t *id, void *attributes)
{
    NEXT(sgx_create_enclave);
    struct creation creation = {0};
    begin(&creation, next, file, 0, NULL);
    return end(&creation, next(file, debug, token, updated, id, attributes), debug, id);
}

EXPORTED int sgx_create_enclave_ex(const char *file, int debug, void *token, int *updated,
                                   uint64_t *id, void *attributes, uint32_t wanted,
                                   const void **features)
{
    NEXT(sgx_create_enclave_ex);
    struct creation creation = {0};
    features = begin(&creation, next, file, wanted, features);
    int status = next(file, debug, token, updated, id, attributes, wanted, features);
    return end(&creation, status, debug, id);
}

EXPORTED int sgx_create_enclave_from_buffer_ex(void *bytes, size_t size, int debug, uint64_t *id,
                                               void *attributes, uint32_t wanted,
                                               const void **features)
{
    NEXT(sgx_create_enclave_from_buffer_ex);
    struct creation creation = {0};
    features = begin(&creation, next, "[an enclave from memory]", wanted, features);
    return end(&creation, next(bytes, size, debug, id, attributes, wanted, features), debug, id);
}

EXPORTED int sgx_destroy_enclave(uint64_t id)
{
    NEXT(sgx_destroy_enclave);
    threads_ask_for_peaks();
    growth_destroying(id);
    int status = next(id);
    crossing_destroyed(id);
    for (size_t i = 0; i < MOST_SWITCHLESS; i++)
        if (switchless[i].id == id && SWAP_IF(switchless[i].id, id, 0))
            STORE(switchless[i].enclave, NULL);
    return status;
}
