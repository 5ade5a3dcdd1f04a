/* Keeps a short history of what a server's threads did, from which sgxprof explains slow requests.
 *
 * The history is a ring of slices, as requests_shared.h describes them. Each slice has the CPU time
 * that the kernel gave its thread, which tells work from waiting, and both from the lack of a core.
 * Reading that takes two system calls, which is why a slice lasts at least a millisecond. */
#include <linux/futex.h>
#include <sys/resource.h>

#include "requests.h"

#define SHORTEST_SLICE_NS 1000000
/* The arguments of `futex` begin with an address, and then have the operation. */
#define FUTEX_OPERATION_OFFSET 8

/* These are a thread's totals at the start of its present slice. */
struct reading {
    uint64_t time_ns, cpu_ns, held_ns, traps, faults, blocks;
};

struct history {
    uint64_t tid;
    struct reading start;
    uint64_t ocalls, replies, host_ns; /* These cover the present slice. */
    uint64_t returned_ns;     /* The latest OCALL returned at this time. */
    struct period last_wait;
};

/* These are in the order of the slots. */
static struct history *histories;

bool slices_init(void) { return (histories = map_private(PROBE_SLOTS * sizeof(*histories))); }

struct period slices_last_wait(const struct probe_slot *slot)
{
    return histories[index_of(slot)].last_wait;
}

static struct reading read_totals(const struct probe_slot *slot, uint64_t time_ns)
{
    struct rusage used = {0};
    struct timespec cpu = {0};
    SYS(SYS_clock_gettime, CLOCK_THREAD_CPUTIME_ID, &cpu);
    SYS(SYS_getrusage, RUSAGE_THREAD, &used);
    return (struct reading){.time_ns = time_ns,
                            .cpu_ns = cpu.tv_sec * NS_PER_S + cpu.tv_nsec,
                            .held_ns = slot->base.held_ns,
                            .traps = slot->current[PROBE_SYNC],
                            .faults = used.ru_minflt + used.ru_majflt,
                            .blocks = used.ru_nvcsw};
}

static enum slice_wait wait_of(const struct served_call *call)
{
    if (call->connection)
        return SLICE_CLIENT;
    switch (call->role) {
    case PROBE_NEVER_WAITS: return SLICE_NONE;
    case PROBE_WAITS:
    case PROBE_ACCEPTS: return SLICE_EVENTS;
    case PROBE_FUTEX:
        if ((FIELD(int, call->arguments, FUTEX_OPERATION_OFFSET) & FUTEX_CMD_MASK) == FUTEX_WAKE)
            return SLICE_NONE;
        return call->slot->has_limit ? SLICE_SLEEP : SLICE_LOCK;
    default: return SLICE_IO;
    }
}

/* Ends the thread's present slice, whose tail the caller has described, and begins the next. */
static void end_slice(const struct probe_slot *slot, struct probe_slice slice)
{
    struct history *history = &histories[index_of(slot)];
    const struct reading start = history->start, end = read_totals(slot, slice.end_ns);
    slice.start_ns = start.time_ns;
    slice.cpu_ns = end.cpu_ns - start.cpu_ns;
    slice.held_ns = end.held_ns - start.held_ns;
    slice.host_ns = history->host_ns;
    slice.ocalls = history->ocalls;
    slice.replies = history->replies;
    slice.traps = end.traps - start.traps;
    slice.faults = end.faults - start.faults;
    slice.blocks = end.blocks - start.blocks;
    slice.pid = process->pid;
    slice.slot = index_of(slot);
    slice.number = slot->number;
    history->start = end;
    history->ocalls = history->replies = history->host_ns = 0;
    /* What a server does after its load must not push the load's slices out of the ring. */
    uint64_t until_ns = LOAD(shared->requests.until_ns);
    if (!until_ns || slice.start_ns < until_ns)
        shared->requests.slices[ADD(shared->requests.slice_count, 1) % PROBE_SLICES] = slice;
}

static bool keeps_slices(const struct served_call *call)
{
    return shared->requests.keeps_slow && !call->is_exitless;
}

void slices_before(const struct served_call *call)
{
    if (!keeps_slices(call))
        return;
    struct history *history = &histories[index_of(call->slot)];
    if (history->tid != call->slot->base.tid) {
        *history = (struct history){.tid = call->slot->base.tid,
                                    .start = read_totals(call->slot, call->start_ns)};
    } else if (call->start_ns - history->start.time_ns >= SHORTEST_SLICE_NS) {
        end_slice(call->slot,
                  (struct probe_slice){.tail_ns = history->returned_ns, .end_ns = call->start_ns});
    }
}

void slices_after(const struct served_call *call)
{
    struct history *history = &histories[index_of(call->slot)];
    if (call->role == PROBE_WAITS || call->role == PROBE_ACCEPTS)
        history->last_wait = (struct period){call->start_ns, call->end_ns};
    if (!keeps_slices(call) || !history->tid)
        return;
    history->returned_ns = call->end_ns;
    history->ocalls++;
    history->replies += call->begins_reply;
    if (call->end_ns - history->start.time_ns < SHORTEST_SLICE_NS) {
        history->host_ns += call->end_ns - call->start_ns;
        return;
    }
    end_slice(call->slot, (struct probe_slice){.tail_ns = call->start_ns,
                                               .end_ns = call->end_ns,
                                               .file = call->file,
                                               .call = call->kind + 1,
                                               .wait = wait_of(call)});
}
