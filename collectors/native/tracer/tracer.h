/* Follows a native process tree with ptrace, and counts what would be expensive in an enclave:
 * system calls, time queries, CPUID, RDTSC and the mallocs of threads, each with its stack.
 *
 * It waits for any child, so it needs a process of its own. The tracees die with that process.
 * Functions that return int give 0 or a negative errno. */
#pragma once

#include "calls.h"
#include "tracee.h"

/* A thread's mallocs are watched up to this many; a hardware breakpoint takes microseconds. */
#define SGXPROF_MOST_MALLOCS 5000

struct sgxprof_traced_thread {
    uint32_t pid;
    uint32_t mallocs;
    uint64_t events[2];                   /* outside a server's load, and in it */
    struct sgxprof_pending_call *pending; /* NULL unless it lives */
};

struct sgxprof_traced_process {
    struct sgxprof_tracee *tracee; /* NULL unless it lives */
    uint32_t threads, most_threads;
};

/* A system call that changes the address space, as it is entered or as it returns. */
struct sgxprof_mapping_call {
    pid_t tid;
    bool has_returned;
    bool is_own_call; /* it is an mmap that glibc makes for itself, as for malloc */
    uint64_t arguments[6], result;
    struct sgxprof_call call;
};

/* Why `advance` returned. At the first four, `pid` stays stopped until the next call. */
enum sgxprof_pause {
    SGXPROF_PAUSE_FORKING,
    SGXPROF_PAUSE_LEAVING, /* its image, by exec or exit */
    SGXPROF_PAUSE_EXECUTED,
    SGXPROF_PAUSE_MAPPING, /* the tracer's `mapping` has the call */
    SGXPROF_PAUSE_IDLE, /* a signal arrived, or some time has passed */
    SGXPROF_PAUSE_ENDED,
};

struct sgxprof_tracer {
    pid_t root, held;
    bool instructions;            /* whether the vDSO is hidden, and CPUID and malloc are marked */
    bool follows_mappings;        /* whether it pauses as the address space changes */
    bool executed;                /* until the root's first exec, nothing is counted */
    int status;                   /* the root's, as from waitpid, or -1 while it lives */
    struct sgxprof_table threads; /* tid -> struct sgxprof_traced_thread */
    struct sgxprof_table processes; /* pid -> struct sgxprof_traced_process */
    struct sgxprof_table calls;     /* struct sgxprof_call -> struct sgxprof_call_totals */
    struct sgxprof_mapping_call mapping;
};

void sgxprof_tracer_init(struct sgxprof_tracer *tracer);
void sgxprof_tracer_deinit(struct sgxprof_tracer *tracer);

/* `root` is a child that is about to exec. For RDTSC to be counted, it must set PR_TSC_SIGSEGV. */
int sgxprof_tracer_attach(struct sgxprof_tracer *tracer, pid_t root, bool instructions);

int sgxprof_tracer_advance(struct sgxprof_tracer *tracer, struct sgxprof_profile *profile,
                           enum sgxprof_pause *pause_ret, uint32_t *pid_ret);
