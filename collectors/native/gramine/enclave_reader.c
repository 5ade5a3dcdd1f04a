/* Finds a thread's registers: after an AEX in its SSA frame, and in an OCALL through its TCB.
 * enclave_reader.h has the contracts. */
#include "enclave_reader.h"

#include <stdlib.h>

#include "contexts.h"

#define GPR_BYTES 184 /* at the end of an SSA frame */

/* A TCS from its third word on, as far as the processor lets it be read. */
#define TCS_SKIPPED_BYTES 16
struct tcs {
    uint64_t ssa_offset;
    uint32_t current_ssa, ssa_count;
    uint64_t entry_offset, aep, fs_offset, gs_offset;
};

/* An OCALL saves its caller's registers, so their RIP is the return address below their RSP. */
static bool is_ocall_context(const struct sgxprof_enclave *enclave, uint64_t context)
{
    enum { RSP_OFFSET = 32, RIP_OFFSET = 136 };
    uint64_t rsp, rip, return_address;
    return sgxprof_enclave_word(enclave, context + RSP_OFFSET, &rsp) &&
           sgxprof_enclave_word(enclave, context + RIP_OFFSET, &rip) &&
           sgxprof_enclave_word(enclave, rsp - 8, &return_address) && rip && rip == return_address;
}

static uint64_t locate(struct sgxprof_enclave *enclave, uint64_t tcs_address,
                       enum sgxprof_outside outside)
{
    struct sgxprof_gramine_registers *source =
        (struct sgxprof_gramine_registers *)enclave->registers;
    const struct sgxprof_gramine_reader *reader =
        (const struct sgxprof_gramine_reader *)enclave->reader;
    struct tcs tcs;
    uint64_t context = 0;
    if (!sgxprof_remote_read(&enclave->remote, tcs_address + TCS_SKIPPED_BYTES, sizeof(tcs), &tcs))
        return 0;
    source->entry = source->enclave_base + tcs.entry_offset;
    source->tcb = source->enclave_base + tcs.gs_offset;
    if (outside == SGXPROF_IN_OCALL || (outside == SGXPROF_ANYWHERE && !tcs.current_ssa))
        sgxprof_enclave_word(enclave, source->tcb + reader->layout.tcb_ocall_context, &context);
    /* A build that keeps another pointer at that offset must give no stacks, and not wrong ones.
     * The registers of an AEX just after a return look like an OCALL's, but lie in an SSA frame. */
    if (context && !source->has_seen_ocall_context) {
        uint64_t ssa = source->enclave_base + tcs.ssa_offset;
        bool is_in_ssa = context - ssa < tcs.ssa_count * source->frame_bytes;
        source->has_seen_ocall_context = !is_in_ssa && is_ocall_context(enclave, context);
        if (!source->has_seen_ocall_context)
            context = 0;
    }
    bool has_frame =
        outside == SGXPROF_AT_LAST_AEX || (outside != SGXPROF_IN_OCALL && tcs.current_ssa);
    uint64_t frames = tcs.current_ssa ?: 1;
    return has_frame
               ? source->enclave_base + tcs.ssa_offset + frames * source->frame_bytes - GPR_BYTES
               : context;
}

static struct sgxprof_register_source *create_registers(const struct sgxprof_enclave *enclave)
{
    const struct sgxprof_gramine_layout *layout =
        &((const struct sgxprof_gramine_reader *)enclave->reader)->layout;
    /* An OCALL saves the registers in the order of an SSA frame, and so does a trap. */
    struct sgxprof_gramine_registers found = {
        .base = {locate, sgxprof_gramine_contexts.trap_layout}};
    struct sgxprof_gramine_registers *source;
    if (!sgxprof_enclave_word(enclave, layout->info + layout->info_base, &found.enclave_base) ||
        !sgxprof_enclave_word(enclave, layout->info + layout->info_frame_bytes,
                              &found.frame_bytes) ||
        !found.frame_bytes || found.frame_bytes % SGXPROF_PAGE_BYTES ||
        !(source = malloc(sizeof(*source))))
        return NULL;
    *source = found;
    return &source->base;
}

void sgxprof_gramine_reader_init(struct sgxprof_gramine_reader *reader)
{
    reader->base = (struct sgxprof_reader){create_registers, sgxprof_vma_map_create,
                                           &sgxprof_gramine_contexts};
}
