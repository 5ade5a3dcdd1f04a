/* The memory that the probe, in every loader of a run, shares with sgxprof. It outlives a kill.
 *
 * It starts as all zeros. Only pages that are used take up memory.
 * collectors/runtimes/gramine/probe_memory.py has the same layout, and a test holds the two
 * together. Times are on CLOCK_MONOTONIC. Nothing here holds data that an OCALL carried. */
#pragma once

#include <stdint.h>

#define PROBE_KINDS 64 /* of OCALL. The last two stand for other events that have stacks. */
#define PROBE_TRAP (PROBE_KINDS - 2)
#define PROBE_TICK (PROBE_KINDS - 1)
#define PROBE_BINS 160 /* four for each doubling of the nanoseconds */
#define PROBE_PROCESSES 1024
#define PROBE_LANES 4096
#define PROBE_FILES 4096
#define PROBE_NAME_BYTES 480

/* What the probe may read from an OCALL's arguments, which begin with the thing named. */
enum probe_role {
    PROBE_PLAIN,
    PROBE_ON_FD,
    PROBE_READS, /* a descriptor; its result is the number of bytes */
    PROBE_WRITES,
    PROBE_OPENS, /* a path */
    PROBE_CLOSES,
    PROBE_MAPS,
    PROBE_MAKES_SOCKET,
    PROBE_MAKES_PIPE,
    PROBE_MAKES_EVENT,
    PROBE_BINDS, /* a descriptor and an address */
    PROBE_CONNECTS,
    PROBE_ACCEPTS,
    PROBE_WAITS,
    PROBE_FUTEX,
    PROBE_STARTS_THREAD,
    PROBE_EXITS,
};

/* Where a tick of CPU time found a thread. */
enum probe_place {
    PROBE_INSIDE,
    PROBE_TRAPPING, /* between an exception and the enclave's handler for it */
    PROBE_CROSSING, /* outside, and in no OCALL */
    PROBE_HOST,     /* in an OCALL */
    PROBE_ASKING,   /* for a stack, so the time is ours */
    PROBE_PLACES,
};

/* In the order of the host's TCB. */
enum { PROBE_EENTERS, PROBE_EEXITS, PROBE_AEXS, PROBE_SYNC, PROBE_ASYNC, PROBE_COUNTERS };

/* Why a loader runs without the probe, or a thread without its timer. */
enum probe_trouble {
    PROBE_NO_TROUBLE,
    PROBE_UNKNOWN_TABLE,
    PROBE_UNKNOWN_LAYOUT,
    PROBE_NO_ROOM,
    PROBE_NO_TIMER,
    PROBE_MEMORY_LIMIT,
};

/* This is not shared. It has addresses that the probe calls, so each loader reads its own copy from
 * a sealed file. */
struct probe_setup {
    uint64_t period_ns, takes_stacks;
    /* Addresses in the loader's file. */
    uint64_t entry, table, table_bytes, do_syscall, aep, aep_end, trap_handler, worker, worker_end;
    /* From layouts.toml. */
    uint64_t tcb_tcs, tcb_counters, info, info_aep, info_tids, info_tcs, info_threads, mmap_fd,
        futex_timeout, poll_timeout;
    struct {
        uint64_t address, role;
    } kinds[PROBE_KINDS];
    char loader[4096];
};

struct probe_process {
    uint64_t pid; /* 0 while free */
    uint64_t is_child;
    uint64_t started_ns, built_ns, ended_ns;
    uint64_t built_faults, ended_faults, built_cpu_ns, ended_cpu_ns;
    uint64_t opens; /* a file can be mapped only after this has grown */
    uint64_t has_workers; /* for exitless OCALLs */
};

enum { PROBE_IDLE, PROBE_ASKED, PROBE_TAKEN };

/* A thread waits outside its enclave until its stack has been read. */
struct probe_request {
    uint32_t state; /* a futex */
    uint32_t kind;
    uint64_t weight; /* the events that the stack stands for; 0 as the process ends */
    uint64_t host_ns, file;
    /* sgxprof's own: the id + 1 of the last tick's stack, and of the last that has a caller. */
    uint64_t last_tick, last_deep;
    uint64_t timer_tid; /* from sgxprof: the thread whose stack showed that it serves timers */
};

/* The threads that have had one TCS, one after the other; or all of a process's exitless workers.
 * So a program that starts threads without end needs no more room. */
struct probe_lane {
    uint64_t process; /* its index + 1, or 0 while free */
    uint64_t tcs;     /* 0 for the workers */
    uint64_t tid;     /* 0 between two threads */
    uint64_t slot;    /* in the loader's list, + 1; 0 for the workers */
    uint64_t threads;
    uint64_t ended[PROBE_COUNTERS], current[PROBE_COUNTERS]; /* earlier threads', and this one's */
    uint64_t ticks[PROBE_PLACES];
    uint64_t held_ns, asked_ns;   /* waiting for stacks so far; since when it does, or 0 */
    uint64_t host_ns;             /* in OCALLs that have returned */
    uint64_t has_limit;           /* its latest wait on a futex */
    uint64_t call, call_ns, file; /* the running OCALL's kind + 1 and start; the latest file */
    struct probe_request request;
    struct {
        uint64_t count, bytes, ns;
    } calls[PROBE_KINDS];
    uint64_t asked[PROBE_KINDS]; /* the weights of the stacks that were due, read or not */
    uint64_t bins[PROBE_KINDS][PROBE_BINS];
} __attribute__((aligned(4096)));

/* The first is for no file, and the last for all that found no room. Two may have the same name. */
struct probe_file {
    uint64_t opens, calls, read_bytes, written_bytes;
    char name[PROBE_NAME_BYTES];
};

struct probe_shared {
    uint64_t trouble, lanes_used, files_used;
    uint32_t doorbell;   /* a futex, which grows with each request */
    uint32_t unanswered; /* a request went unanswered, so none is made until sgxprof clears this */
    uint64_t asking[PROBE_LANES / 64];
    uint16_t files_by_hash[2 * PROBE_FILES];
    struct probe_process processes[PROBE_PROCESSES];
    struct probe_file files[PROBE_FILES];
    struct probe_lane lanes[PROBE_LANES];
};
