/* Hands out the records of the shared memory, and never waits for another thread or process. */
#include <errno.h>
#include <stdio.h>

#include "calls.h"

bool has_foreign_ids;

/* Returns the FNV-1a hash of the bytes, but never 0, which marks a free record. */
static uint64_t key_of(const void *bytes, size_t size)
{
    uint64_t hash = UINT64_C(0xcbf29ce484222325);
    for (size_t i = 0; i < size; i++)
        hash = (hash ^ ((const uint8_t *)bytes)[i]) * UINT64_C(0x100000001b3);
    return hash ? hash : 1;
}

/* Returns the index of the record with this key, and claims one if the key is new. Returns `count`
 * if all are taken. */
static size_t claim(uint64_t *keys, size_t count, uint64_t key)
{
    for (size_t i = 0; i < count; i++) {
        uint64_t existing = LOAD(keys[i]);
        if (!existing)
            existing = __sync_val_compare_and_swap(&keys[i], 0, key);
        if (!existing || existing == key)
            return i;
    }
    STORE(shared->overflowed, true);
    return count;
}

static struct enclave_record *claim_enclave(uint64_t key, const char *path)
{
    size_t index = claim(shared->enclave_keys, MOST_ENCLAVES, key);
    if (index == MOST_ENCLAVES)
        return NULL;
    snprintf(shared->enclaves[index].path, RECORD_PATH_BYTES, "%.*s", RECORD_PATH_BYTES - 1, path);
    mark_used(&shared->enclaves_used, index);
    return &shared->enclaves[index];
}

struct enclave_record *registry_enclave(const char *path)
{
    return claim_enclave(key_of(path, strlen(path)), path);
}

struct enclave_record *registry_hosted_enclave(const char *path, const char *host)
{
    uint64_t keys[] = {key_of(path, strlen(path)), key_of(host, strlen(host))};
    struct enclave_record *enclave = claim_enclave(key_of(keys, sizeof(keys)), path);
    if (enclave)
        snprintf(enclave->host, RECORD_PATH_BYTES, "%.*s", RECORD_PATH_BYTES - 1, host);
    return enclave;
}

void registry_outcome(struct enclave_record *enclave, uint32_t code)
{
    if (!code)
        return;
    size_t index = claim(enclave->error_codes, MOST_ERRORS, code);
    if (index < MOST_ERRORS)
        ADD(enclave->error_counts[index], 1);
}

uint32_t registry_call(struct call_record call)
{
    size_t index = claim(shared->call_keys, MOST_CALLS, key_of(&call, sizeof(call)));
    if (index == MOST_CALLS)
        return NO_CALL;
    shared->calls[index] = call;
    mark_used(&shared->calls_used, index);
    return index;
}

uint32_t registry_cached_call(uint32_t *cache, struct call_record call)
{
    uint32_t id_plus_one = LOAD(*cache);
    if (!id_plus_one) {
        id_plus_one = registry_call(call) + 1;
        STORE(*cache, id_plus_one);
    }
    return id_plus_one - 1;
}

static struct call_slot *take_slot(size_t index, uint64_t last_tid, uint64_t own_tid)
{
    struct call_slot *slot = &shared->slots[index];
    if (!SWAP_IF(slot->base.tid, last_tid, own_tid))
        return NULL;
    slot->pid = has_foreign_ids ? 0 : SYS(SYS_getpid);
    slot->place = PLACE_OUTSIDE;
    slot->base.request.state = PROBE_IDLE;
    slot->site = (struct ecall_site){0};
    slot->base.threads++;
    mark_used(&shared->slots_used, index);
    return slot;
}

/* A thread frees its slot as it ends, but it cannot if its process exits, execs or is killed. After
 * an exec, the slot has the very id of the thread that is now looking for one. An id from
 * another PID namespace proves neither. */
static bool is_abandoned(uint64_t tid, uint64_t own_tid)
{
    if (!tid)
        return true;
    if (LOAD(shared->saw_foreign_ids))
        return false;
    return tid == own_tid || SYS(SYS_sched_getscheduler, tid) == -ESRCH;
}

static struct call_slot *take_free_slot(size_t count, uint64_t own_tid)
{
    struct call_slot *slot = NULL;
    for (size_t i = 0; !slot && i < count; i++)
        if (!LOAD(shared->slots[i].base.tid))
            slot = take_slot(i, 0, own_tid);
    return slot;
}

/* Finding abandoned slots takes a system call for each, so it comes after the free ones. A slot
 * that was never used comes last, since it takes up memory. */
struct call_slot *registry_slot(void)
{
    uint64_t own_tid = SYS(SYS_gettid), used = LOAD(shared->slots_used);
    if (has_foreign_ids)
        STORE(shared->saw_foreign_ids, true);
    struct call_slot *slot = take_free_slot(MIN(used, MOST_SLOTS), own_tid);
    for (size_t i = 0; !slot && i < MOST_SLOTS; i++) {
        uint64_t tid = LOAD(shared->slots[i].base.tid);
        if (is_abandoned(tid, own_tid))
            slot = take_slot(i, tid, own_tid);
    }
    if (!slot)
        STORE(shared->overflowed, true);
    return slot;
}
