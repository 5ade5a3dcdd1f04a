/* The enclave's threads: their lanes, their counters, and the signals that they get. */
#include <ucontext.h>

#include "probe.h"

#define MAX_THREADS 4096
#define HAS_RESTORER 0x04000000

typedef void handler(int signal, siginfo_t *info, void *context);

/* By their index in the loader's list, and that by the page of their TCS. */
static struct thread *threads;
static uint16_t by_page[2 * MAX_THREADS];
static struct probe_lane *workers;
/* Guards threads' coming and going. Signal handlers never take it. */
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

static bool is_mapped(uint64_t address, size_t size)
{
    return !SYS(SYS_msync, address & -4096, address % 4096 + size, 0);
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

static struct probe_lane *claim_lane(uint64_t slot)
{
    for (uint64_t i = 0, used; i < PROBE_LANES; i++) {
        if (!SWAP_IF(shared->lanes[i].process, 0, process - shared->processes + 1))
            continue;
        shared->lanes[i].slot = slot;
        shared->lanes[i].tcs = slot ? listed_tcs(slot - 1) : 0;
        while ((used = LOAD(shared->lanes_used)) <= i)
            SWAP_IF(shared->lanes_used, used, i + 1);
        return &shared->lanes[i];
    }
    STORE(shared->trouble, PROBE_NO_ROOM);
    return NULL;
}

/* With the lock. A thread that has left stays in the loader's list for a moment. */
static void adopt(size_t index)
{
    struct thread *thread = &threads[index];
    int tid = listed_tid(index);
    if (!tid || tid == thread->tid || !(thread->lane = thread->lane ?: claim_lane(index + 1)))
        return;
    thread->tid = thread->lane->tid = tid;
    thread->lane->threads++;
    thread->aexs_at_trap = 0;
    thread->sampler.random += now_ns();
    thread->has_looked_again = false;
    if (!ticks_start(thread, index))
        STORE(shared->trouble, PROBE_NO_TIMER);
}

/* A thread that only computes would never come by itself. */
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
        thread->tcb = thread->lane ? tcb : NULL;
        unlock();
    }
    return thread && thread->tcb ? thread : NULL;
}

struct probe_lane *threads_workers(void)
{
    if (!LOAD(workers)) {
        lock();
        STORE(workers, workers ?: claim_lane(0));
        STORE(process->has_workers, true);
        unlock();
    }
    return workers;
}

void threads_copy_counters(const struct thread *thread)
{
    for (size_t i = 0; i < PROBE_COUNTERS; i++)
        thread->lane->current[i] = counter(thread->tcb, i);
}

bool threads_leave(struct thread *thread, bool with_all)
{
    struct probe_lane *lane = thread->lane;
    bool is_last = true;
    ticks_stop(thread);
    lock();
    for (size_t i = 0; i < PROBE_COUNTERS; i++) {
        lane->current[i] = 0;
        lane->ended[i] += counter(thread->tcb, i);
    }
    thread->tcb = NULL;
    lane->tid = 0;
    for (struct thread *other = threads; listed_tcs(other - threads); other++) {
        is_last &= !other->lane || !other->lane->tid;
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
    if (was_inside(context))
        return counter(thread->tcb, PROBE_AEXS) + 1 == thread->aexs_at_trap ? PROBE_TRAPPING
                                                                            : PROBE_INSIDE;
    return thread->asking ? PROBE_ASKING : thread->lane->call ? PROBE_HOST : PROBE_CROSSING;
}

static void on_tick(int signal, siginfo_t *info, void *context)
{
    (void)signal;
    struct thread *thread = &threads[(unsigned)info->si_value.sival_int % MAX_THREADS];
    if (info->si_code != SI_TIMER || !thread->lane || !thread->lane->tid)
        return;
    STORE(thread->tcb, own_tcb());
    thread->signals++;
    threads_copy_counters(thread);
    uint64_t ticks = ticks_due(thread, info);
    ADD(thread->lane->ticks[place_of(thread, context)], ticks);
    if (ticks && was_inside(context) && setup.takes_stacks) {
        uint64_t weight = sampler_tick(&thread->sampler, ticks, setup.period_ns);
        if (weight) {
            ask_for_stack(thread, PROBE_TICK, weight, 0, thread->lane->file);
            ADD(thread->lane->ticks[PROBE_ASKING], ticks_due(thread, info));
        }
    }
    ticks_schedule_next(thread);
}

static void on_trap(int signal, siginfo_t *info, void *context)
{
    const uint8_t *tcb = was_inside(context) ? own_tcb() : NULL;
    struct thread *thread = tcb ? find(tcb) : NULL;
    if (thread && thread->lane) {
        uint64_t weight =
            setup.takes_stacks
                ? sampler_event(&thread->sampler, PROBE_TRAP, now_ns(), 0, thread->lane->held_ns)
                : 0;
        if (weight)
            ask_for_stack(thread, PROBE_TRAP, weight, 0, 0);
    }
    ((handler *)(bias + setup.trap_handler))(signal, info, context);
    if (thread)
        thread->aexs_at_trap = counter(tcb, PROBE_AEXS) + 1;
}

void return_from_signal(void);
__asm__(".text; .hidden return_from_signal; return_from_signal: mov $15, %eax; syscall");

/* On the signal stack: after an AEX, half-built arguments of an OCALL may lie below the host's
 * stack pointer. And by the loader's own function, so that whatever stands behind it knows. */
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
    /* Gramine tells "inside" by the address too, so its signals must not find a thread in ours. */
    uint64_t mask = SIGNAL_BIT(SIGTERM) | SIGNAL_BIT(SIGCONT) | SIGNAL_BIT(TICK_SIGNAL);
    install(TICK_SIGNAL, on_tick, SA_RESTART, mask);
    install(SIGILL, on_trap, 0, mask);
    install(SIGSEGV, on_trap, 0, mask);
    ticks_let_through();
}
