/* Opens a file that was found in one of Gramine's enclaves, and finds the LibOS's counters. */
#pragma once

#include "../live/enclave.h"

#define SGXPROF_VDSO_NAME "[vdso_libos]"

/* The module of a host path, which may be relative to the process's folder, or of the vDSO at
 * `base`. It is NULL unless it could be opened. Returns 0 or -ENOMEM. */
int sgxprof_gramine_open(struct sgxprof_enclave *enclave, struct sgxprof_profile *profile,
                         const char *name, uint64_t base, struct sgxprof_module **module_ret);

/* Notes where the LibOS counts its memory. */
void sgxprof_gramine_find_totals(struct sgxprof_enclave *enclave, struct sgxprof_module *libos,
                                 uint64_t base);
