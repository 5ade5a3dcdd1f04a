/* The live reader for a debug build of Gramine, whose debug info gives the structures' offsets.
 *
 * For every sample, the loader reads the thread's saved registers with one pread64 of a telltale
 * size. A seccomp filter holds the thread in that call while its stack is unwound, then lets the
 * call go on. Nothing is patched or traced, and signals cost nothing extra. */
#pragma once

#include "../live/deputy.h"
#include "../live/enclave.h"

extern const struct sgxprof_reader sgxprof_gramine_debug_reader;

/* It listens on the relay's channel. Its hints are the call's descriptor and offset. */
extern const struct sgxprof_trigger sgxprof_pread_trigger;

/* For the child, between fork and exec; async-signal-safe. Returns the listening descriptor, or a
 * negative errno. The filtered calls wait while nobody answers it, and fail once it is closed. */
int sgxprof_pread_trigger_install(void);

/* Starts a deputy that answers `listener`, which the caller may then close. While the caller does
 * not answer the channel, and after it has closed it, calls go on without a sample. The deputy ends
 * by itself once the channel is closed and the last filtered process is gone, which takes Linux 5.8.
 * Returns 0 or a negative errno. */
int sgxprof_pread_trigger_start_relay(int listener, struct sgxprof_deputy *relay_ret);

/* The loader's own list of the enclave's ELF files. */
struct sgxprof_module_list *sgxprof_debug_map_create(const struct sgxprof_enclave *enclave,
                                                     struct sgxprof_host loader);
