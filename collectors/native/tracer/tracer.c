/* Runs the ptrace loop that counts a native program's system calls and instructions.
 * tracer.h has the contracts. */
#include "tracer.h"

#include <errno.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "../kernel.h"
#include "../unwind/cleanup.h"

/* Some milliseconds' worth, after which the caller gets to handle its signals. */
#define STOPS_AT_A_TIME 256
#define SYSCALL_STOP (SIGTRAP | 0x80)
#define MAX_ERRNO 4095
/* The kernel's own codes for a call that will be made again. */
#define IS_RESTART(result) ((result) <= -512 && (result) >= -516)

struct sgxprof_pending_call {
    bool active, is_own_call;
    uint64_t arguments[6];
    struct sgxprof_call call;
};

/* One thread in a ptrace stop. Its pointers last until a thread or a process is added. */
struct stop {
    pid_t tid;
    struct sgxprof_traced_thread *thread;
    struct sgxprof_traced_process *process;
    struct user_regs_struct registers;
};

void sgxprof_tracer_init(struct sgxprof_tracer *tracer)
{
    *tracer = (struct sgxprof_tracer){.status = -1};
    sgxprof_table_init(&tracer->threads, sizeof(struct sgxprof_traced_thread));
    sgxprof_table_init(&tracer->processes, sizeof(struct sgxprof_traced_process));
    sgxprof_table_init(&tracer->calls, sizeof(struct sgxprof_call_totals));
}

void sgxprof_tracer_deinit(struct sgxprof_tracer *tracer)
{
    for (uint32_t id = 0; id < tracer->threads.count; id++)
        free(((struct sgxprof_traced_thread *)sgxprof_table_value(&tracer->threads, id))->pending);
    for (uint32_t id = 0; id < tracer->processes.count; id++)
        sgxprof_tracee_destroy(
            ((struct sgxprof_traced_process *)sgxprof_table_value(&tracer->processes, id))->tracee);
    sgxprof_table_deinit(&tracer->threads);
    sgxprof_table_deinit(&tracer->processes);
    sgxprof_table_deinit(&tracer->calls);
}

int sgxprof_tracer_attach(struct sgxprof_tracer *tracer, pid_t root, bool instructions)
{
    long options = PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACECLONE | PTRACE_O_TRACEFORK |
                   PTRACE_O_TRACEVFORK | PTRACE_O_TRACEEXEC;
    /* A program whose instructions have been changed cannot go on alone. Any other must. */
    if (instructions)
        options |= PTRACE_O_EXITKILL;
    tracer->root = root;
    tracer->instructions = instructions;
    return ptrace(PTRACE_SEIZE, root, NULL, options) ? -errno : 0;
}

static void *find(struct sgxprof_table *table, uint32_t key)
{
    uint32_t id;
    return sgxprof_table_intern(table, &key, sizeof(key), &id) ? NULL
                                                               : sgxprof_table_value(table, id);
}

static int load_image(struct sgxprof_tracer *tracer, struct sgxprof_profile *profile,
                      struct stop *stop)
{
    sgxprof_tracee_destroy(stop->process->tracee);
    if (!(stop->process->tracee = sgxprof_tracee_create(stop->thread->pid)))
        return -ENOMEM;
    return tracer->executed ? sgxprof_tracee_find_code(stop->process->tracee, profile, stop->tid,
                                                       tracer->instructions)
                            : 0;
}

/* Also meets new threads and processes, whose first stop can come before their parent's. */
static int identify(struct sgxprof_tracer *tracer, struct sgxprof_profile *profile,
                    struct stop *stop)
{
    struct sgxprof_traced_thread *thread = stop->thread = find(&tracer->threads, stop->tid);
    if (!thread)
        return -ENOMEM;
    bool is_new = !thread->pending;
    if (is_new)
        thread->pid = sgxprof_process_of(stop->tid);
    struct sgxprof_traced_process *process = stop->process = find(&tracer->processes, thread->pid);
    if (!process || (is_new && !(thread->pending = calloc(1, sizeof(*thread->pending)))))
        return -ENOMEM;
    if (!is_new)
        return 0;
    if (++process->threads > process->most_threads)
        process->most_threads = process->threads;
    if (!process->tracee)
        return load_image(tracer, profile, stop);
    if (tracer->instructions)
        sgxprof_tracee_watch_malloc(process->tracee, stop->tid);
    return 0;
}

static int forget(struct sgxprof_tracer *tracer, pid_t tid)
{
    struct sgxprof_traced_thread *thread = find(&tracer->threads, tid);
    if (!thread)
        return -ENOMEM;
    if (!thread->pending)
        return 0;
    free(thread->pending);
    thread->pending = NULL;
    struct sgxprof_traced_process *process = find(&tracer->processes, thread->pid);
    if (process && !--process->threads) {
        sgxprof_tracee_destroy(process->tracee);
        process->tracee = NULL;
    }
    return 0;
}

