/* The probe: a library that is preloaded into Gramine's untrusted loader.
 *
 * The loader's threads share one TLS, and its exitless workers have 8 KiB of stack. So after the
 * constructor nothing here may use malloc, errno, thread-local data or a large frame. */
#pragma once

#include <signal.h>
#include <stdbool.h>
#include <stddef.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/syscall.h>
#include <time.h>

#include "shared.h"

#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)
#define STORE(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELEASE)
#define ADD(place, amount) __atomic_fetch_add(&(place), amount, __ATOMIC_RELAXED)
#define SWAP_IF(place, old, new) __sync_bool_compare_and_swap(&(place), old, new)
#define NS_PER_S UINT64_C(1000000000)
#define SIGNAL_BIT(signal) (UINT64_C(1) << ((signal)-1))
#define TICK_SIGNAL SIGPROF

#ifndef SAMPLER_KINDS
#define SAMPLER_KINDS PROBE_KINDS
#endif

/* Which of a thread's events get a stack. Starts as all zeros. */
struct sampler {
    uint64_t random, cost_ns;
    uint64_t events, sampled_ns; /* since the last stack that was chosen by count, and when */
    double recent_events, recent_free_ns; /* sums that decay with each such stack */
    uint64_t held_ns;                     /* the lane's, at that time */
    uint64_t ticks;                       /* that no stack stands for yet */
    struct {
        uint64_t seen, gap, passed, forced_ns;
    } kinds[SAMPLER_KINDS];
};

/* The private half of a lane. */
struct thread {
    struct probe_lane *lane;
    const uint8_t *tcb; /* NULL unless a thread is known to be in the lane */
    int tid, timer;     /* the id outlasts the thread; the timer's is negative if there is none */
    volatile bool asking;
    volatile uint64_t signals;
    uint64_t aexs_at_trap; /* + 1 */
    /* In the thread's CPU time: its next tick, and the start of the period that this lies in. */
    uint64_t tick_ns, period_start_ns;
    bool has_looked_again; /* its last wait was ended by timer_thread.c */
    struct sampler sampler;
};

extern struct probe_setup setup;
extern struct probe_shared *shared;
extern struct probe_process *process;
extern uint64_t bias; /* of the loader */

static inline long raw_syscall(long number, long a, long b, long c, long d)
{
    register long r10 __asm__("r10") = d;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(a), "S"(b), "d"(c), "r"(r10)
                     : "rcx", "r11", "memory");
    return number;
}

#define SYS_(number, a, b, c, d, ...)                                                              \
    raw_syscall(number, (long)(a), (long)(b), (long)(c), (long)(d))
#define SYS(...) SYS_(__VA_ARGS__, 0, 0, 0, 0)

static inline uint64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * NS_PER_S + now.tv_nsec;
}

static inline unsigned bin_of(uint64_t ns)
{
    unsigned doublings = 63 - __builtin_clzll(ns | 4);
    return MIN(4 * doublings + ((ns | (ns < 4) << 2) >> (doublings - 2) & 3), PROBE_BINS - 1);
}

/* OCALLs' arguments are packed. */
#define FIELD(type, base, offset)                                                                  \
    ({                                                                                             \
        type value_;                                                                               \
        memcpy(&value_, (const uint8_t *)(base) + (offset), sizeof(value_));                       \
        value_;                                                                                    \
    })

/* Returns zeroed memory, or NULL. Large tables are not static, since those would count against the
 * limits of every process that loads the library, and of a loader that runs without the probe. */
static inline void *map_private(size_t size_bytes)
{
    void *memory =
        mmap(NULL, size_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return memory == MAP_FAILED ? NULL : memory;
}

/* environment.c */
/* Takes `library` out of LD_PRELOAD, and returns the environment as it was, or NULL. */
char **environment_hide(const char *library);

/* calls.c */
/* False, with nothing changed, unless every entry of the loader's table is a known function. */
bool calls_wrap(char **childrens_environment);

/* threads.c */
/* False if there is no memory for its table. */
bool threads_init(void);
/* Whether the loader is laid out as `setup` says. Only for the first OCALL. */
bool threads_verify(void);
void threads_install_handlers(void);
/* These return NULL if there is no room. */
struct thread *threads_own(void);
struct probe_lane *threads_workers(void);
void threads_adopt_new(void);
void threads_copy_counters(const struct thread *thread);
/* Returns whether the process ends with it. */
bool threads_leave(struct thread *thread, bool with_all);

/* ticks.c */
/* Starts the thread's timer, whose signals carry `number`. False if the kernel gives none. */
bool ticks_start(struct thread *thread, int number);
void ticks_stop(struct thread *thread);
/* The signal's handler calls the first for the ticks since its last call, which may be none, and
 * the second as it ends. */
uint64_t ticks_due(struct thread *thread, const siginfo_t *info);
void ticks_schedule_next(const struct thread *thread);
/* These block and unblock the signal for the calling thread. False if it was blocked already. */
bool ticks_hold_back(void);
void ticks_let_through(void);

/* timer_thread.c */
/* Whether sgxprof has seen that this thread serves the program's timers. */
bool timer_thread_is(const struct thread *thread);
/* Makes that thread's `poll` OCALL, and returns its result. */
long timer_thread_wait(struct thread *thread, long (*poll)(void *), void *arguments);

/* files.c */
/* False if there is no memory for its table. */
bool files_init(void);
/* Before an OCALL: the file that it is about to use, or 0. */
uint64_t files_of(enum probe_role role, const void *arguments);
/* After it: counts it for that file, or for the one that it opened, and returns which. */
uint64_t files_note(enum probe_role role, const void *arguments, long result, uint64_t file);

/* sampler.c: pure, so that it can be tested by itself. Each returns the weight, or 0 for no stack.
 */
uint64_t sampler_event(struct sampler *sampler, unsigned kind, uint64_t now_ns, uint64_t host_ns,
                       uint64_t held_ns);
uint64_t sampler_tick(struct sampler *sampler, uint64_t ticks, uint64_t period_ns);
void sampler_note_cost(struct sampler *sampler, uint64_t cost_ns);
uint64_t sampler_random(struct sampler *sampler, uint64_t limit);

/* asking.c */
/* Holds the thread until sgxprof has read its stack. */
void ask_for_stack(struct thread *thread, unsigned kind, uint64_t weight, uint64_t host_ns,
                   uint64_t file);
