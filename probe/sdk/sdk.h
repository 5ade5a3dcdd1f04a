/* The SDK's probe is a library that sgxprof preloads into a program of Intel's SGX SDK, in front of
 * its untrusted runtime. It counts and times each ECALL and OCALL.
 *
 * It has no lock. A process of the run may be stopped or killed anywhere, and a thread may make an
 * ECALL while it holds a lock of the program's or of the dynamic loader's. So records are claimed
 * with one atomic operation, and threads that race for one all fill it in with the same values. */
#pragma once

#include <pthread.h>

#include "../common/clock.h"
#include "../common/sampler.h"
#include "shared.h"

#define EXPORTED __attribute__((visibility("default")))
#define NO_CALL UINT32_MAX
#define ERROR_UNEXPECTED 1

/* loaded.c: none of these waits for another thread's dlopen, as dlsym and dladdr would. */
struct loaded_file {
    const char *name; /* The name is empty for the program itself. */
    uint64_t bias;    /* Adding this to an address in the file gives the address in memory. */
};
/* Finds the file that contains an address. Returns false if none does. */
bool loaded_file_of(const void *address, struct loaded_file *file_ret);
/* Returns the runtime's own function of this name, or NULL. It is found even if a plug-in has
 * loaded the runtime for itself alone. */
void *loaded_next_function(const char *name);

/* joining.c */
/* This is NULL while the program runs without sgxprof. Once it is set, it never changes. */
extern struct sdk_shared *sdk;
/* Maps the shared memory if that has not been done, and returns whether `sdk` is set. */
bool join(void);

/* registry.c: these find or claim a record. They return NULL or NO_CALL when there is no room. */
struct sdk_enclave *registry_enclave(const char *path);
uint32_t registry_call(struct sdk_call call);
/* This is like registry_call, but keeps the id + 1 in `*cache` for the next time. */
uint32_t registry_cached_call(uint32_t *cache, struct sdk_call call);
/* Claims a thread slot for the calling thread. */
struct sdk_slot *registry_slot(void);
/* This is set if the process is in another PID namespace than sgxprof. Its calls are counted, but
 * it has no stacks, since its ids would lead sgxprof to unrelated processes. */
extern bool has_foreign_ids;

/* threads.c */
/* This is too large for thread-local storage, so it is allocated at a thread's first call. */
struct thread_sampling {
    struct sampler sampler;
    struct sampler_kind kinds[SDK_CALLS];
};
struct thread {
    struct sdk_slot *slot;
    struct thread_sampling *sampling;
    uint64_t inner_ns; /* The running call has spent this long in further calls. */
    uint64_t retry_ns; /* If all slots were taken, the thread looks again at this time. */
};
extern __thread __attribute__((tls_model("initial-exec"))) struct thread this_thread;
/* Returns the calling thread's slot, or NULL if the thread cannot be counted just now. */
struct sdk_slot *threads_own_slot(void);
/* Holds the thread until sgxprof has read its stack, or until the deadline for that. */
void threads_ask_for_stack(struct sdk_slot *slot, uint32_t call, uint64_t weight, uint64_t self_ns);
/* Holds the thread so that sgxprof can read the enclaves' peak memory before they are gone. */
void threads_ask_for_peaks(void);

/* tables.c */
/* A bridge is the generated function through which the runtime calls one of the user's OCALLs. */
typedef int bridge(void *arguments);
struct table {
    size_t count;
    bridge *entries[];
};
/* Returns the table of OCALLs to give the runtime in place of the user's. */
const struct table *tables_for(struct sdk_enclave *enclave, const struct table *users);

/* crossing.c */
/* These note which record an enclave's id belongs to. With NULL, its calls are not counted. */
void crossing_created(uint64_t id, struct sdk_enclave *enclave);
void crossing_destroyed(uint64_t id);
/* Makes an OCALL, and counts it as `call` unless that is NO_CALL. */
int crossing_serve(uint32_t call, bridge *function, void *arguments);