/* In a static program, only the function that maps malloc's arenas is recognised. */
static bool is_in_glibc(const struct sgxprof_location *caller)
{
    if (!caller->module)
        return false;
    if (strstr(caller->module->path, "/libc.so.") || strstr(caller->module->path, "/libc-2."))
        return true;
    const struct sgxprof_symbol *function =
        caller->frame ? sgxprof_module_function(caller->module, caller->address) : NULL;
    return function && strstr(function->name, "new_heap");
}

static int take_stack(struct sgxprof_profile *profile, struct stop *stop, struct sgxprof_call *call)
{
    struct sgxprof_tracee *tracee = stop->process->tracee;
    struct sgxprof_sample sample;
    int error = sgxprof_tracee_unwind(tracee, profile, &stop->registers, &sample);
    if (error)
        return error;
    stop->thread->pending->is_own_call =
        call->number == SYS_mmap && sample.stack.depth > 1 &&
        is_in_glibc(sgxprof_profile_location(profile, sample.stack.locations[1]));
    const struct sgxprof_counts counts = {.samples = 1};
    return sgxprof_profile_count(profile, &tracee->space, &sample.stack, counts, &call->stack);
}

/* Addresses are given up as a call is entered, and gained as it returns. In that order no other
 * thread can be seen to get them too early, and their pages can still be looked at. */
static void pause_if_mapping(struct sgxprof_tracer *tracer, const struct stop *stop,
                             enum sgxprof_pause *pause_ret)
{
    const struct sgxprof_pending_call *pending = stop->thread->pending;
    int number = pending->call.number;
    /* glibc clears the stack of a thread that ends. */
    bool may_clear = number == SYS_madvise && (int)pending->arguments[2] == MADV_DONTNEED;
    bool may_give_up =
        number == SYS_munmap || number == SYS_mremap || number == SYS_brk || may_clear;
    bool may_gain =
        number == SYS_mmap || number == SYS_mremap || number == SYS_brk || number == SYS_mprotect;
    /* The helper that samples malloc asks for a stack by this call. */
    bool may_ask = number == SYS_sched_yield;
    if (!tracer->follows_mappings || !(pending->active ? may_give_up || may_ask : may_gain))
        return;
    tracer->mapping = (struct sgxprof_mapping_call){
        .tid = stop->tid,
        .has_returned = !pending->active,
        .is_own_call = pending->is_own_call,
        .result = stop->registers.rax,
        .call = pending->call,
    };
    memcpy(tracer->mapping.arguments, pending->arguments, sizeof(pending->arguments));
    *pause_ret = SGXPROF_PAUSE_MAPPING;
}

static int count(struct sgxprof_tracer *tracer, struct sgxprof_profile *profile, struct stop *stop,
                 const struct sgxprof_call *call, const uint64_t *arguments, int64_t result)
{
    uint32_t id;
    size_t size = offsetof(struct sgxprof_call, target) + strlen(call->target) + 1;
    if (sgxprof_table_intern(&tracer->calls, call, size, &id))
        return -ENOMEM;
    sgxprof_call_add(call, stop->tid, arguments, result, sgxprof_table_value(&tracer->calls, id));
    stop->thread->events[profile->in_load]++;
    return 0;
}

static int on_syscall(struct sgxprof_tracer *tracer, struct sgxprof_profile *profile,
                      struct stop *stop, enum sgxprof_pause *pause_ret)
{
    struct sgxprof_pending_call *pending = stop->thread->pending;
    struct sgxprof_call *call = &pending->call;
    const struct user_regs_struct *r = &stop->registers;
    int64_t result = r->rax;
    if (pending->active) {
        pending->active = false;
        call->failed = r->rax >= (uint64_t)-MAX_ERRNO;
        if (IS_RESTART(result))
            return 0;
        if (call->number == SYS_mmap && pending->arguments[2] & PROT_EXEC && *call->target &&
            sgxprof_tracee_find_code(stop->process->tracee, profile, stop->tid,
                                     tracer->instructions))
            return -ENOMEM;
        pause_if_mapping(tracer, stop, pause_ret);
        return count(tracer, profile, stop, call, pending->arguments, result);
    }
    /* On entry the kernel presets this result. Anything else ends the root's first exec. */
    if (result != -ENOSYS)
        return 0;

    pending->active = true;
    memcpy(pending->arguments, (uint64_t[]){r->rdi, r->rsi, r->rdx, r->r10, r->r8, r->r9},
           sizeof(pending->arguments));
    int number = r->orig_rax <= INT_MAX ? (int)r->orig_rax : INT_MAX;
    sgxprof_call_begin(&stop->process->tracee->remote, stop->tid, number, pending->arguments, call);
    if (number == SYS_exit_group || number == SYS_execve)
        *pause_ret = SGXPROF_PAUSE_LEAVING;
    else if (sgxprof_call_forks(call))
        *pause_ret = SGXPROF_PAUSE_FORKING;
    int error = take_stack(profile, stop, call);
    pause_if_mapping(tracer, stop, pause_ret);
    return error;
}

