/* Stands in for each entry of an enclave's table of OCALLs. */
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "sdk.h"

/* No address in user space reaches this bit. */
#define ENCLAVE_SHIFT 57

/* These say what each stand-in does. They are private, so nothing in the shared memory can change
 * which function an OCALL reaches. */
static struct ocall {
    /* This is the entry's address with its enclave's number, or 0 while the stand-in is free. */
    uint64_t key;
    /* This points into the user's table, which the runtime too would read at each call. */
    bridge *const *entry;
    struct call_record call;
    uint32_t id;
    /* This caches the id + 1 of the switchless call, which comes on a thread that is in no ECALL.
     */
    uint32_t by_worker;
} ocalls[MOST_CALLS];

/* Each enclave file has one. The runtime keeps the first table that it gets, so none is freed. */
static struct replacement {
    const struct table *users;
    struct table *ours;
} *replacements[MOST_ENCLAVES];

__attribute__((used)) static int serve_entry(void *arguments, uint32_t number)
{
    struct ocall *ocall = &ocalls[number];
    struct call_slot *slot = threads_own_slot();
    uint32_t id = ocall->id;
    if (slot && slot->place != PLACE_INSIDE) {
        struct call_record switchless = ocall->call;
        switchless.kind = KIND_SWITCHLESS_OCALL;
        id = registry_cached_call(&ocall->by_worker, switchless);
    }
    return crossing_serve(slot ? id : NO_CALL, *ocall->entry, arguments);
}

DEFINE_STAND_INS(serve_entry);

static struct ocall *claim_stand_in(uint64_t key)
{
    for (struct ocall *ocall = ocalls; ocall < ocalls + MOST_CALLS; ocall++)
        if (SWAP_IF(ocall->key, 0, key) || LOAD(ocall->key) == key)
            return ocall;
    STORE(shared->overflowed, true);
    return NULL;
}

/* Returns the user's own function if the OCALL cannot be counted. */
static bridge *stand_in(struct enclave_record *enclave, const struct table *users, size_t index)
{
    bridge *const *entry = &users->entries[index];
    struct loaded_file file;
    if (!*entry || !loaded_file_of(*entry, &file))
        return *entry;
    char path[PATH_MAX];
    if (realpath(*file.name ? file.name : "/proc/self/exe", path))
        snprintf(enclave->host, RECORD_PATH_BYTES, "%.*s", RECORD_PATH_BYTES - 1, path);
    uint64_t number = enclave - shared->enclaves;
    struct call_record call = {number, KIND_OCALL, index, (uint64_t)*entry - file.bias};
    uint32_t id = registry_call(call);
    struct ocall *ocall =
        id == NO_CALL ? NULL : claim_stand_in((uint64_t)entry | number << ENCLAVE_SHIFT);
    if (!ocall)
        return *entry;
    ocall->entry = entry;
    ocall->call = call;
    ocall->id = id;
    return numbered_stand_in(ocall - ocalls);
}

static void replace(struct enclave_record *enclave, const struct table *users)
{
    int saved_errno = errno;
    struct replacement *made = malloc(sizeof(*made));
    struct table *ours = malloc(sizeof(*ours) + users->count * sizeof(*ours->entries));
    if (made && ours) {
        *made = (struct replacement){users, ours};
        ours->count = users->count;
        for (size_t i = 0; i < users->count; i++)
            ours->entries[i] = stand_in(enclave, users, i);
    }
    if (!made || !ours || !SWAP_IF(replacements[enclave - shared->enclaves], NULL, made)) {
        free(made);
        free(ours);
    }
    errno = saved_errno;
}

/* The runtime's own ECALLs come with no table or the same. Any other is passed on as it is. */
const struct table *tables_for(struct enclave_record *enclave, const struct table *users)
{
    size_t number = enclave - shared->enclaves;
    if (users && !LOAD(replacements[number]))
        replace(enclave, users);
    const struct replacement *replacement = LOAD(replacements[number]);
    if (replacement && replacement->users == users && replacement->ours->count == users->count)
        return replacement->ours;
    return users;
}
