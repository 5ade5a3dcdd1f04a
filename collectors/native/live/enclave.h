/* A running debug enclave, read through /proc/PID/mem. */
#pragma once

#include <limits.h>

#include "../unwind/remote.h"
#include "reader.h"

struct sgxprof_enclave {
    const struct sgxprof_reader *reader;
    struct sgxprof_remote remote;
    struct sgxprof_register_source *registers;
    struct sgxprof_module_list *modules;
    uint64_t generation;  /* the caller changes it whenever a file may have been mapped */
    uint64_t digest;      /* of the last sample's registers, apart from its address */
    bool has_timed_reads; /* The first sample measures whether reading ahead pays. */

    /* The module list keeps these up to date. */
    struct sgxprof_space space;
    struct sgxprof_contexts contexts;
    uint64_t mapped_address, peak_address; /* of the LibOS's count and its high-water mark, or 0 */
    char command[NAME_MAX + 1];            /* the name of the file that it executes, or "" */
};

/* Returns NULL if `reader` cannot read the process. */
struct sgxprof_enclave *sgxprof_enclave_create(const struct sgxprof_reader *reader, uint32_t pid);
void sgxprof_enclave_destroy(struct sgxprof_enclave *enclave);

static inline bool sgxprof_enclave_word(const struct sgxprof_enclave *enclave, uint64_t address,
                                        uint64_t *word_ret)
{
    return sgxprof_remote_read(&enclave->remote, address, sizeof(*word_ret), word_ret);
}

/* For a module list: adds the code of an open module. Returns 0 or -ENOMEM. */
int sgxprof_enclave_map(struct sgxprof_enclave *enclave, struct sgxprof_module *module,
                        uint64_t base);

/* Unwinds from the registers saved at `address`, whose thread must be held outside the enclave.
 * Returns 0, -ENOMEM, or -EIO if the memory cannot be read. */
int sgxprof_enclave_sample(struct sgxprof_enclave *enclave, struct sgxprof_profile *profile,
                           uint64_t address, struct sgxprof_sample *sample_ret);

/* Returns NULL if the memory cannot be read, or has no end within `size` bytes. */
char *sgxprof_enclave_string(const struct sgxprof_enclave *enclave, uint64_t address, size_t size,
                             char *text_ret);

/* The most memory that the application and the LibOS have had mapped at once; 0 if unknown. */
uint64_t sgxprof_enclave_peak_bytes(struct sgxprof_enclave *enclave,
                                    struct sgxprof_profile *profile);

/* What they have mapped now; 0 if unknown, as it is before the first sample. */
uint64_t sgxprof_enclave_mapped_bytes(const struct sgxprof_enclave *enclave);
