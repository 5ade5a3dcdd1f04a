/* What a runtime supplies, so that stacks can be read from its running debug enclaves: a way to
 * find a thread's saved registers, and a way to find the files that are mapped.
 *
 * A thread is known by its TCS, the page of the enclave that it enters through. Functions that
 * return int give 0 or a negative errno. */
#pragma once

#include "../unwind/unwind.h"

struct sgxprof_enclave;

/* How a thread left its enclave, which decides where its registers were saved. */
enum sgxprof_outside {
    SGXPROF_IN_OCALL,
    SGXPROF_AFTER_AEX,
    SGXPROF_ANYWHERE,    /* It is not known which of the two it was. */
    SGXPROF_AT_LAST_AEX, /* It may have run since, so only the innermost frame is certain. */
};

/* Finds a thread's saved registers. An implementation puts this first in its own structure. */
struct sgxprof_register_source {
    /* Returns their address in the enclave, or 0 if the thread has none saved. */
    uint64_t (*locate)(struct sgxprof_enclave *enclave, uint64_t tcs_address,
                       enum sgxprof_outside outside);
    struct sgxprof_layout layout;
};

/* Finds which files are mapped where. An implementation puts this first in its own structure. */
struct sgxprof_module_list {
    /* Brings the enclave's `space` up to date. It is called before every stack. */
    int (*refresh)(struct sgxprof_enclave *enclave, struct sgxprof_profile *profile);
    /* Returns whether a stack's files are still mapped. If not, it has emptied the `space`. */
    bool (*confirm)(struct sgxprof_enclave *enclave, const struct sgxprof_profile *profile,
                    const struct sgxprof_stack *stack);
};

struct sgxprof_reader {
    /* Each returns one block for free(), or NULL if the process is not one that it can read. */
    struct sgxprof_register_source *(*create_registers)(const struct sgxprof_enclave *enclave);
    struct sgxprof_module_list *(*create_modules)(void);
    const struct sgxprof_contexts *contexts;
};
