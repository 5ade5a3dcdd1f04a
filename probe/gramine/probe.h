/* Gramine's probe is a library that sgxprof preloads into Gramine's untrusted loader, which is the
 * ordinary process that builds an enclave and serves its OCALLs. It counts OCALLs and ticks of CPU
 * time, and holds threads so that sgxprof can read their stacks.
 *
 * The loader's threads share one TLS, and its exitless workers have 8 KiB of stack. So after the
 * constructor nothing here may use malloc, errno, thread-local data or a large frame. */
#pragma once

#include <signal.h>

#include "../common/clock.h"
#include "../common/sampler.h"
#include "../libos/notices.h"
#include "shared.h"

#define SIGNAL_BIT(signal) (UINT64_C(1) << ((signal)-1))
#define TICK_SIGNAL SIGPROF
/* The probe keeps track of the descriptors below this number, which is the kernel's usual limit. */
#define MAX_FDS (1 << 20)

/* This is the part of a thread slot that stays in the loader's private memory. */
struct thread {
    struct probe_slot *slot;
    const uint8_t *tcb;        /* This is NULL unless a thread is known to be in the slot. */
    int tid;                   /* The id stays here after the thread has ended. */
    int timer;                 /* This is negative if the thread has no timer. */
    volatile bool asking;      /* The thread is waiting for its stack to be read. */
    volatile uint64_t signals; /* The timer has signalled the thread this often. */
    uint64_t aexs_at_trap;     /* This is the count of AEXs at the latest trap, + 1. */
    /* These are the next tick and the start of its period, in the thread's CPU time. */
    uint64_t tick_ns, period_start_ns;
    bool has_looked_again; /* timer_thread.c ended the thread's last wait. */
    struct sampler sampler;
    struct sampler_kind sampler_kinds[PROBE_KINDS];
};

extern struct probe_setup setup;
extern struct probe_shared *shared;
extern struct probe_process *process;
/* Adding this to an address in the loader's file gives the address in memory. */
extern uint64_t bias;

/* Reads a field that may be unaligned, as those in the arguments of OCALLs are. */
#define FIELD(type, base, offset)                                                                  \
    ({                                                                                             \
        type value_;                                                                               \
        memcpy(&value_, (const uint8_t *)(base) + (offset), sizeof(value_));                       \
        value_;                                                                                    \
    })

static inline bool is_mapped(uint64_t address, size_t size)
{
    return !SYS(SYS_msync, address & -4096, address % 4096 + size, 0);
}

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
/* Puts the probe in front of each entry of the loader's table of OCALLs. Returns false, with
 * nothing changed, unless every entry is a known function. */
bool calls_wrap(char **childrens_environment);

/* threads.c */
/* Returns false if there is no memory for the table of threads. */
bool threads_init(void);
/* Returns whether the loader is laid out as `setup` says. It works only in the first OCALL. */
bool threads_verify(void);
void threads_install_handlers(void);
/* These return the calling thread and the exitless workers' slot, or NULL if there is no room. */
struct thread *threads_own(void);
struct probe_slot *threads_workers(void);
/* Gives a slot and a timer to each thread that the loader has started since the last call. */
void threads_adopt_new(void);
/* Copies the loader's counters for a thread into its slot. */
void threads_copy_counters(const struct thread *thread);
/* Notes that the calling thread is about to exit, alone or `with_all` others. Returns whether the
 * process ends with it. */
bool threads_leave(struct thread *thread, bool with_all);

/* ticks.c */
/* Starts the thread's timer, whose signals carry `number`. Returns false if the kernel gives none.
 */
bool ticks_start(struct thread *thread, int number);
void ticks_stop(struct thread *thread);
/* The signal's handler calls this for the number of ticks since its last call, which may be 0. */
uint64_t ticks_due(struct thread *thread, const siginfo_t *info);
/* The signal's handler calls this as it ends. */
void ticks_schedule_next(const struct thread *thread);
/* Blocks the timer's signal for the calling thread. Returns false if it was blocked already. */
bool ticks_hold_back(void);
void ticks_let_through(void);

/* interruptions.c */
/* Returns false if there is no memory for the table of descriptors. */
bool interruptions_init(void);
/* Returns true unless it is certain that a signal cannot change the result of this OCALL. */
bool interruptions_possible(enum probe_role role, const void *arguments);
/* Forgets what is known of a descriptor. It must be called before every close of one. */
void interruptions_forget(int fd);

/* timer_thread.c */
/* Returns whether sgxprof has seen that this thread serves the program's timers. */
bool timer_thread_is(const struct thread *thread);
/* Makes that thread's `poll` OCALL, and returns its result. */
long timer_thread_wait(struct thread *thread, long (*poll)(void *), void *arguments);

/* files.c */
/* Returns false if there is no memory for the table of descriptors. */
bool files_init(void);
/* Returns the number of the file that an OCALL is about to use, or 0. */
uint64_t files_of(enum probe_role role, const void *arguments);
/* Returns the name of the file that an OCALL is about to use or open, or "". */
const char *files_name_of(enum probe_role role, const void *arguments);
/* Counts a finished OCALL for that file, or for the one that it opened, and returns which. */
uint64_t files_note(enum probe_role role, const void *arguments, long result, uint64_t file);

/* requests.c, whose other functions are in requests.h */
/* Returns false if there is no memory for the tables with which requests are timed. */
bool requests_init(void);

/* delays.c */
/* Returns whether sgxprof has asked for a delay in this kind of OCALL, or in PROBE_TRAP. */
bool delays_cover(unsigned kind);
/* Returns whether this is a spelling of the name of the one file whose OCALLs are delayed. */
bool delays_cover_file(const char *name);
/* Each of these spends half of one event's delay: on leaving the enclave, and before entering. */
void delays_begin(struct probe_slot *slot);
void delays_end(struct probe_slot *slot);

/* asking.c */
/* Holds the thread until sgxprof has read its stack, or until the deadline for that. */
void ask_for_stack(struct thread *thread, unsigned kind, uint64_t weight, uint64_t host_ns,
                   uint64_t file);
/* Does the same for a notice of the LibOS's helper, and returns the answer to that. */
uint64_t ask_about_notice(struct thread *thread, unsigned kind, uint64_t word);
/* Does the same for an OCALL or a trap that ended at `time_ns`, if the sampler chooses it. */
void ask_if_sampled(struct thread *thread, unsigned kind, uint64_t time_ns, uint64_t host_ns,
                    uint64_t file);
