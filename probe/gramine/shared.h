/* The memory that Gramine's probe, in every loader of a run, shares with sgxprof.
 *
 * It starts as all zeros and outlives a killed loader. Only pages that are used take up memory.
 * collectors/runtimes/gramine/probing/memory.py declares the same layout, and a test holds the two
 * together. Times are on CLOCK_MONOTONIC. Nothing here holds data that an OCALL carried. */
#pragma once

#include "../common/shared.h"
#include "requests_shared.h"

/* There is room for this many kinds of event. The last two are traps and ticks of CPU time, and
 * the others are the kinds of OCALL. */
#define PROBE_KINDS 64
#define PROBE_TRAP (PROBE_KINDS - 2)
#define PROBE_TICK (PROBE_KINDS - 1)
#define PROBE_PROCESSES 1024
#define PROBE_SLOTS 4096
#define PROBE_FILES 4096
#define PROBE_NAME_BYTES 480

/* An OCALL's role tells the probe what the call does, and what it may read from the arguments. */
enum probe_role {
    PROBE_PLAIN,
    PROBE_NEVER_WAITS, /* No signal can end such a call early. */
    PROBE_ON_FD,       /* The arguments begin with a descriptor. */
    PROBE_READS,       /* They begin with a descriptor, and the result is a number of bytes. */
    PROBE_WRITES,
    PROBE_OPENS, /* They begin with a path. */
    PROBE_CLOSES,
    PROBE_MAPS,
    PROBE_MAKES_SOCKET,
    PROBE_MAKES_PIPE,
    PROBE_MAKES_EVENT,
    PROBE_BINDS, /* They begin with a descriptor and an address. */
    PROBE_CONNECTS,
    PROBE_ACCEPTS,
    PROBE_WAITS,
    PROBE_FUTEX,
    PROBE_STARTS_THREAD,
    PROBE_EXITS,
};

/* A tick of CPU time finds a thread in one of these places. */
enum probe_place {
    PROBE_INSIDE,
    PROBE_TRAPPING, /* It is between an exception and the enclave's handler for that. */
    PROBE_CROSSING, /* It is outside the enclave, and in no OCALL. */
    PROBE_HOST,     /* It is in an OCALL. */
    PROBE_ASKING,   /* It is asking for a stack, so the time is sgxprof's and not the program's. */
    PROBE_PLACES,
};

/* The loader keeps these counters, in this order, in each thread's control block (TCB). */
enum { PROBE_EENTERS, PROBE_EEXITS, PROBE_AEXS, PROBE_SYNC, PROBE_ASYNC, PROBE_COUNTERS };

/* This is sgxprof's description of the loader. It has addresses that the probe calls, so it is not
 * in the shared memory: each loader reads its own copy from a sealed file. */
struct probe_setup {
    uint64_t period_ns, takes_stacks;
    /* These are addresses in the loader's file. The AEP is the code that resumes after an AEX. */
    uint64_t entry, table, table_bytes, do_syscall, aep, aep_end, trap_handler, worker, worker_end;
    /* These locate fields of the TCB, of the loader's block of information for debuggers, and of
     * the arguments of four OCALLs. */
    uint64_t tcb_tcs, tcb_counters, info, info_aep, info_tids, info_tcs, info_threads, mmap_fd,
        futex_timeout, poll_timeout, recv_control;
    /* These are the kinds of the OCALLs with which a server uses its sockets. */
    uint64_t listen_kind, recv_kind, send_kind;
    /* `record --prove` adds this delay to each event of the kinds whose bits are set. If a file is
     * named, only the OCALLs on that file get it. */
    uint64_t delay_ns, delayed_kinds;
    char delayed_file[PROBE_NAME_BYTES];
    struct {
        uint64_t address, role;
    } kinds[PROBE_KINDS];
    char loader[4096];
};

/* Each loader has one of these. It is filled in as the loader starts, builds its enclave and ends.
 */
struct probe_process {
    uint64_t pid; /* This is 0 while the record is free. */
    uint64_t is_child;
    uint64_t started_ns, built_ns, ended_ns;
    uint64_t built_faults, ended_faults, built_cpu_ns, ended_cpu_ns;
    uint64_t opens;       /* A new file can have been mapped only if this count has grown. */
    uint64_t has_workers; /* Worker threads make exitless OCALLs for this enclave. */
};

/* A slot counts for the threads that have had one TCS (the enclave's structure for a thread), one
 * after the other. One more slot counts for all of a process's exitless workers. */
struct probe_slot {
    uint64_t process; /* This is the index + 1 of its process, or 0 while the slot is free. */
    uint64_t tcs;     /* This is 0 for the workers. */
    uint64_t number;  /* This is its index + 1 in the loader's list, or 0 for the workers. */
    struct slot_base base;
    /* These are the loader's counters, for earlier threads and for the present one. */
    uint64_t ended[PROBE_COUNTERS], current[PROBE_COUNTERS];
    uint64_t ticks[PROBE_PLACES];
    uint64_t host_ns;        /* The OCALLs that have returned took this long. */
    uint64_t has_limit;      /* The latest wait on a futex had a time limit. */
    uint64_t call, call_ns;  /* These are the running OCALL's kind + 1, or 0, and its start. */
    uint64_t file;           /* The thread used this file last. */
    uint64_t requested_file; /* The stack that is being asked for belongs to this file. */
    /* sgxprof writes the next three. The first two are the id + 1 of the last tick's stack, and of
     * the last stack with a caller. The third is the thread, if it serves the program's timers. */
    uint64_t last_tick, last_deep, timer_tid;
    /* A request may carry a notice of the LibOS's helper (libos/notices.h), and gets an answer. */
    uint64_t notice, answer;
    struct {
        uint64_t count, bytes, ns;
    } calls[PROBE_KINDS];
    uint64_t asked[PROBE_KINDS]; /* These sum the weights of all stacks that were due. */
    uint64_t bins[PROBE_KINDS][PROBE_BINS];
    uint64_t delayed, delay_ns; /* This many events got a delay, and all those took this long. */
} __attribute__((aligned(4096)));

/* The first record stands for no file, and the last for all files that found no room. Two records
 * may have the same name. */
struct probe_file {
    uint64_t opens, calls, read_bytes, written_bytes;
    char name[PROBE_NAME_BYTES];
};

struct probe_shared {
    uint64_t trouble, slots_used, files_used;
    struct doorbell doorbell;
    uint64_t asking[PROBE_SLOTS / 64]; /* A slot's bit is set when it has a new request. */
    uint16_t files_by_hash[2 * PROBE_FILES];
    struct probe_process processes[PROBE_PROCESSES];
    struct probe_file files[PROBE_FILES];
    struct probe_slot slots[PROBE_SLOTS];
    struct probe_requests requests __attribute__((aligned(4096)));
};
