/* Gives each of the enclave's threads a slot, copies the loader's counters into it, and handles the
 * signals of ticks and traps.
 *
 * The loader keeps a list for debuggers, with each TCS (the enclave's structure for a thread) and
 * the id of the thread that has it. Each thread also has a control block, its TCB, at %gs. */
#include <ucontext.h>

#include "probe.h"

#define MAX_THREADS 4096
#define HAS_RESTORER 0x04000000

typedef void handler(int signal, siginfo_t *info, void *context);

/* These are in the order of the loader's list. */
static struct thread *threads;
/* This caches each thread's index by the page of its TCS. */
static uint16_t by_page[2 * MAX_THREADS];
static struct probe_slot *workers;
/* This lock guards the coming and going of threads. It is private to the process, is never held
 * while waiting for sgxprof, and is never taken by a signal handler. */
static int busy;

bool threads_init(void) { return (threads = map_private(MAX_THREADS * sizeof(*threads))); }

static void lock(void)
{
    while (!SWAP_IF(busy, 0, 1))
        SYS(SYS_sched_yield);
}

static void unlock(void) { STORE(busy, 0); }

static const uint8_t *own_tcb(void)
{
    const uint8_t *tcb;
    __asm__ volatile("mov %%gs:0, %0" : "=r"(tcb));
    return tcb;
}

static uint64_t tcs_of(const uint8_t *tcb) { return FIELD(uint64_t, tcb, setup.tcb_tcs); }

static uint64_t counter(const uint8_t *tcb, size_t index)
{
    return ((const volatile uint64_t *)(tcb + setup.tcb_counters))[index];
}

static uint64_t listed_tcs(size_t index)
{
    bool exists = index < MAX_THREADS && index < setup.info_threads;
    return exists ? ((volatile uint64_t *)(setup.info + setup.info_tcs))[index] : 0;
}

static int listed_tid(size_t index)
{
    return ((volatile int *)(setup.info + setup.info_tids))[index];
}

bool threads_verify(void)
{
    enum { ARCH_GET_GS = 0x1004 };
    const uint8_t *tcb = NULL;
    SYS(SYS_arch_prctl, ARCH_GET_GS, &tcb);
    return is_mapped((uint64_t)tcb, setup.tcb_counters + PROBE_COUNTERS * sizeof(uint64_t)) &&
           is_mapped(setup.info, setup.info_tcs + setup.info_threads * sizeof(uint64_t)) &&
           own_tcb() == tcb && FIELD(uint64_t, setup.info, setup.info_aep) == bias + setup.aep &&
           listed_tid(0) == SYS(SYS_getpid) && listed_tcs(0) == tcs_of(tcb) &&
           counter(tcb, PROBE_EEXITS) == 1 && counter(tcb, PROBE_EENTERS) >= 1;
}

/* `number` is the index + 1 in the loader's list, or 0 for the exitless workers. */
static struct probe_slot *claim_slot(uint64_t number)
{
    for (size_t i = 0; i < PROBE_SLOTS; i++) {
        struct probe_slot *slot = &shared->slots[i];
        if (!SWAP_IF(slot->process, 0, process - shared->processes + 1))
            continue;
        slot->number = number;
        slot->tcs = number ? listed_tcs(number - 1) : 0;
        mark_used(&shared->slots_used, i);
        return slot;
    }
    STORE(shared->trouble, PROBE_NO_ROOM);
    return NULL;
}

/* The caller holds the lock. A thread that has left stays in the loader's list for a moment, and
 * must not be adopted again. */
static void adopt(size_t index)
{
    struct thread *thread = &threads[index];
    int tid = listed_tid(index);
    if (!tid || tid == thread->tid)
        return;
    if (!thread->slot)
        thread->slot = claim_slot(index + 1);
    if (!thread->slot)
        return;
    thread->tid = thread->slot->base.tid = tid;
    thread->slot->base.threads++;
    thread->aexs_at_trap = 0;
    thread->sampler.random += now_ns();
    thread->has_looked_again = false;
    if (!ticks_start(thread, index))
        STORE(shared->trouble, PROBE_NO_TIMER);
}

/* A thread that only computes makes no OCALL, so it would never adopt itself. */
void threads_adopt_new(void)
{
    lock();
    for (size_t index = 0; listed_tcs(index); index++)
        adopt(index);
    unlock();
}

static struct thread *find(const uint8_t *tcb)
{
    uint64_t tcs = tcs_of(tcb);
    uint16_t *guess = &by_page[tcs / 4096 % (2 * MAX_THREADS)];
    size_t index = LOAD(*guess);
    if (listed_tcs(index) != tcs) {
        for (index = 0; listed_tcs(index) != tcs; index++)
            if (!listed_tcs(index))
                return NULL;
        STORE(*guess, index);
    }
    return &threads[index];
}

struct thread *threads_own(void)
{
    const uint8_t *tcb = own_tcb();
    struct thread *thread = find(tcb);
    if (thread && !thread->tcb) {
        lock();
        adopt(thread - threads);
        thread->tcb = thread->slot ? tcb : NULL;
        unlock();
    }
    return thread && thread->tcb ? thread : NULL;
}

struct probe_slot *threads_workers(void)
{
    if (!LOAD(workers)) {
        lock();
        if (!workers)
            STORE(workers, claim_slot(0));
        STORE(process->has_workers, true);
        unlock();
    }
    return workers;
}

