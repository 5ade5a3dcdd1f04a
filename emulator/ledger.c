/* Injected delays, and the record of what the emulator did and how long it took. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <x86intrin.h>

#include "softsgx.h"

#define ADD(variable, amount) __atomic_fetch_add(&(variable), amount, __ATOMIC_RELAXED)

/* A longer gap between two reads of the TSC means that the thread was not running. */
#define LONGEST_STEP_NS 20000

static const char *const cause_names[CAUSES] = {
    "build",         "ocall",         "timer",      "async_signal", "trap_syscall",
    "trap_cpuid",    "trap_rdtsc",    "trap_other", "first_touch",  "epc_fault",
    "edmm_add",      "edmm_other",    "teardown",   "overhead",     "ecall",
    "runtime_ecall", "runtime_ocall", "edmm_ocall", "edmm_fault",
};

static struct {
    uint64_t count, signals, work_ticks, wait_ticks, signal_ticks;
} accounts[CAUSES];
static uint64_t totals[TOTALS];

uint64_t tsc_hz;
static uint64_t start_tsc;
static long pid;

/* These differ: a hypervisor intercepts #UD, for instance. */
static uint64_t sigill_ticks, sigsegv_ticks, other_signal_ticks;

static uint64_t to_ticks(uint64_t ns) { return (unsigned __int128)ns * tsc_hz / 1000000000; }

static uint64_t to_ns(uint64_t ticks) { return (unsigned __int128)ticks * 1000000000 / tsc_hz; }

/* Reads both clocks at nearly the same instant: the tightest of a few attempts. */
static void read_clocks(uint64_t *tsc, uint64_t *ns)
{
    uint64_t best = UINT64_MAX;
    *tsc = *ns = 0;
    for (int i = 0; i < 8; i++) {
        struct timespec now;
        uint64_t before = __rdtsc();
        clock_gettime(CLOCK_MONOTONIC, &now);
        uint64_t spread = __rdtsc() - before;
        if (spread < best) {
            best = spread;
            *tsc = before + spread / 2;
            *ns = now.tv_sec * 1000000000UL + now.tv_nsec;
        }
    }
}

static void skip_instruction(int signal, siginfo_t *info, void *context)
{
    (void)info;
    if (signal != SIGTRAP)
        ((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP] += 2;
}

/* The median cost of raising an exception and returning from its handler. */
static uint64_t measure_signal(int signal)
{
    const struct kernel_sigaction action = {skip_instruction, SA_SIGINFO | SA_RESTORER,
                                            signal_return, 0};
    struct kernel_sigaction old;
    sys(rt_sigaction, signal, &action, &old, sizeof action.mask);

    enum { SAMPLES = 15 };
    uint64_t sorted[SAMPLES];
    for (int n = 0; n < SAMPLES; n++) {
        uint64_t start = __rdtsc();
        if (signal == SIGILL)
            __asm__ volatile("ud2");
        else if (signal == SIGSEGV)
            __asm__ volatile("testl %%eax, (%%rax)" : : "a"(0UL) : "cc");
        else
            __asm__ volatile("int3");
        uint64_t ticks = __rdtsc() - start;
        int i = n;
        for (; i > 0 && sorted[i - 1] > ticks; i--)
            sorted[i] = sorted[i - 1];
        sorted[i] = ticks;
    }
    sys(rt_sigaction, signal, &old, 0, sizeof old.mask);
    return sorted[SAMPLES / 2];
}

void ledger_init(void)
{
    uint64_t start_ns, tsc, ns;
    read_clocks(&start_tsc, &start_ns);
    do
        read_clocks(&tsc, &ns);
    while (ns - start_ns < 500000);
    tsc_hz = (unsigned __int128)(tsc - start_tsc) * 1000000000 / (ns - start_ns);

    if (knobs.ledger) {
        pid = sys(getpid);
        sigill_ticks = measure_signal(SIGILL);
        sigsegv_ticks = measure_signal(SIGSEGV);
        other_signal_ticks = measure_signal(SIGTRAP);
    }
    ledger_charge(OVERHEAD, 0, start_tsc);
}

/* A host program's child goes on without exec, and writes a line of its own. */
void ledger_restart_in_child(void)
{
    memset(accounts, 0, sizeof accounts);
    memset(totals, 0, sizeof totals);
    start_tsc = __rdtsc();
    pid = sys(getpid);
}

void ledger_count(enum cause cause, uint64_t count) { ADD(accounts[cause].count, count); }

/* Records `count` events and the time since `start`, which must not span a ledger_wait(). */
void ledger_charge(enum cause cause, uint64_t count, uint64_t start)
{
    ledger_count(cause, count);
    ADD(accounts[cause].work_ticks, __rdtsc() - start);
}

/* Records a host signal, whose delivery takes kernel time that a handler cannot see. */
void ledger_signal(enum cause cause, int signal)
{
    uint64_t ticks = signal == SIGILL    ? sigill_ticks
                     : signal == SIGSEGV ? sigsegv_ticks
                                         : other_signal_ticks;
    ADD(accounts[cause].signals, 1);
    ADD(accounts[cause].signal_ticks, ticks);
}

void ledger_total(enum total total) { ADD(totals[total], 1); }

/* Burns `ns` of CPU time. */
void ledger_wait(enum cause cause, uint64_t ns)
{
    if (!ns)
        return;
    uint64_t previous = __rdtsc(), spent = 0;
    uint64_t wanted = to_ticks(ns), longest_step = to_ticks(LONGEST_STEP_NS);
    while (spent < wanted) {
        uint64_t now = __rdtsc();
        if (now - previous < longest_step)
            spent += now - previous;
        previous = now;
    }
    ADD(accounts[cause].wait_ticks, spent);
}

/* Appends one line of JSON, with one write so that processes can share the file. */
void ledger_write(void)
{
    static bool written;
    static char line[4096];
    if (!knobs.ledger || sys(getpid) != pid || __atomic_test_and_set(&written, __ATOMIC_RELAXED))
        return;

    size_t length = snprintf(line, sizeof line,
                             "{\"pid\":%ld,\"wall_ns\":%lu,\"eenter\":%lu,\"eexit\":%lu,"
                             "\"aex\":%lu,\"evictions\":%lu,\"causes\":{",
                             pid, to_ns(__rdtsc() - start_tsc), totals[EENTERS], totals[EEXITS],
                             totals[AEXS], totals[EVICTIONS]);
    int causes = in_host_program ? CAUSES : OVERHEAD + 1;
    for (int i = 0; i < causes; i++) {
        uint64_t wait_ns = to_ns(accounts[i].wait_ticks);
        uint64_t signal_ns = to_ns(accounts[i].signal_ticks);
        uint64_t ns = wait_ns + signal_ns + to_ns(accounts[i].work_ticks);
        length += snprintf(line + length, sizeof line - length,
                           "\"%s\":{\"count\":%lu,\"ns\":%lu,\"wait_ns\":%lu,"
                           "\"signals\":%lu,\"signal_ns\":%lu}%s",
                           cause_names[i], accounts[i].count, ns, wait_ns, accounts[i].signals,
                           signal_ns, i + 1 < causes ? "," : "}}\n");
    }

    long fd = sys(open, knobs.ledger, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (fd < 0 || sys(write, fd, line, length) != (long)length)
        fatal("cannot write the file named by SOFTSGX_LEDGER");
}
