/* What a runtime supplies, so that stacks can be read from its running enclaves.
 *
 * The three parts know nothing of each other, except that the source of registers must understand
 * the trigger's hints. Functions that return int give 0 or a negative errno. */
#pragma once

#include "../unwind/unwind.h"

struct sgxprof_enclave;

/* A thread that is held outside its enclave. */
struct sgxprof_stop {
    uint32_t tid;
    bool exiting;      /* its process is about to end, and there is no sample */
    uint64_t id;       /* the trigger's own */
    uint64_t hints[2]; /* for the source of registers */
};

/* How a thread came to be outside, for a source of registers that has no trigger to tell it. */
enum sgxprof_outside {
    SGXPROF_IN_OCALL,
    SGXPROF_AFTER_AEX,
    SGXPROF_ANYWHERE,    /* either of the two */
    SGXPROF_AT_LAST_AEX, /* it may have gone on since, so only the innermost frame is sure */
};

/* When to sample. `fd` is whatever the trigger listens on. */
struct sgxprof_trigger {
    /* -ETIMEDOUT if no thread came, and -EAGAIN if one came and went. */
    int (*hold)(int fd, int timeout_ms, struct sgxprof_stop *stop_ret);
    /* False if the thread had left already, so that what was read may be no stack of its. */
    bool (*release)(int fd, const struct sgxprof_stop *stop);
};

/* Where a held thread's registers are. An implementation puts this first in its own structure. */
struct sgxprof_register_source {
    /* Their address in the enclave, or 0 if this stop is no sample. Called for every stop. */
    uint64_t (*locate)(struct sgxprof_enclave *enclave, const struct sgxprof_stop *stop);
    struct sgxprof_layout layout;
};

/* Which files are mapped where. An implementation puts this first in its own structure. */
struct sgxprof_module_list {
    /* Brings the enclave's `space` up to date. Called for every stack. */
    int (*refresh)(struct sgxprof_enclave *enclave, struct sgxprof_profile *profile);
    /* Optional: whether a stack's files are still there. If not, it has emptied the `space`. */
    bool (*confirm)(struct sgxprof_enclave *enclave, const struct sgxprof_profile *profile,
                    const struct sgxprof_stack *stack);
};

/* A process's program, and what was added to its addresses when it was loaded. */
struct sgxprof_host {
    struct sgxprof_module *module;
    uint64_t bias;
};

struct sgxprof_reader {
    const struct sgxprof_trigger *trigger;
    /* These return one block for free(), or NULL if the process is not one that they can read. */
    struct sgxprof_register_source *(*create_registers)(const struct sgxprof_enclave *enclave,
                                                        struct sgxprof_host host);
    struct sgxprof_module_list *(*create_modules)(const struct sgxprof_enclave *enclave,
                                                  struct sgxprof_host host);
    const struct sgxprof_contexts *contexts;
};
