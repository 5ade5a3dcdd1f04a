/* Every signal passes through here before the loader or the host program sees it. */
#include <string.h>
#include <x86intrin.h>

#include "softsgx.h"

#define OWN_SIGNALS (EXCEPTIONS | SIGNAL_BIT(TIMER_SIGNAL))
#define RED_ZONE_BYTES 128
#define XSAVE_ALIGNMENT 64
#define XSAVE_EXTENDED_SIZE 468 /* where Linux notes how much of a signal frame the area takes */

/* What the process believes to be installed, where on_signal() stands in front of a handler. */
static struct kernel_sigaction actions[NSIG];

static bool is_on(const stack_t *stack, uint64_t address)
{
    return address - (uint64_t)stack->ss_sp < stack->ss_size;
}

/*
 * The emulator needs the signal stack, since a signal may find the thread on the enclave's. On
 * hardware a handler without SA_ONSTACK runs on the host's stack, over whatever lies below its
 * pointer. So the kernel's frame is moved there, and the handler returns through it.
 */
static _Noreturn void run_on_host_stack(const struct kernel_sigaction *action, int signal,
                                        siginfo_t *info, ucontext_t *context)
{
    uint8_t *frame = (uint8_t *)context - sizeof(void *); /* it starts with the return address */
    uint8_t *xsave = (uint8_t *)context->uc_mcontext.fpregs;
    uint8_t *end = xsave + *(const uint32_t *)(xsave + XSAVE_EXTENDED_SIZE);
    greg_t top = context->uc_mcontext.gregs[REG_RSP] - RED_ZONE_BYTES;
    int64_t shift = (top - (greg_t)end) & -XSAVE_ALIGNMENT;

    context->uc_mcontext.fpregs = (void *)(xsave + shift);
    memcpy(frame + shift, frame, end - frame);
    __asm__ volatile("mov %0, %%rsp; jmp *%1"
                     :
                     : "r"(frame + shift), "r"(action->handler), "D"(signal),
                       "S"((uint8_t *)info + shift), "d"((uint8_t *)context + shift)
                     : "memory");
    __builtin_unreachable();
}

static bool has_handler(const struct kernel_sigaction *action)
{
    return (uintptr_t)action->handler > (uintptr_t)SIG_IGN;
}

static bool belongs_on_host_stack(const struct kernel_sigaction *action, const ucontext_t *context)
{
    const stack_t *stack = &context->uc_stack;
    if (!is_on(stack, (uint64_t)context) || is_on(stack, context->uc_mcontext.gregs[REG_RSP]))
        return false;
    return !(action->flags & SA_ONSTACK) || stack->ss_size == OWN_SIGNAL_STACK_BYTES;
}

/* Does for a host program's handler what the kernel would have, without on_signal() in front. */
static void apply_flags_and_mask(int signal, const ucontext_t *context)
{
    uint64_t mask = *(const uint64_t *)&context->uc_sigmask | actions[signal].mask;
    if (!(actions[signal].flags & SA_NODEFER))
        mask |= SIGNAL_BIT(signal);
    if (actions[signal].flags & SA_RESETHAND)
        actions[signal].handler = NULL;
    mask &= ~OWN_SIGNALS;
    sys(rt_sigprocmask, SIG_SETMASK, &mask, 0, sizeof mask);
}

static void deliver(int signal, siginfo_t *info, ucontext_t *context)
{
    const struct kernel_sigaction action = actions[signal];
    if (has_handler(&action)) {
        info->si_signo = signal;
        if (in_host_program)
            apply_flags_and_mask(signal, context);
        if (belongs_on_host_stack(&action, context))
            run_on_host_stack(&action, signal, info, context);
        action.handler(signal, info, context);
        return;
    }
    bool is_ignored = action.handler && info->si_code <= 0; /* An exception cannot be. */
    if (is_ignored)
        return;
    const struct kernel_sigaction default_action = {0};
    sys(rt_sigaction, signal, &default_action, 0, sizeof default_action.mask);
    long tid = sys(gettid);
    sys(tkill, tid, signal);
}

static void on_signal(int signal, siginfo_t *info, void *context)
{
    greg_t *regs = ((ucontext_t *)context)->uc_mcontext.gregs;
    uint64_t start = __rdtsc();
    struct thread thread;

    if (!cpu_suspend(context, &thread)) {
        if (event_consume_outside(signal, info, regs)) {
            ledger_signal(OVERHEAD, signal);
            ledger_charge(OVERHEAD, 1, start);
        } else {
            deliver(signal, info, context);
        }
        return;
    }

    struct event event = event_in_enclave(signal, info, regs);
    if (event.aex)
        cpu_aex(&thread, event.cause, event.vector);
    ledger_signal(event.cause, signal);
    ledger_charge(event.cause, 1, start);
    if (!event.aex) {
        cpu_continue(&thread);
        return;
    }
    ledger_wait(event.cause, knobs.aex_ns + event.extra_ns);
    if (event.host_signal && !vdso_take_exception(regs, event.vector))
        deliver(event.host_signal, info, context);
}

/* Exceptions may nest, because the loader's handlers enter the enclave. Nothing else may. */
static long install(int signal, unsigned long flags, void *old)
{
    flags |= SA_SIGINFO | SA_ONSTACK | SA_RESTORER;
    if (EXCEPTIONS & SIGNAL_BIT(signal))
        flags |= SA_NODEFER;
    const struct kernel_sigaction action = {on_signal, flags, signal_return, ~EXCEPTIONS};
    return sys(rt_sigaction, signal, &action, old, sizeof action.mask);
}

/* A host program has run for a while, and may have handlers already. */
static void stand_in_front_of_handlers(void)
{
    for (int signal = 1; signal < NSIG; signal++) {
        bool is_the_c_librarys = signal > SIGSYS && signal < SIGRTMIN;
        if (is_the_c_librarys)
            continue;
        sys(rt_sigaction, signal, 0, &actions[signal], sizeof actions->mask);
        if (EXCEPTIONS & SIGNAL_BIT(signal))
            install(signal, 0, NULL);
        else if (has_handler(&actions[signal]))
            install(signal, actions[signal].flags, NULL);
    }
}

void signals_init(void)
{
    if (in_host_program)
        stand_in_front_of_handlers();
    install(SIGILL, 0, NULL);
    install(SIGSEGV, 0, NULL);
    install(SIGSYS, 0, NULL);
    install(TIMER_SIGNAL, SA_RESTART, NULL);
    signals_unblock_own();
}

void signals_unblock_own(void)
{
    uint64_t own = OWN_SIGNALS;
    sys(rt_sigprocmask, SIG_UNBLOCK, &own, 0, sizeof own);
}

long signals_sigaction(int signal, const struct kernel_sigaction *action,
                       struct kernel_sigaction *old)
{
    if (signal < 1 || signal >= NSIG)
        return sys(rt_sigaction, signal, action, old, sizeof action->mask);
    struct kernel_sigaction before = actions[signal];
    if (in_host_program && OWN_SIGNALS & SIGNAL_BIT(signal)) { /* on_signal() must stay. */
        if (action)
            actions[signal] = *action;
        if (old)
            *old = before;
        return 0;
    }
    bool is_handled = action && has_handler(action);
    if (is_handled)
        actions[signal] = *action;
    long result = is_handled ? install(signal, action->flags, old)
                             : sys(rt_sigaction, signal, action, old, sizeof action->mask);
    if (!result && old && old->handler == on_signal)
        *old = before;
    return result;
}
