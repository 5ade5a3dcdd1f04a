/* Stands in for each entry of the loader's table of OCALLs, and counts and times each call. */
#include <errno.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <unistd.h>

#include "requests.h"

typedef long ocall(void *arguments);

static struct entry {
    ocall *function;
    unsigned kind;
    enum probe_role role;
} entries[PROBE_KINDS];
static ocall **table;
static size_t entry_count;
static char **original_environment;
static bool has_begun;

static void read_usage(uint64_t *faults_ret, uint64_t *cpu_ns_ret)
{
    struct rusage used = {0};
    SYS(SYS_getrusage, RUSAGE_SELF, &used);
    *faults_ret = used.ru_minflt + used.ru_majflt;
    *cpu_ns_ret = (used.ru_utime.tv_sec + used.ru_stime.tv_sec) * NS_PER_S +
                  (used.ru_utime.tv_usec + used.ru_stime.tv_usec) * 1000;
}

/* Runs at the first OCALL, which comes as soon as the enclave is built. The enclave has its copy of
 * the environment by then, so LD_PRELOAD is put back for the loader's children. Returns false,
 * with the loader's own table restored, if the loader is not laid out as sgxprof described. */
static bool begin(void)
{
    if (!threads_verify()) {
        for (size_t i = 0; i < entry_count; i++)
            table[i] = entries[i].function;
        STORE(shared->trouble, PROBE_UNKNOWN_LAYOUT);
        return false;
    }
    has_begun = true;
    environ = original_environment;
    threads_install_handlers();
    read_usage(&process->built_faults, &process->built_cpu_ns);
    STORE(process->built_ns, now_ns());
    return true;
}

static void before_exit(struct thread *thread, const void *arguments)
{
    if (!threads_leave(thread, FIELD(int, arguments, sizeof(int))))
        return;
    if (setup.takes_stacks)
        ask_for_stack(thread, PROBE_TICK, 0, 0, 0);
    read_usage(&process->ended_faults, &process->ended_cpu_ns);
    STORE(process->ended_ns, now_ns());
}

/* Makes an OCALL in a run without stacks. Before Linux 5.10 the CPU-time timer's signal can end a
 * wait, which the application must not notice, so the call is repeated. A signal of Gramine's own
 * stays noted in its TCB, and ends the second attempt at once. */
static long call_through_ticks(const struct entry *entry, struct thread *thread, void *arguments)
{
    bool may_repeat = entry->role == PROBE_WAITS || entry->role == PROBE_FUTEX ||
                      entry->role == PROBE_READS || entry->role == PROBE_WRITES ||
                      entry->role == PROBE_ACCEPTS;
    for (;;) {
        uint64_t signals = thread->signals;
        long result = entry->function(arguments);
        if (result != -EINTR || !may_repeat || signals == thread->signals)
            return result;
    }
}

/* Makes an OCALL in a run with stacks, whose timer fires while the thread is blocked too. Its
 * signal would end a wait or cut a write short, so it is held back until such a call is over. */
static long call_without_ticks(const struct entry *entry, struct thread *thread, void *arguments)
{
    /* A new thread would inherit the mask, and the kernel restarts clone() by itself. */
    if (entry->role == PROBE_STARTS_THREAD || !interruptions_possible(entry->role, arguments))
        return entry->function(arguments);
    bool holds_back = ticks_hold_back();
    long result;
    if (entry->role == PROBE_WAITS && timer_thread_is(thread))
        result = timer_thread_wait(thread, entry->function, arguments);
    else
        result = entry->function(arguments);
    if (holds_back)
        ticks_let_through();
    return result;
}

static long call_host(const struct entry *entry, struct thread *thread, void *arguments)
{
    if (!thread)
        return entry->function(arguments);
    if (setup.takes_stacks)
        return call_without_ticks(entry, thread, arguments);
    return call_through_ticks(entry, thread, arguments);
}

/* Makes and counts an OCALL. `thread` is NULL for an exitless worker, which has no timer. */
static long count_call(const struct entry *entry, struct probe_slot *slot, struct thread *thread,
                       void *arguments)
{
    /* The call is counted first, since it may never return. */
    ADD(slot->calls[entry->kind].count, 1);
    if (entry->role == PROBE_EXITS && thread) {
        before_exit(thread, arguments);
        return entry->function(arguments);
    }
    uint64_t file = files_of(entry->role, arguments);
    uint64_t start_ns = now_ns();
    if (thread) {
        threads_copy_counters(thread);
        if (file)
            slot->file = file;
        slot->call_ns = start_ns;
        if (entry->role == PROBE_FUTEX)
            slot->has_limit = FIELD(uint64_t, arguments, setup.futex_timeout) != UINT64_MAX;
        STORE(slot->call, entry->kind + 1);
    }
    long result;
    uint64_t end_ns;
    if (requests_follow(entry->kind)) {
        struct served_call call = {.role = entry->role,
                                   .kind = entry->kind,
                                   .arguments = arguments,
                                   .slot = slot,
                                   .is_exitless = !thread,
                                   .file = file,
                                   .start_ns = start_ns};
        requests_before(&call);
        result = call_host(entry, thread, arguments);
        end_ns = call.end_ns = now_ns();
        requests_after(&call, result);
    } else {
        result = call_host(entry, thread, arguments);
        end_ns = now_ns();
    }
    uint64_t host_ns = end_ns - start_ns;

    STORE(slot->call, 0);
    slot->host_ns += host_ns;
    ADD(slot->calls[entry->kind].ns, host_ns);
    ADD(slot->bins[entry->kind][bin_of(host_ns)], 1);
    if ((entry->role == PROBE_READS || entry->role == PROBE_WRITES) && result > 0)
        ADD(slot->calls[entry->kind].bytes, result);
    file = files_note(entry->role, arguments, result, file);
    if (file)
        slot->file = file;
    if (entry->role == PROBE_STARTS_THREAD)
        threads_adopt_new();
    if (thread && setup.takes_stacks)
        ask_if_sampled(thread, entry->kind, end_ns, host_ns, file);
    return result;
}

