/* Finds the registers that Gramine saved on a trap or a system call, also without its binaries.
 * contexts.h has the contracts. */
#include "contexts.h"

/* Above the exception handler's return address lie EXINFO and then the interrupted context. Only
 * Gramine's assembly knows this; it is the same from 1.4 to 1.9. */
#define CONTEXT_ABOVE_CFA 16
#define CONTEXT_ABOVE_RSP (8 + CONTEXT_ABOVE_CFA)

/* The segment selectors in the PAL_CONTEXT that libos_syscall_entry saves, and how far below them
 * the registers are. Used only when Gramine's own binaries are not at hand. */
#define SYSCALL_CONTEXT_MARK UINT64_C(0x002b000000000033)
#define RIP_BELOW_MARK 16
#define RCX_BELOW_MARK 32
#define RAX_BELOW_MARK 40

/* Without Gramine's binaries, the saved context still names the system call and its wrapper. */
static bool find_syscall_context(struct sgxprof_memory *memory, struct sgxprof_stack *stack,
                                 uint64_t *rip_ret)
{
    uint64_t word, rcx, rax;
    for (size_t at = RAX_BELOW_MARK; sgxprof_cursor_peek(memory->window, at, &word); at += 8) {
        if (word == SYSCALL_CONTEXT_MARK &&
            sgxprof_cursor_peek(memory->window, at - RIP_BELOW_MARK, rip_ret) &&
            sgxprof_cursor_peek(memory->window, at - RCX_BELOW_MARK, &rcx) && rcx == *rip_ret &&
            sgxprof_cursor_peek(memory->window, at - RAX_BELOW_MARK, &rax) &&
            rax <= SGXPROF_MAX_SYSCALL) {
            stack->syscall = rax;
            return true;
        }
    }
    return false;
}

static enum sgxprof_step step_without_file(const struct sgxprof_location *location,
                                           const struct sgxprof_contexts *contexts,
                                           uint64_t *registers, struct sgxprof_memory *memory,
                                           struct sgxprof_stack *stack)
{
    if (stack->depth > 1)
        return SGXPROF_STEP_FAILED;
    /* On entry to the handler, its third argument points at the context. */
    if (sgxprof_has_role(location, SGXPROF_ROLE_PAL) &&
        registers[SGXPROF_RDX] == registers[SGXPROF_RSP] + CONTEXT_ABOVE_RSP &&
        sgxprof_layout_read(&contexts->trap_layout, memory, registers[SGXPROF_RDX], registers)) {
        stack->by_trap = true;
        return SGXPROF_STEP_TRAPPED;
    }
    if (sgxprof_in_runtime(location) &&
        find_syscall_context(memory, stack, &registers[SGXPROF_RIP])) {
        /* The other registers are still Gramine's, so the next step must find nothing. */
        for (size_t i = 0; i < SGXPROF_RIP; i++)
            registers[i] = 0;
        return SGXPROF_STEP_CALLER;
    }
    return SGXPROF_STEP_FAILED;
}

/* Gramine 1.4 to 1.9 lay out a trap's context like the GPRSGX area of an SSA frame. */
const struct sgxprof_contexts sgxprof_gramine_contexts = {
    .trap_layout = {{0, 16, 8, 24, 48, 56, 40, 32, 64, 72, 80, 88, 96, 104, 112, 120, 136}},
    .trap_above_cfa = CONTEXT_ABOVE_CFA,
    .step_without_file = step_without_file,
};
