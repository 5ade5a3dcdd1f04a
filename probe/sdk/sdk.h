/* A library that is preloaded into a program of Intel's SGX SDK, in front of its untrusted runtime.
 *
 * It has no lock. A process of the run may be stopped or killed anywhere, and a thread may make an
 * ECALL while it holds a lock of the program's or of the dynamic loader's. So records are claimed
 * with one atomic operation, and threads that race for one all fill it in with the same values. */
#pragma once

#include <pthread.h>

#include "shared.h"
#define SAMPLER_KINDS SDK_CALLS
#include "../probe.h"

#define EXPORTED __attribute__((visibility("default")))
#define NO_CALL UINT32_MAX
#define ERROR_UNEXPECTED 1

/* loaded.c: none of these waits for another thread's dlopen, as dlsym and dladdr would. */
struct loaded_file {
    const char *name; /* empty for the program itself */
    uint64_t bias;
};
bool loaded_file_of(const void *address, struct loaded_file *file_ret);
/* The runtime's own function, also if a plug-in has loaded it for itself alone. Or NULL. */
void *loaded_next_function(const char *name);

/* joining.c */
/* NULL where the program runs without sgxprof. Once it is set, it never changes. */
extern struct sdk_shared *sdk;
/* Returns whether `sdk` is set. */
bool join(void);

/* registry.c: these return NULL and NO_CALL when there is no room. */
struct sdk_enclave *registry_enclave(const char *path);
uint32_t registry_call(struct sdk_call call);
/* The same, with the id + 1 kept in `*cache` for the next time. */
uint32_t registry_cached_call(uint32_t *cache, struct sdk_call call);
/* A lane for the calling thread. */
struct sdk_lane *registry_lane(void);
/* Whether this process is in another PID namespace than sgxprof. Its calls are counted, but it has
 * no stacks, since its ids would lead sgxprof to unrelated processes. */
extern bool has_foreign_ids;

/* lanes.c */
struct own {
    struct sdk_lane *lane;
    struct sampler *sampler;
    uint64_t inner_ns; /* that the running call has spent in further ones */
    uint64_t retry_ns; /* when to look again for a lane, after all were taken */
};
extern __thread __attribute__((tls_model("initial-exec"))) struct own own;
/* NULL if the calling thread cannot be counted just now. */
struct sdk_lane *lanes_own(void);
/* Holds the thread until sgxprof has read its stack. */
void lanes_ask(struct sdk_lane *lane, uint32_t call, uint64_t weight, uint64_t self_ns);
/* Lets sgxprof read the enclaves before they are gone. */
void lanes_ask_for_look(void);

/* tables.c */
typedef int bridge(void *arguments);
struct table {
    size_t count;
    bridge *entries[];
};
/* The table of OCALLs to give the runtime in place of the user's. */
const struct table *tables_for(struct sdk_enclave *enclave, const struct table *users);

/* crossing.c */
void crossing_created(uint64_t id, struct sdk_enclave *enclave);
void crossing_destroyed(uint64_t id);
/* Makes an OCALL, and counts it as `call` unless that is NO_CALL. */
int crossing_serve(uint32_t call, bridge *function, void *arguments);
