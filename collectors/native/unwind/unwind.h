/* Walks an enclave thread's stack through the PAL, the LibOS, traps and the application. */
#pragma once

#include "profile.h"

#define SGXPROF_MAX_SYSCALL 1023

/* Where each register lies in a saved set, by DWARF number. */
struct sgxprof_layout {
    uint64_t offsets[SGXPROF_REGISTERS];
};

/* Reads a set of registers that was saved at `address`. */
bool sgxprof_layout_read(const struct sgxprof_layout *layout, struct sgxprof_memory *memory,
                         uint64_t address, uint64_t *registers_ret);

/* Returns the kind of trap that an instruction causes, by its first three bytes, which may be NULL.
 */
enum sgxprof_trap sgxprof_trap_of(const uint8_t *code);

/* Does the same for the instruction `adjustment` bytes from a location. It is read from the file,
 * so that a debugger's or an emulator's patches do not matter. */
enum sgxprof_trap sgxprof_decode_trap(const struct sgxprof_location *location, int adjustment);

struct sgxprof_sample {
    struct sgxprof_stack stack; /* all but `pid` and `phase` */
    uint64_t request_bytes;
};

enum sgxprof_step {
    SGXPROF_STEP_FAILED,
    SGXPROF_STEP_FINISHED,
    SGXPROF_STEP_CALLER,
    SGXPROF_STEP_INTERRUPTED,
    SGXPROF_STEP_TRAPPED
};

/* Where a runtime keeps the registers of the code that it interrupted, which CFI does not say. */
struct sgxprof_contexts {
    struct sgxprof_layout trap_layout;
    uint64_t trap_above_cfa; /* of a function with SGXPROF_LANDMARK_HANDLER */
    /* Optional: steps out of a module whose file is not at hand. */
    enum sgxprof_step (*step_without_file)(const struct sgxprof_location *location,
                                           const struct sgxprof_contexts *contexts,
                                           uint64_t *registers, struct sgxprof_memory *memory,
                                           struct sgxprof_stack *stack);
};

static inline bool sgxprof_has_role(const struct sgxprof_location *location, enum sgxprof_role role)
{
    return location->module && location->module->role == role;
}

static inline bool sgxprof_in_runtime(const struct sgxprof_location *location)
{
    return sgxprof_has_role(location, SGXPROF_ROLE_PAL) ||
           sgxprof_has_role(location, SGXPROF_ROLE_LIBOS);
}

/* Goes as far as `memory` allows, and clobbers `registers`. With a NULL `memory` only rip is
 * used. `contexts` is NULL outside an enclave. The stack has at least one location. Returns 0 or
 * -ENOMEM. */
int sgxprof_unwind(struct sgxprof_profile *profile, struct sgxprof_space *space,
                   const struct sgxprof_contexts *contexts, uint64_t *registers,
                   struct sgxprof_memory *memory, struct sgxprof_sample *sample_ret);
