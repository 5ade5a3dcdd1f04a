/* Enclave mode: the C half of the transitions in transition.S, and the asynchronous exit (AEX). */
#include <string.h>
#include <sys/mman.h>
#include <x86intrin.h>

#include "softsgx.h"

#define XSAVE_HEADER 512
#define XSAVE_FRAME_SIZE 480 /* where Linux notes the size of a signal frame's XSAVE area */
#define XFEATURE_PKRU 0x200
#define EXITINFO_HARDWARE 0x80000300
#define RFLAGS_INITIAL 0x202
/* Gramine puts its information for debuggers right above an enclave of 1024G, EDMM's default. */
#define GAP_ABOVE_ENCLAVE (1 << 20)

uint64_t eresume_site;
struct tcs **tcs_by_gs_page;

/* Holds the address of eexit(), within reach of the enclave's RIP-relative jumps. */
static const void **eexit_pointer;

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

void cpu_init(void)
{
    uint64_t end = enclave.secs.base + enclave.secs.size;
    tcs_by_gs_page = allocate(end / PAGE * sizeof *tcs_by_gs_page);
    uint64_t above = end + GAP_ABOVE_ENCLAVE;
    if (sys(mmap, above, PAGE, PROT_READ | PROT_WRITE,
            MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) < 0)
        fatal("the page above the enclave is taken");
    eexit_pointer = (const void **)above;
    *eexit_pointer = eexit;
}

void cpu_init_tcs(struct tcs *tcs)
{
    uint64_t base = enclave.secs.base;
    tcs->eenter = eenter;
    tcs->eresume = eresume;
    tcs->entry = base + tcs->oentry;
    tcs->entry_fs = base + tcs->ofsbase;
    tcs->ssa = base + tcs->ossa;
    tcs->frame_size = enclave.secs.ssa_frame_pages * PAGE;
    tcs_by_gs_page[(base + tcs->ogsbase) / PAGE] = tcs;
    memory_pin(tcs->ssa, tcs->nssa * tcs->frame_size);
}

/* Turns each "mov $EEXIT, %rax; enclu" into a jump to eexit(). */
void cpu_redirect_eexit(uint8_t *code, size_t size)
{
    static const uint8_t pattern[] = {0x48, 0xc7, 0xc0, EEXIT, 0, 0, 0, 0x0f, 0x01, 0xd7};
    uint8_t *end = code + size;
    while ((code = memmem(code, end - code, pattern, sizeof pattern))) {
        int64_t distance = (uint8_t *)eexit_pointer - (code + 6);
        if (distance > INT32_MAX)
            fatal("the enclave's entry code is too far from its end");
        memcpy(code, "\xff\x25", 2);
        memcpy(code + 2, &distance, 4);
        code[6] = 0x90;
    }
}

/* Called by eenter(). Returns the enclave's GS base. */
uint64_t cpu_before_eenter(struct tcs *tcs, uint64_t rsp, uint64_t rbp)
{
    if (tcs->cssa >= tcs->nssa)
        fatal("EENTER without a free SSA frame");
    struct gprsgx *gprs = ssa_gprs(tcs, tcs->cssa);
    gprs->ursp = rsp;
    gprs->urbp = rbp;
    tcs->host_fs = _readfsbase_u64();
    tcs->host_gs = _readgsbase_u64();
    ledger_total(EENTERS);
    return enclave.secs.base + tcs->ogsbase;
}

/* Called by eexit(). Returns the AEP. An exit from an exception handler belongs to its AEX. */
uint64_t cpu_after_eexit(struct tcs *tcs)
{
    enum cause cause = tcs->cssa ? tcs->aex_cause : OCALL;
    if (cause == OCALL)
        ledger_count(OCALL, 1);
    ledger_total(EEXITS);
    ledger_wait(cause, knobs.round_trip_ns);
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
    struct tcs *tcs = in_enclave(gs) ? tcs_by_gs_page[gs / PAGE] : NULL;

    if (between(regs[REG_RIP], eresume, eresume_end)) { /* undo */
        if (between(regs[REG_RIP], eresume, eresume_popped))
            tcs = (struct tcs *)regs[REG_RBX];
        else
            tcs->cssa++;
        use_host_segments(tcs);
        load_synthetic_state(context, tcs, eresume_site);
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
        if (enclave.secs.miscselect & MISC_EXINFO)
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