static int on_exec(struct sgxprof_tracer *tracer, struct sgxprof_profile *profile,
                   struct stop *stop)
{
    tracer->executed = true;
    int error = load_image(tracer, profile, stop);
    if (!error && tracer->instructions)
        sgxprof_tracee_hide_vdso(stop->process->tracee, stop->tid, stop->registers.rsp);
    /* A thread that execs takes over the first one's id, and never reports an end of its own. */
    unsigned long former = stop->tid;
    ptrace(PTRACE_GETEVENTMSG, stop->tid, NULL, &former);
    return error || former == (unsigned long)stop->tid ? error : forget(tracer, former);
}

/* Clears `*signal` if it was of our making. */
static int on_signal(struct sgxprof_tracer *tracer, struct sgxprof_profile *profile,
                     struct stop *stop, int *signal)
{
    siginfo_t details;
    if (!tracer->instructions || (*signal != SIGTRAP && *signal != SIGSEGV) ||
        ptrace(PTRACE_GETSIGINFO, stop->tid, NULL, &details))
        return 0;
    struct sgxprof_call call = {.number = SGXPROF_CALL_MALLOC};
    if (*signal == SIGTRAP && details.si_code == TRAP_HWBKPT) {
        if (++stop->thread->mallocs == SGXPROF_MOST_MALLOCS)
            sgxprof_tracee_unwatch(stop->tid);
    } else {
        uint32_t leaf = stop->registers.rax;
        enum sgxprof_trap trap =
            details.si_code == SI_KERNEL
                ? sgxprof_tracee_emulate(stop->process->tracee, profile, *signal, &stop->registers)
                : SGXPROF_TRAP_NONE;
        if (!trap)
            return 0;
        ptrace(PTRACE_SETREGS, stop->tid, NULL, &stop->registers);
        call.number = trap == SGXPROF_TRAP_CPUID ? SGXPROF_CALL_CPUID : SGXPROF_CALL_RDTSC;
        call.detail = trap == SGXPROF_TRAP_CPUID ? leaf : 0;
        stop->registers.rip--; /* back into the instruction, for its own line */
    }
    *signal = 0;
    if (!tracer->executed)
        return 0;
    return take_stack(profile, stop, &call) ?: count(tracer, profile, stop, &call, NULL, 0);
}

static int on_stop(struct sgxprof_tracer *tracer, struct sgxprof_profile *profile, pid_t tid,
                   int status, enum sgxprof_pause *pause_ret, uint32_t *pid_ret)
{
    struct stop stop = {.tid = tid};
    int signal = WSTOPSIG(status), event = status >> 16;
    if (ptrace(PTRACE_GETREGS, tid, NULL, &stop.registers))
        return 0; /* it was killed meanwhile */
    int error = identify(tracer, profile, &stop);
    if (error)
        return error;
    *pid_ret = stop.thread->pid;
    if (event == PTRACE_EVENT_STOP && signal != SIGTRAP) {
        ptrace(PTRACE_LISTEN, tid, NULL, NULL); /* stopped by job control, and stays so */
        return 0;
    }
    if (event == PTRACE_EVENT_EXEC) {
        *pause_ret = SGXPROF_PAUSE_EXECUTED;
        error = on_exec(tracer, profile, &stop);
    } else if (signal == SYSCALL_STOP) {
        error = on_syscall(tracer, profile, &stop, pause_ret);
    } else if (!event) {
        error = on_signal(tracer, profile, &stop, &signal);
    }
    if (*pause_ret != SGXPROF_PAUSE_IDLE)
        tracer->held = tid;
    else
        ptrace(tracer->executed ? PTRACE_SYSCALL : PTRACE_CONT, tid, NULL,
               (long)(event || signal == SYSCALL_STOP ? 0 : signal));
    return error;
}

int sgxprof_tracer_advance(struct sgxprof_tracer *tracer, struct sgxprof_profile *profile,
                           enum sgxprof_pause *pause_ret, uint32_t *pid_ret)
{
    if (tracer->held)
        ptrace(PTRACE_SYSCALL, tracer->held, NULL, NULL);
    tracer->held = 0;
    *pause_ret = SGXPROF_PAUSE_IDLE;
    *pid_ret = 0;
    for (int stops = 0; stops < STOPS_AT_A_TIME && !tracer->held; stops++) {
        int status;
        pid_t tid = waitpid(-1, &status, __WALL);
        if (tid < 0) {
            *pause_ret = errno == EINTR ? SGXPROF_PAUSE_IDLE : SGXPROF_PAUSE_ENDED;
            return 0;
        }
        if (tid == tracer->root && !WIFSTOPPED(status))
            tracer->status = status;
        int error = WIFSTOPPED(status) ? on_stop(tracer, profile, tid, status, pause_ret, pid_ret)
                                       : forget(tracer, tid);
        if (error)
            return error;
    }
    return 0;
}
