/* Reads a stack, a string or the memory use from a running debug enclave.
 * enclave.h has the contracts. */
#include "enclave.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

#define STRING_PIECE_BYTES 64

struct sgxprof_enclave *sgxprof_enclave_create(const struct sgxprof_reader *reader, uint32_t pid)
{
    struct sgxprof_enclave *enclave = calloc(1, sizeof(*enclave));
    if (!enclave)
        return NULL;
    enclave->reader = reader;
    enclave->space.pid = pid;
    enclave->space.is_held = true;
    enclave->contexts = *reader->contexts;
    if (!sgxprof_remote_init(&enclave->remote, pid, false) &&
        (enclave->registers = reader->create_registers(enclave)) &&
        (enclave->modules = reader->create_modules()))
        return enclave;
    sgxprof_enclave_destroy(enclave);
    return NULL;
}

void sgxprof_enclave_destroy(struct sgxprof_enclave *enclave)
{
    if (!enclave)
        return;
    sgxprof_remote_deinit(&enclave->remote);
    sgxprof_space_deinit(&enclave->space);
    free(enclave->registers);
    free(enclave->modules);
    free(enclave);
}

int sgxprof_enclave_map(struct sgxprof_enclave *enclave, struct sgxprof_module *module,
                        uint64_t base)
{
    struct sgxprof_span span;
    for (size_t i = 0; i < module->segment_count; i++)
        if (sgxprof_module_code_span(module, i, &span) &&
            sgxprof_space_map(
                &enclave->space,
                (struct sgxprof_mapping){base + span.address, span.size, span.offset, module}))
            return -ENOMEM;
    return 0;
}

static int unwind_from(struct sgxprof_enclave *enclave, struct sgxprof_profile *profile,
                       uint64_t address, struct sgxprof_sample *sample_ret)
{
    int error = enclave->modules->refresh(enclave, profile);
    if (error)
        return error;
    uint64_t registers[SGXPROF_REGISTERS];
    sgxprof_remote_forget(&enclave->remote);
    if (!sgxprof_layout_read(&enclave->registers->layout, &enclave->remote.memory, address,
                             registers))
        return -EIO;
    enclave->digest = 0;
    for (size_t i = 0; i < SGXPROF_RIP; i++)
        enclave->digest = enclave->digest * 1000003 + registers[i];
    if (!enclave->has_timed_reads) {
        double word_ns = sgxprof_remote_word_ns(&enclave->remote, address);
        enclave->remote.reads_ahead = word_ns < SGXPROF_CHEAP_WORD_NS;
        enclave->has_timed_reads = true;
    }
    return sgxprof_unwind(profile, &enclave->space, &enclave->contexts, registers,
                          &enclave->remote.memory, sample_ret);
}

int sgxprof_enclave_sample(struct sgxprof_enclave *enclave, struct sgxprof_profile *profile,
                           uint64_t address, struct sgxprof_sample *sample_ret)
{
    int error = unwind_from(enclave, profile, address, sample_ret);
    if (error || enclave->modules->confirm(enclave, profile, &sample_ret->stack))
        return error;
    return unwind_from(enclave, profile, address, sample_ret);
}

char *sgxprof_enclave_string(const struct sgxprof_enclave *enclave, uint64_t address, size_t size,
                             char *text_ret)
{
    /* Aligned pieces cross no page. */
    for (size_t at = 0, part; at < size; at += part) {
        part = MIN(size - at, STRING_PIECE_BYTES - (address + at) % STRING_PIECE_BYTES);
        if (!sgxprof_remote_read(&enclave->remote, address + at, part, text_ret + at))
            break;
        if (memchr(text_ret + at, 0, part))
            return text_ret;
    }
    return NULL;
}

uint64_t sgxprof_enclave_peak_bytes(struct sgxprof_enclave *enclave,
                                    struct sgxprof_profile *profile)
{
    uint64_t peak;
    if (!enclave->peak_address && enclave->modules->refresh(enclave, profile))
        return 0;
    return enclave->peak_address && sgxprof_enclave_word(enclave, enclave->peak_address, &peak)
               ? peak
               : 0;
}

uint64_t sgxprof_enclave_mapped_bytes(const struct sgxprof_enclave *enclave)
{
    uint64_t mapped;
    return enclave->mapped_address &&
                   sgxprof_enclave_word(enclave, enclave->mapped_address, &mapped)
               ? mapped
               : 0;
}
