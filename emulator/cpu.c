/* Enclave mode: the C half of the transitions in transition.S, and the asynchronous exit (AEX). */
#include <string.h>
#include <x86intrin.h>

#include "softsgx.h"

#define XSAVE_HEADER 512
#define XSAVE_FRAME_SIZE 480 /* where Linux notes the size of a signal frame's XSAVE area */
#define XFEATURE_PKRU 0x200
#define EXITINFO_HARDWARE 0x80000300
#define RFLAGS_INITIAL 0x202
#define USER_GIGABYTES (1UL << (47 - GIGABYTE_SHIFT))

uint64_t eresume_site;
/* For each gigabyte that holds a GS base, a table by page. eexit() reads it too. */
struct tcs **tcs_tables[USER_GIGABYTES];

static const int context_index[16] = {
    REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI,
    REG_R8,  REG_R9,  REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15,
};

static uint8_t *ssa_frame(const struct tcs *tcs, unsigned index)
{
    return (uint8_t *)(tcs->ssa + index * tcs->frame_size);
}

static struct gprsgx *ssa_gprs(const struct tcs *tcs, unsigned index)
{
    return (struct gprsgx *)ssa_frame(tcs, index + 1) - 1;
}

static struct tcs *tcs_by_gs(uint64_t gs)
{
    if (!enclave_at(gs) || !tcs_tables[gs >> GIGABYTE_SHIFT])
        return NULL;
    return tcs_tables[gs >> GIGABYTE_SHIFT][gs / PAGE % PAGES_PER_GIGABYTE];
}

static void register_tcs(struct tcs *tcs, uint64_t gs)
{
    static bool busy;
    struct tcs ***table = &tcs_tables[gs >> GIGABYTE_SHIFT];
    lock(&busy);
    if (!*table)
        *table = allocate(PAGES_PER_GIGABYTE * sizeof **table);
    (*table)[gs / PAGE % PAGES_PER_GIGABYTE] = tcs;
    unlock(&busy);
}

void cpu_init_tcs(const struct enclave *enclave, struct tcs *tcs)
{
    uint64_t base = enclave->secs.base;
    tcs->eenter = eenter;
    tcs->eresume = eresume;
    tcs->entry = base + tcs->oentry;
    tcs->entry_fs = base + tcs->ofsbase;
    tcs->entry_gs = base + tcs->ogsbase;
    tcs->ssa = base + tcs->ossa;
    tcs->frame_size = enclave->secs.ssa_frame_pages * PAGE;
    tcs->has_exinfo = enclave->secs.miscselect & MISC_EXINFO;
    register_tcs(tcs, tcs->entry_gs);
    memory_pin(tcs->ssa, tcs->nssa * tcs->frame_size);
}

/*
 * A CPU in enclave mode never lets a load overtake a store whose address is unknown. Switching that
 * at every entry and exit would cost two system calls, so the thread's other code runs so too. A
 * kernel refuses if it has settled the matter for all processes, and the enclave then runs as they
 * do.
 */
void cpu_disable_store_bypass(void)
{
    if (knobs.ssbd)
        sys(prctl, PR_SET_SPECULATION_CTRL, PR_SPEC_STORE_BYPASS, PR_SPEC_DISABLE);
}

/* A call's whole round trip is paid for as it begins. */
static void begin_call(enum cause cause)
{
    if (cause == CAUSES)
        return;
    ledger_count(cause, 1);
    ledger_wait(cause, knobs.round_trip_ns);
}

/* The entry into an exception handler belongs to its AEX. */
static void enter_from_host_program(const struct tcs *tcs, uint64_t rdi)
{
    host_program_prepare_thread();
    if (!tcs->cssa) {
        begin_call(calls_cause_of_entry(rdi));
        return;
    }
    if (tcs->aex_cause == TRAP_CPUID || tcs->aex_cause == TRAP_RDTSC) {
        struct gprsgx *trapped = ssa_gprs(tcs, 0);
        trapped->rip = shadow_of(trapped->rip);
    }
    ledger_wait(tcs->aex_cause, knobs.round_trip_ns);
}

/* Called by eenter(). Returns the enclave's GS base. */
uint64_t cpu_before_eenter(struct tcs *tcs, uint64_t rsp, uint64_t rbp, uint64_t rdi)
{
    if (tcs->cssa >= tcs->nssa)
        fatal("EENTER without a free SSA frame");
    if (in_host_program)
        enter_from_host_program(tcs, rdi);
    struct gprsgx *gprs = ssa_gprs(tcs, tcs->cssa);
    gprs->ursp = rsp;
    gprs->urbp = rbp;
    tcs->host_fs = _readfsbase_u64();
    tcs->host_gs = _readgsbase_u64();
    ledger_total(EENTERS);
    return tcs->entry_gs;
}