void threads_copy_counters(const struct thread *thread)
{
    for (size_t i = 0; i < PROBE_COUNTERS; i++)
        thread->slot->current[i] = counter(thread->tcb, i);
}

bool threads_leave(struct thread *thread, bool with_all)
{
    struct probe_slot *slot = thread->slot;
    bool is_last = true;
    ticks_stop(thread);
    lock();
    for (size_t i = 0; i < PROBE_COUNTERS; i++) {
        slot->current[i] = 0;
        slot->ended[i] += counter(thread->tcb, i);
    }
    thread->tcb = NULL;
    slot->base.tid = 0;
    for (struct thread *other = threads; listed_tcs(other - threads); other++) {
        is_last &= !other->slot || !other->slot->base.tid;
        if (with_all && other->tcb)
            threads_copy_counters(other);
    }
    unlock();
    return with_all || is_last;
}

/* After an AEX, a signal finds the thread where it is about to enter again. */
static bool was_inside(const ucontext_t *context)
{
    uint64_t address = context->uc_mcontext.gregs[REG_RIP] - bias;
    return address >= setup.aep && address < setup.aep_end;
}

/* The loader counts an AEX as it resumes, so a tick that a trap held back sees the same count. */
static enum probe_place place_of(const struct thread *thread, const ucontext_t *context)
{
    if (was_inside(context)) {
        bool is_trapping = counter(thread->tcb, PROBE_AEXS) + 1 == thread->aexs_at_trap;
        return is_trapping ? PROBE_TRAPPING : PROBE_INSIDE;
    }
    if (thread->asking)
        return PROBE_ASKING;
    return thread->slot->call ? PROBE_HOST : PROBE_CROSSING;
}

static void on_tick(int signal, siginfo_t *info, void *context)
{
    (void)signal;
    struct thread *thread = &threads[(unsigned)info->si_value.sival_int % MAX_THREADS];
    if (info->si_code != SI_TIMER || !thread->slot || !thread->slot->base.tid)
        return;
    STORE(thread->tcb, own_tcb());
    thread->signals++;
    threads_copy_counters(thread);
    uint64_t ticks = ticks_due(thread, info);
    ADD(thread->slot->ticks[place_of(thread, context)], ticks);
    if (ticks && was_inside(context) && setup.takes_stacks) {
        uint64_t weight = sampler_tick(&thread->sampler, ticks, setup.period_ns);
        if (weight) {
            ask_for_stack(thread, PROBE_TICK, weight, 0, thread->slot->file);
            ADD(thread->slot->ticks[PROBE_ASKING], ticks_due(thread, info));
        }
    }
    ticks_schedule_next(thread);
}

static void on_trap(int signal, siginfo_t *info, void *context)
{
    const uint8_t *tcb = was_inside(context) ? own_tcb() : NULL;
    struct thread *thread = tcb ? find(tcb) : NULL;
    if (thread && thread->slot && setup.takes_stacks)
        ask_if_sampled(thread, PROBE_TRAP, now_ns(), 0, 0);
    ((handler *)(bias + setup.trap_handler))(signal, info, context);
    if (thread)
        thread->aexs_at_trap = counter(tcb, PROBE_AEXS) + 1;
}

/* This takes the place of `on_trap` where `record --prove` delays the traps. */
static void on_delayed_trap(int signal, siginfo_t *info, void *context)
{
    struct thread *thread = was_inside(context) ? find(own_tcb()) : NULL;
    struct probe_slot *slot = thread ? thread->slot : NULL;
    if (slot)
        delays_begin(slot);
    on_trap(signal, info, context);
    if (slot)
        delays_end(slot);
}

void return_from_signal(void);
__asm__(".text; .hidden return_from_signal; return_from_signal: mov $15, %eax; syscall");

/* The handler runs on the signal stack, because after an AEX the half-built arguments of an OCALL
 * may lie below the host's stack pointer. It is installed through the loader's own function for
 * system calls, so that anything that intercepts that function knows of it. */
static void install(int signal, handler *function, unsigned long flags, uint64_t mask)
{
    const struct {
        handler *function;
        unsigned long flags;
        void (*restorer)(void);
        uint64_t mask;
    } action = {function, SA_SIGINFO | SA_ONSTACK | HAS_RESTORER | flags, return_from_signal, mask};
    long (*do_syscall)(long, ...) = (long (*)(long, ...))(bias + setup.do_syscall);
    do_syscall(SYS_rt_sigaction, signal, &action, NULL, sizeof(mask), 0L, 0L);
}

void threads_install_handlers(void)
{
    /* Gramine also tells by the interrupted address whether a thread was inside, so its signals
     * must not arrive while one of these handlers runs. */
    uint64_t mask = SIGNAL_BIT(SIGTERM) | SIGNAL_BIT(SIGCONT) | SIGNAL_BIT(TICK_SIGNAL);
    install(TICK_SIGNAL, on_tick, SA_RESTART, mask);
    handler *trap_handler = delays_cover(PROBE_TRAP) ? on_delayed_trap : on_trap;
    install(SIGILL, trap_handler, 0, mask);
    install(SIGSEGV, trap_handler, 0, mask);
    ticks_let_through();
}
