/* Hands out the records of the shared memory, and never waits for another thread or process. */
#include <errno.h>
#include <stdio.h>

#include "sdk.h"

bool has_foreign_ids;

/* FNV-1a. It is never 0, which marks a free record. */
static uint64_t key_of(const void *bytes, size_t size)
{
    uint64_t hash = UINT64_C(0xcbf29ce484222325);
    for (size_t i = 0; i < size; i++)
        hash = (hash ^ ((const uint8_t *)bytes)[i]) * UINT64_C(0x100000001b3);
    return hash ?: 1;
}

/* The index of the record with this key, which is claimed if it is new. `count` if all are taken. */
static size_t claim(uint64_t *keys, size_t count, uint64_t key)
{
    for (size_t i = 0; i < count; i++) {
        uint64_t found = LOAD(keys[i]) ?: __sync_val_compare_and_swap(&keys[i], 0, key);
        if (!found || found == key)
            return i;
    }
    STORE(sdk->overflowed, true);
    return count;
}

static void note_use(uint64_t *used, size_t index)
{
    for (uint64_t seen; (seen = LOAD(*used)) <= index;)
        SWAP_IF(*used, seen, index + 1);
}

struct sdk_enclave *registry_enclave(const char *path)
{
    size_t index = claim(sdk->enclave_keys, SDK_ENCLAVES, key_of(path, strlen(path)));
    if (index == SDK_ENCLAVES)
        return NULL;
    snprintf(sdk->enclaves[index].path, SDK_PATH_BYTES, "%.*s", SDK_PATH_BYTES - 1, path);
    note_use(&sdk->enclaves_used, index);
    return &sdk->enclaves[index];
}

uint32_t registry_call(struct sdk_call call)
{
    size_t index = claim(sdk->call_keys, SDK_CALLS, key_of(&call, sizeof(call)));
    if (index == SDK_CALLS)
        return NO_CALL;
    sdk->calls[index] = call;
    note_use(&sdk->calls_used, index);
    return index;
}

uint32_t registry_cached_call(uint32_t *cache, struct sdk_call call)
{
    uint32_t known = LOAD(*cache);
    if (!known) {
        known = registry_call(call) + 1;
        STORE(*cache, known);
    }
    return known - 1;
}

static struct sdk_lane *take_lane(size_t index, uint64_t last_tid, uint64_t own_tid)
{
    struct sdk_lane *lane = &sdk->lanes[index];
    if (!SWAP_IF(lane->tid, last_tid, own_tid))
        return NULL;
    lane->pid = has_foreign_ids ? 0 : SYS(SYS_getpid);
    lane->place = SDK_OUTSIDE;
    lane->asking = 0;
    memset(lane->site, 0, sizeof(lane->site));
    lane->threads++;
    note_use(&sdk->lanes_used, index);
    return lane;
}

/* A thread frees its lane as it ends, but it cannot if its process exits, execs or is killed. After
 * an exec, the lane has the very id of the thread that is now looking for one. An id from
 * another PID namespace proves neither. */
static bool is_abandoned(uint64_t tid, uint64_t own_tid)
{
    if (!tid)
        return true;
    if (LOAD(sdk->saw_foreign_ids))
        return false;
    return tid == own_tid || SYS(SYS_sched_getscheduler, tid) == -ESRCH;
}

static struct sdk_lane *take_free_lane(size_t count, uint64_t own_tid)
{
    struct sdk_lane *lane = NULL;
    for (size_t i = 0; !lane && i < count; i++)
        if (!LOAD(sdk->lanes[i].tid))
            lane = take_lane(i, 0, own_tid);
    return lane;
}

/* Finding abandoned lanes takes a system call for each, so it comes after the free ones. A lane that
 * was never used comes last, since it takes up memory. */
struct sdk_lane *registry_lane(void)
{
    uint64_t own_tid = SYS(SYS_gettid), used = LOAD(sdk->lanes_used);
    if (has_foreign_ids)
        STORE(sdk->saw_foreign_ids, true);
    struct sdk_lane *lane = take_free_lane(MIN(used, SDK_LANES), own_tid);
    for (size_t i = 0; !lane && i < SDK_LANES; i++) {
        uint64_t tid = LOAD(sdk->lanes[i].tid);
        if (is_abandoned(tid, own_tid))
            lane = take_lane(i, tid, own_tid);
    }
    if (!lane)
        STORE(sdk->overflowed, true);
    return lane;
}