/* Called by eexit(). Returns the AEP. An exit from an exception handler belongs to its AEX. */
uint64_t cpu_after_eexit(struct tcs *tcs, uint64_t rdi)
{
    ledger_total(EEXITS);
    if (in_host_program)
        begin_call(calls_cause_of_exit(rdi));
    else if (tcs->cssa)
        ledger_wait(tcs->aex_cause, knobs.round_trip_ns);
    else
        begin_call(OCALL);
    return tcs->aep;
}

static void use_host_segments(const struct tcs *tcs)
{
    _writefsbase_u64(tcs->host_fs);
    _writegsbase_u64(tcs->host_gs);
}

/* The registers that the host sees after an AEX. */
static void load_synthetic_state(ucontext_t *context, const struct tcs *tcs, uint64_t rip)
{
    greg_t *regs = context->uc_mcontext.gregs;
    const struct gprsgx *gprs = ssa_gprs(tcs, tcs->cssa - 1);
    for (int i = 0; i < 16; i++)
        regs[context_index[i]] = 0;
    regs[REG_RAX] = ERESUME;
    regs[REG_RBX] = (greg_t)tcs;
    regs[REG_RCX] = tcs->aep;
    regs[REG_RSP] = gprs->ursp;
    regs[REG_RBP] = gprs->urbp;
    regs[REG_RIP] = rip;
    regs[REG_EFL] = RFLAGS_INITIAL;

    context->uc_mcontext.fpregs->mxcsr = _MM_MASK_MASK;
    *(uint64_t *)((uint8_t *)context->uc_mcontext.fpregs + XSAVE_HEADER) &= XFEATURE_PKRU;
}

static bool between(greg_t rip, const char *start, const char *end)
{
    return rip >= (greg_t)start && rip < (greg_t)end;
}

/*
 * The first step of handling any signal: gives the handler the host's segment bases. Returns
 * whether the thread was in the enclave, and if so cpu_aex() or cpu_continue() must follow.
 */
bool cpu_suspend(ucontext_t *context, struct thread *thread)
{
    greg_t *regs = context->uc_mcontext.gregs;
    uint64_t fs = _readfsbase_u64(), gs = _readgsbase_u64();
    struct tcs *tcs = tcs_by_gs(gs);

    if (between(regs[REG_RIP], eresume, eresume_end)) { /* undo */
        if (between(regs[REG_RIP], eresume, eresume_popped))
            tcs = (struct tcs *)regs[REG_RBX];
        else
            tcs->cssa++;
        use_host_segments(tcs);
        load_synthetic_state(context, tcs, eresume_site ?: tcs->aep);
        return false;
    }
    if (!tcs)
        return false;

    use_host_segments(tcs);
    if (between(regs[REG_RIP], eexit, eexit_switched)) { /* finish */
        regs[REG_RAX] = (greg_t)tcs;
        regs[REG_RIP] = (greg_t)eexit_switched;
        return false;
    }
    if (between(regs[REG_RIP], eenter_switched, eexit)) { /* finish */
        fs = tcs->entry_fs;
        regs[REG_RAX] = tcs->cssa;
        regs[REG_RCX] = tcs->host_return;
        regs[REG_RIP] = tcs->entry;
    }
    *thread = (struct thread){tcs, context, fs, gs};
    return true;
}

/* Lets the thread go on in the enclave when the handler returns. No libc calls may follow. */
void cpu_continue(const struct thread *thread)
{
    _writefsbase_u64(thread->fs);
    _writegsbase_u64(thread->gs);
}

/* Saves the thread in its SSA frame, so that the handler returns to the AEP. */
void cpu_aex(const struct thread *thread, enum cause cause, int vector)
{
    struct tcs *tcs = thread->tcs;
    const greg_t *regs = thread->context->uc_mcontext.gregs;
    const uint8_t *xsave = (const uint8_t *)thread->context->uc_mcontext.fpregs;
    struct gprsgx *gprs = ssa_gprs(tcs, tcs->cssa);

    memcpy(ssa_frame(tcs, tcs->cssa), xsave, *(const uint32_t *)(xsave + XSAVE_FRAME_SIZE));
    for (int i = 0; i < 16; i++)
        gprs->regs[i] = regs[context_index[i]];
    gprs->rflags = regs[REG_EFL];
    gprs->rip = regs[REG_RIP];
    gprs->fsbase = thread->fs;
    gprs->gsbase = thread->gs;

    if (vector == VEC_GP || vector == VEC_PF) {
        if (tcs->has_exinfo)
            ((struct exinfo *)gprs)[-1] =
                (struct exinfo){vector == VEC_PF ? regs[REG_CR2] : 0, regs[REG_ERR], 0};
        else
            vector = VEC_NONE;
    }
    gprs->exitinfo = vector == VEC_NONE ? 0 : EXITINFO_HARDWARE | vector;

    if (tcs->cssa++ == 0)
        tcs->aex_cause = cause;
    load_synthetic_state(thread->context, tcs, tcs->aep);
    ledger_total(AEXS);
}