/* An exitless worker has inherited the first thread's TCB, so only its caller tells it apart. */
static bool is_worker(uint64_t caller)
{
    return caller - bias - setup.worker < setup.worker_end - setup.worker;
}

static long serve(const struct entry *entry, void *arguments, uint64_t caller)
{
    if (!has_begun && !begin())
        return entry->function(arguments);
    /* Even a thread that has no slot must do this, since the next descriptor may be a socket. */
    if (entry->role == PROBE_CLOSES && setup.takes_stacks)
        interruptions_forget(FIELD(int, arguments, 0));
    struct thread *thread = NULL;
    struct probe_slot *slot = NULL;
    if (is_worker(caller))
        slot = threads_workers();
    else if ((thread = threads_own()))
        slot = thread->slot;
    if (!slot)
        return entry->function(arguments);
    if (thread && (uint64_t)arguments & NOTICE_FLAG)
        return ask_about_notice(thread, entry->kind, (uint64_t)arguments);
    return count_call(entry, slot, thread, arguments);
}

/* Serves a kind of OCALL that `record --prove` delays. No other kind comes this way, and so none
 * pays for it. An exitless OCALL has no transition, and gets no delay. */
static long serve_with_delay(const struct entry *entry, void *arguments, uint64_t caller)
{
    bool is_chosen = has_begun && !is_worker(caller);
    if (is_chosen && *setup.delayed_file)
        is_chosen = delays_cover_file(files_name_of(entry->role, arguments));
    struct thread *thread = is_chosen ? threads_own() : NULL;
    if (!thread)
        return serve(entry, arguments, caller);
    delays_begin(thread->slot);
    long result = serve(entry, arguments, caller);
    delays_end(thread->slot);
    return result;
}

/* An entry is told nothing but its arguments, so each needs a function of its own. These macros
 * define 64 of each sort, which are numbered in octal. */
#define EIGHT(each, n)                                                                             \
    each(n##0) each(n##1) each(n##2) each(n##3) each(n##4) each(n##5) each(n##6) each(n##7)
#define EVERY(each)                                                                                \
    EIGHT(each, 00)                                                                                \
    EIGHT(each, 01)                                                                                \
    EIGHT(each, 02) EIGHT(each, 03) EIGHT(each, 04) EIGHT(each, 05) EIGHT(each, 06) EIGHT(each, 07)
#define DEFINE(octal)                                                                              \
    static long entry_##octal(void *arguments)                                                     \
    {                                                                                              \
        return serve(&entries[octal], arguments, (uint64_t)__builtin_return_address(0));           \
    }                                                                                              \
    static long delaying_entry_##octal(void *arguments)                                            \
    {                                                                                              \
        uint64_t caller = (uint64_t)__builtin_return_address(0);                                   \
        return serve_with_delay(&entries[octal], arguments, caller);                               \
    }
#define LIST(octal) entry_##octal,
#define LIST_DELAYING(octal) delaying_entry_##octal,

EVERY(DEFINE)
static ocall *const stand_ins[PROBE_KINDS] = {EVERY(LIST)};
static ocall *const delaying_stand_ins[PROBE_KINDS] = {EVERY(LIST_DELAYING)};

static bool identify(ocall *function, struct entry *entry_ret)
{
    for (unsigned kind = 0; kind < PROBE_TRAP; kind++) {
        uint64_t address = setup.kinds[kind].address;
        if (address && bias + address == (uint64_t)function) {
            *entry_ret = (struct entry){function, kind, setup.kinds[kind].role};
            return true;
        }
    }
    return false;
}

bool calls_wrap(char **childrens_environment)
{
    table = (ocall **)(bias + setup.table);
    entry_count = setup.table_bytes / sizeof(*table);
    original_environment = childrens_environment;
    for (size_t i = 0; i < entry_count; i++)
        if (i == PROBE_KINDS || !identify(table[i], &entries[i]))
            return false;
    for (size_t i = 0; i < entry_count; i++)
        table[i] = delays_cover(entries[i].kind) ? delaying_stand_ins[i] : stand_ins[i];
    return true;
}
