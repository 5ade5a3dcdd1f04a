/* What a signal stands for: an interrupt, a fault, a trap, or an instruction to carry out. */
#include <string.h>

#include "softsgx.h"

#define RFLAGS_ZF 0x40

static struct event trap(enum cause cause, int vector, int signal)
{
    return (struct event){cause, true, vector, signal, knobs.trap_ns};
}

static struct event silent_aex(enum cause cause, uint64_t extra_ns)
{
    return (struct event){cause, true, VEC_NONE, 0, extra_ns};
}

static struct event no_aex(enum cause cause) { return (struct event){.cause = cause}; }

static void set_status(greg_t *regs, unsigned status)
{
    regs[REG_RAX] = status;
    regs[REG_EFL] = (regs[REG_EFL] & ~RFLAGS_ZF) | (status ? RFLAGS_ZF : 0);
}

static struct event accept_new_page(uint64_t address)
{
    if (memory_accept(address))
        return silent_aex(EDMM_ADD, knobs.page_add_ns);
    return no_aex(EDMM_OTHER);
}

static struct event enclu(greg_t *regs)
{
    const struct enclave *enclave = enclave_at(regs[REG_RIP]);
    void *rbx = (void *)regs[REG_RBX], *rcx = (void *)regs[REG_RCX];
    struct event event = no_aex(OVERHEAD);

    switch ((uint32_t)regs[REG_RAX]) {
    case EREPORT: ereport(enclave, rbx, rcx, (void *)regs[REG_RDX]); break;
    case EGETKEY: set_status(regs, egetkey(enclave, rbx, rcx)); break;
    case EACCEPT:
        /* Changes of type and permissions took effect with their ioctl. */
        if (*(uint64_t *)rbx & SECINFO_PENDING)
            event = accept_new_page(regs[REG_RCX]);
        else
            event = no_aex(EDMM_OTHER);
        set_status(regs, 0);
        break;
    case EACCEPTCOPY:
        event = accept_new_page(regs[REG_RCX]);
        memcpy(rcx, (const void *)regs[REG_RDX], PAGE);
        memory_change_perms(regs[REG_RCX], PAGE, 0, *(uint64_t *)rbx);
        set_status(regs, 0);
        break;
    case EEXIT: /* one that exits.c did not find */ regs[REG_RIP] = (greg_t)eexit; return event;
    case EMODPE:
        memory_change_perms(regs[REG_RCX], PAGE, SECINFO_PERMS, *(uint64_t *)rbx);
        event = no_aex(EDMM_OTHER);
        break;
    default: fatal("unsupported ENCLU leaf");
    }
    regs[REG_RIP] += ENCLU_BYTES;
    return event;
}

static struct event illegal_instruction(greg_t *regs)
{
    if (files_run_hook(regs))
        return no_aex(OVERHEAD);
    return trap(illegal_cause((const uint8_t *)regs[REG_RIP]), VEC_UD, SIGILL);
}

/* The page is mapped, but the EPCM refuses the access. Gramine's ledger counts that as a trap. */
static struct event unaccepted_page(greg_t *regs)
{
    if (!in_host_program)
        return trap(TRAP_OTHER, VEC_PF, SIGSEGV);
    regs[REG_ERR] |= PF_PRESENT | PF_SGX;
    return trap(EDMM_FAULT, VEC_PF, SIGSEGV);
}

static struct event page_fault(greg_t *regs)
{
    uint64_t site = shadow_site(regs[REG_RIP]);
    if (site) { /* The handler has left the instruction to be tried again. */
        regs[REG_RIP] = site;
        return no_aex(OVERHEAD);
    }
    switch (memory_fault(regs[REG_CR2], regs[REG_ERR])) {
    case FAULT_RETRY: return no_aex(OVERHEAD);
    case FAULT_FIRST_TOUCH: return silent_aex(FIRST_TOUCH, 0);
    case FAULT_RELOADED: return silent_aex(EPC_FAULT, knobs.epc_fault_ns);
    case FAULT_AUGMENTED: return silent_aex(EDMM_ADD, knobs.page_add_ns);
    case FAULT_UNACCEPTED: return unaccepted_page(regs);
    default: return trap(TRAP_OTHER, VEC_PF, SIGSEGV);
    }
}

static bool is_exception(int signal, const siginfo_t *info)
{
    return EXCEPTIONS & SIGNAL_BIT(signal) && info->si_code > 0;
}

struct event event_in_enclave(int signal, const siginfo_t *info, greg_t *regs)
{
    if (signal == TIMER_SIGNAL)
        return silent_aex(TIMER, 0);
    if (!is_exception(signal, info))
        return (struct event){ASYNC_SIGNAL, true, VEC_NONE, signal, 0};
    if (signal == SIGSYS) {
        regs[REG_RIP] -= 2; /* back to the SYSCALL */
        return trap(TRAP_SYSCALL, VEC_UD, SIGILL);
    }
    if (exception_is_enclu(signal, regs))
        return enclu(regs);
    if (signal == SIGILL)
        return illegal_instruction(regs);
    if (signal == SIGSEGV && regs[REG_TRAPNO] == VEC_PF)
        return page_fault(regs);
    return trap(TRAP_OTHER, regs[REG_TRAPNO], signal);
}

/* The EENTER or ERESUME of a runtime that does not use the vDSO. */
static bool enter_by_enclu(greg_t *regs)
{
    uint32_t leaf = regs[REG_RAX];
    if (!enclave_at(regs[REG_RBX]) || (leaf != EENTER && leaf != ERESUME))
        return false;
    if (leaf == EENTER) { /* eenter() expects a call. */
        regs[REG_RSP] -= sizeof(greg_t);
        *(greg_t *)regs[REG_RSP] = regs[REG_RIP] + ENCLU_BYTES;
    }
    regs[REG_RIP] = (greg_t)(leaf == EENTER ? eenter : eresume);
    return true;
}

bool event_consume_outside(int signal, const siginfo_t *info, greg_t *regs)
{
    if (signal == TIMER_SIGNAL)
        return true;
    if (!is_exception(signal, info))
        return false;

    const uint8_t *code = (const uint8_t *)regs[REG_RIP];
    if (signal == SIGILL && code[0] == MARK && code[1] == 0xa2) {
        if (in_host_program)
            host_program_cpuid(regs);
        else
            emulate_cpuid(regs);
        regs[REG_RIP] += 2;
        return true;
    }
    if (in_host_program && exception_is_enclu(signal, regs))
        return enter_by_enclu(regs);
    if (signal != SIGSEGV || regs[REG_TRAPNO] != VEC_PF)
        return false;
    /* An operand of an ENCLU leaf may have been evicted. */
    enum fault fault = memory_fault(regs[REG_CR2], regs[REG_ERR]);
    return fault != FAULT_REAL && fault != FAULT_UNACCEPTED;
}
