/* This folder has what is common to the probes that count and time each ECALL and OCALL by name.
 * Such a probe is a library that sgxprof preloads into the host program. The folder of each
 * runtime adds the code that stands between the program and that runtime.
 *
 * A probe has no lock. A process of the run may be stopped or killed anywhere, and a thread may
 * make an ECALL while it holds a lock of the program's or of the dynamic loader's. So records are
 * claimed with one atomic operation, and threads that race for one fill it in with the same
 * values. */
#pragma once

#include <pthread.h>

#include "../common/clock.h"
#include "../common/sampler.h"
#include "shared.h"

#define EXPORTED __attribute__((visibility("default")))
#define NO_CALL UINT32_MAX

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
struct loaded_words {
    uint64_t *first, *end;
};
/* Returns the variables that start as zero in the file that contains an address, if any does. */
struct loaded_words loaded_zeroed_variables(const void *address);

/* joining.c */
/* This is NULL while the program runs without sgxprof. Once it is set, it never changes. */
extern struct calls_shared *shared;
/* Maps the shared memory if that has not been done, and returns whether `shared` is set. */
bool join(void);

/* registry.c: these find or claim a record. They return NULL or NO_CALL when there is no room. */
struct enclave_record *registry_enclave(const char *path);
/* This fills in `host` too. An enclave file gets a record for each host that loads it. */
struct enclave_record *registry_hosted_enclave(const char *path, const char *host);
uint32_t registry_call(struct call_record call);
/* This is like registry_call, but keeps the id + 1 in `*cache` for the next time. */
uint32_t registry_cached_call(uint32_t *cache, struct call_record call);
/* Counts an ECALL as failed if the runtime's code for its outcome is not 0. */
void registry_outcome(struct enclave_record *enclave, uint32_t code);
/* Claims a thread slot for the calling thread. */
struct call_slot *registry_slot(void);
/* This is set if the process is in another PID namespace than sgxprof. Its calls are counted, but
 * it has no stacks, since its ids would lead sgxprof to unrelated processes. */
extern bool has_foreign_ids;

/* threads.c */
/* This is too large for thread-local storage, so it is allocated at a thread's first call. */
struct thread_sampling {
    struct sampler sampler;
    struct sampler_kind kinds[MOST_EVENTS];
};
struct thread {
    struct call_slot *slot;
    struct thread_sampling *sampling;
    uint64_t inner_ns; /* The running call has spent this long in further calls. */
    uint64_t retry_ns; /* If all slots were taken, the thread looks again at this time. */
    uint64_t held_ns; /* The thread has waited this long for its stacks to be read. */
    uint64_t ecalls;  /* The thread has begun this many. */
};
extern __thread __attribute__((tls_model("initial-exec"))) struct thread this_thread;

/* Reads a clock that stands still while this thread waits for its stack to be read. */
uint64_t threads_unheld_ns(void);
/* Returns the calling thread's slot, or NULL if the thread cannot be counted just now. */
struct call_slot *threads_own_slot(void);
/* Returns the weight of the stack that a call or an exception gets as it ends, or 0 for none. */
uint64_t threads_stack_weight(const struct call_slot *slot, uint32_t call, uint64_t end_ns,
                              uint64_t self_ns);
/* Holds the thread until sgxprof has read its stack, or until the deadline for that. */
void threads_ask_for_stack(struct call_slot *slot, uint32_t call, uint64_t weight,
                           uint64_t self_ns);
/* Holds the thread so that sgxprof can read the enclaves' peak memory before they are gone. */
void threads_ask_for_peaks(void);

/* timing.c */
/* This has the start of a running call, and what the thread goes back to when that returns. */
struct visit {
    uint64_t start_ns, outer_place, outer_inner_ns;
};
/* Counts a call, since it may never return, and notes that the thread is now in `place`. */
struct visit timing_begin(struct call_slot *slot, uint32_t call, enum thread_place place);
/* Times a call that has returned, and has its stack taken if one is due. */
void timing_end(struct call_slot *slot, uint32_t call, const struct visit *visit);
/* Takes back a call that has begun, but never reached the other side. */
void timing_cancel(struct call_slot *slot, uint32_t call, const struct visit *visit);
/* Notes from where an ECALL is made. `frame` has the caller's frame pointer and the return address.
 * Returns the site of the ECALL that this one is within, which the caller puts back afterwards. */
struct ecall_site timing_enter_from(struct call_slot *slot, const uint64_t *frame);
