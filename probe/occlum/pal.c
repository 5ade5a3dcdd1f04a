/* Stands in for the function that starts Occlum, and then for each of its OCALLs. */
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "occlum.h"

#define ENCLAVE_FILE "build/lib/libocclum-libos.signed.so"
/* The PAL for hardware is libocclum-pal.so. The others have their mode in the name, as in _sim. */
#define PAL_WITHOUT_SGX "/libocclum-pal_"

/* This is how `struct occlum_pal_attr` begins, in occlum_pal_api.h. */
struct pal_attributes {
    const char *instance_dir;
};

/* A process has one PAL, and that has one enclave. */
static struct enclave_record *enclave;
static bridge *bridges[MOST_CALLS];
static uint32_t call_ids[MOST_CALLS];
/* The enclave has been under construction since this time. It is 0 once that is over. */
static uint64_t creating_since_ns;

/* The first ECALL cannot be seen, but it begins by reading Occlum's settings through an OCALL. */
static void notice_first_ocall(void)
{
    uint64_t start_ns = LOAD(creating_since_ns);
    if (!start_ns || !SWAP_IF(creating_since_ns, start_ns, 0))
        return;
    SWAP_IF(enclave->first_ns, 0, now_ns());
    ADD(enclave->creating_ns, now_ns() - start_ns);
    ADD(enclave->created, 1);
}

__attribute__((used)) static int serve_entry(void *arguments, uint32_t index)
{
    notice_first_ocall();
    struct call_slot *slot = threads_own_slot();
    if (!slot || call_ids[index] == NO_CALL)
        return bridges[index](arguments);
    struct visit visit = timing_begin(slot, call_ids[index], PLACE_IN_OCALL);
    /* A thread of Occlum's is in one ECALL for all of its life. */
    visit.outer_place = PLACE_INSIDE;
    int status = bridges[index](arguments);
    timing_end(slot, call_ids[index], &visit);
    return status;
}

DEFINE_STAND_INS(serve_entry);

/* Leaves the PAL as it is if any step fails. */
static void count_ocalls(const void *pal_function, const char *instance_dir)
{
    char named[PATH_MAX], path[PATH_MAX], pal_path[PATH_MAX];
    struct loaded_file pal;
    snprintf(named, sizeof(named), "%s/" ENCLAVE_FILE, instance_dir);
    if (!realpath(named, path) || !loaded_file_of(pal_function, &pal) ||
        !realpath(pal.name, pal_path) || !join())
        return;
    struct table *table = table_in_file_of(pal_function);
    if (!table) {
        STORE(shared->trouble, PROBE_UNKNOWN_LAYOUT);
        return;
    }
    if (!(enclave = registry_enclave(path)))
        return;
    snprintf(enclave->host, RECORD_PATH_BYTES, "%.*s", RECORD_PATH_BYTES - 1, pal_path);
    enclave->is_simulated = strstr(strrchr(pal_path, '/'), PAL_WITHOUT_SGX) != NULL;
    enclave->is_debug = !getenv("OCCLUM_RELEASE_ENCLAVE"); /* `occlum run` sets it to 1. */

    bridge *replacements[MOST_CALLS];
    for (size_t i = 0; i < table->count; i++) {
        bridges[i] = table->entries[i];
        call_ids[i] = registry_call((struct call_record){.enclave = enclave - shared->enclaves,
                                                         .kind = KIND_OCALL,
                                                         .index = i,
                                                         .bridge = (uint64_t)bridges[i] - pal.bias});
        replacements[i] = numbered_stand_in(i);
    }
    STORE(creating_since_ns, now_ns());
    if (!table_overwrite(table, replacements))
        STORE(shared->trouble, PROBE_UNKNOWN_LAYOUT);
}

EXPORTED int occlum_pal_init(const struct pal_attributes *attributes)
{
    static bool has_been_called;
    __typeof__(occlum_pal_init) *next = loaded_next_function("occlum_pal_init");
    if (!next) {
        errno = ENOSYS;
        return -1;
    }
    int saved_errno = errno;
    if (attributes && attributes->instance_dir && SWAP_IF(has_been_called, false, true))
        count_ocalls(next, attributes->instance_dir);
    errno = saved_errno;
    return next(attributes);
}
