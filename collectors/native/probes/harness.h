/* A kernel is three functions that the harness times.
 *
 * `prepare` makes the state for one parameter, outside the timed window. `run` does a batch of
 * work and returns how many operations that was. `clean_up` frees the state; it may be NULL. */
#pragma once

#include <stdbool.h>

struct sgxprof_kernel {
    const char *name;
    void *(*prepare)(long parameter);
    long (*run)(void *state);
    void (*clean_up)(void *state);
    bool once; /* each batch uses something up, so there is no warm-up and a round is one batch */
};

/* Ends with a NULL name. */
extern const struct sgxprof_kernel sgxprof_kernels[];

/* Ends the program unless `condition` holds. */
void sgxprof_require(bool condition, const char *what);
