/* Takes the stacks of held enclave threads, and answers the probe's requests for them.
 * held.h has the contracts. */
#include "held.h"

#include <errno.h>
#include <linux/futex.h>
#include <sched.h>
#include <signal.h>
#include <sys/param.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Code can also be replaced without an open, by a JIT compiler that gets a library's old place. */
#define GENERATION_MS 100
/* This is long enough for a stack, and shorter than the kernel's own time slice of 0.7 ms or more. */
#define SLICE_NS 300000

static struct sgxprof_live_process *find_process(struct sgxprof_live *live,
                                                 const struct sgxprof_reader *reader, uint32_t pid)
{
    uint32_t id;
    if (sgxprof_table_intern(&live->processes, &pid, sizeof(pid), &id))
        return NULL;
    struct sgxprof_live_process *process = sgxprof_table_value(&live->processes, id);
    if (!process->enclave)
        process->enclave = sgxprof_enclave_create(reader, pid);
    process->is_loader |= process->enclave != NULL;
    return process;
}

/* Generated code has no file to read the instruction from. */
static enum sgxprof_trap trap_at(const struct sgxprof_enclave *enclave,
                                 const struct sgxprof_location *location, uint64_t registers)
{
    uint64_t address;
    uint8_t code[3];
    if (location->module)
        return sgxprof_decode_trap(location, 0);
    bool is_read =
        sgxprof_enclave_word(enclave, registers + enclave->registers->layout.offsets[SGXPROF_RIP],
                             &address) &&
        sgxprof_remote_read(&enclave->remote, address, sizeof(code), code);
    return sgxprof_trap_of(is_read ? code : NULL);
}

/* Callers are trusted only if the thread was in the same frame at the AEX before. */
static int cut_if_moved(struct sgxprof_live *live, const struct sgxprof_enclave *enclave,
                        uint32_t tid, uint64_t registers, struct sgxprof_stack *stack)
{
    uint32_t id;
    uint64_t frame = 0;
    if (sgxprof_table_intern(&live->threads, &tid, sizeof(tid), &id))
        return -ENOMEM;
    struct sgxprof_live_thread *thread = sgxprof_table_value(&live->threads, id);
    sgxprof_enclave_word(enclave, registers + enclave->registers->layout.offsets[SGXPROF_RSP],
                         &frame);
    if (frame != thread->frame) {
        stack->depth = 1;
        stack->cut = SGXPROF_CUT_NO_UNWIND_INFO;
    }
    thread->frame = frame;
    return 0;
}

/* A thread that spins passes through the same few instructions, and changes no register. */
static int note_movement(struct sgxprof_live *live, struct sgxprof_enclave *enclave, uint32_t tid,
                         int64_t now_ms)
{
    uint32_t id;
    if (sgxprof_table_intern(&live->threads, &tid, sizeof(tid), &id))
        return -ENOMEM;
    struct sgxprof_live_thread *thread = sgxprof_table_value(&live->threads, id);
    if (thread->digest != enclave->digest)
        thread->moved_ms = now_ms;
    thread->digest = enclave->digest;
    thread->seen_ms = now_ms;
    return 0;
}

static void add_event(struct sgxprof_live *live, struct sgxprof_event event)
{
    if (live->events_added - __atomic_load_n(&live->events_taken, __ATOMIC_ACQUIRE) ==
        SGXPROF_EVENTS)
        return;
    live->events[live->events_added % SGXPROF_EVENTS] = event;
    __atomic_store_n(&live->events_added, live->events_added + 1, __ATOMIC_RELEASE);
}

static int read_stack(struct sgxprof_live *live, struct sgxprof_live_process *process,
                      struct sgxprof_profile *profile, const struct sgxprof_held *held,
                      struct sgxprof_sample *sample_ret)
{
    struct sgxprof_enclave *enclave = process->enclave;
    uint64_t address = enclave ? enclave->registers->locate(enclave, held->tcs, held->outside) : 0;
    if (!address)
        return -EIO;
    int64_t now_ms = sgxprof_now_ms();
    enclave->generation = held->generation + now_ms / GENERATION_MS;
    int error = sgxprof_enclave_sample(enclave, profile, address, sample_ret);
    if (error)
        return error;

    struct sgxprof_stack *stack = &sample_ret->stack;
    const struct sgxprof_location *leaf = sgxprof_profile_location(profile, stack->locations[0]);
    stack->event = held->event;
    /* The latest file says something about a tick only while the runtime works on it. */
    stack->file = held->event != PROBE_TICK || sgxprof_in_runtime(leaf) ? held->file : 0;
    if (held->event == PROBE_TRAP)
        stack->trap = trap_at(enclave, leaf, address);
    uint64_t number;
    if (held->event == PROBE_TRAP && stack->trap == SGXPROF_TRAP_SYSCALL &&
        sgxprof_enclave_word(enclave, address + enclave->registers->layout.offsets[SGXPROF_RAX],
                             &number) &&
        number <= SGXPROF_MAX_SYSCALL)
        stack->syscall = number;
    if (held->event == PROBE_TICK && note_movement(live, enclave, held->tid, now_ms))
        return -ENOMEM;
    if (held->event == PROBE_TICK)
        sgxprof_arenas_watch(&process->arenas, enclave, held->tid, sample_ret, now_ms);
    if (held->outside != SGXPROF_AT_LAST_AEX)
        sgxprof_live_note_stack(process, profile, stack->syscall, sgxprof_in_runtime(leaf));
    return held->outside == SGXPROF_AT_LAST_AEX
               ? cut_if_moved(live, enclave, held->tid, address, stack)
               : 0;
}

static int count(struct sgxprof_live_process *process, struct sgxprof_profile *profile,
                 const struct sgxprof_held *held, struct sgxprof_sample *sample,
                 uint32_t *stack_ret)
{
    const struct sgxprof_counts counts =
        sgxprof_counts_weighted(held->weight, sample->request_bytes, held->host_ns);
    return sgxprof_profile_count(profile, &process->enclave->space, &sample->stack, counts,
                                 stack_ret);
}

int sgxprof_held_take(struct sgxprof_live *live, const struct sgxprof_reader *reader,
                      struct sgxprof_profile *profile, const struct sgxprof_held *held,
                      uint32_t *stack_ret)
{
    struct sgxprof_sample sample;
    struct sgxprof_live_process *process = find_process(live, reader, held->pid);
    if (!process)
        return -ENOMEM;
    return read_stack(live, process, profile, held, &sample)
               ?: count(process, profile, held, &sample, stack_ret);
}

int sgxprof_held_take_running(struct sgxprof_live *live, const struct sgxprof_reader *reader,
                              struct sgxprof_profile *profile, struct sgxprof_stopper *stopper,
                              struct sgxprof_held held, uint32_t *stack_ret)
{
    struct sgxprof_sample sample;
    struct user_regs_struct registers;
    struct sgxprof_live_process *process = find_process(live, reader, held.pid);
    if (!process)
        return -ENOMEM;
    if (sgxprof_stopper_stop(stopper, held.pid, held.tid, &registers))
        return -EIO;
    held.outside = SGXPROF_ANYWHERE;
    int error = read_stack(live, process, profile, &held, &sample);
    if (error == -EIO) {
        held.outside = SGXPROF_AT_LAST_AEX;
        error = read_stack(live, process, profile, &held, &sample);
    }
    if (!sgxprof_stopper_resume(stopper) && !error)
        return -EIO;
    return error ?: count(process, profile, &held, &sample, stack_ret);
}

static void forget(struct sgxprof_live_process *process)
{
    sgxprof_enclave_destroy(process->enclave);
    process->enclave = NULL;
}

/* Lets a thread go on. Returns false if it had given up waiting already. */
static bool release(struct stack_request *request)
{
    bool waited = __sync_bool_compare_and_swap(&request->state, PROBE_TAKEN, PROBE_IDLE);
    syscall(SYS_futex, &request->state, FUTEX_WAKE, 1);
    return waited;
}

static bool serves_timers(const struct sgxprof_profile *profile, const struct sgxprof_stack *stack)
{
    for (size_t i = 0; i < stack->depth; i++)
        if (sgxprof_profile_location(profile, stack->locations[i])->landmark ==
            SGXPROF_LANDMARK_TIMER_THREAD)
            return true;
    return false;
}

static int answer_notice(struct sgxprof_live *live, struct sgxprof_live_process *process,
                         struct sgxprof_profile *profile, const struct sgxprof_held *held,
                         struct probe_slot *slot)
{
    struct sgxprof_sample sample;
    uint64_t notice = slot->notice;
    uint32_t stack = 0;
    int error = read_stack(live, process, profile, held, &sample)
                    ?: count(process, profile, held, &sample, &stack);
    uint32_t answer = error ? 0 : stack + 1;
    /* A thread that gave up waiting has gone on, so what it left for sgxprof is out of date. */
    if (__atomic_load_n(&slot->base.request.state, __ATOMIC_ACQUIRE) == PROBE_TAKEN) {
        live->listen(live->listener, held->pid, notice, answer, process->command);
        slot->answer = answer;
    }
    release(&slot->base.request);
    return error == -ENOMEM ? error : 0;
}

static int answer(struct sgxprof_live *live, const struct sgxprof_reader *reader,
                  struct sgxprof_profile *profile, struct probe_shared *shared, size_t index)
{
    struct probe_slot *slot = &shared->slots[index];
    struct stack_request *request = &slot->base.request;
    if (!__sync_bool_compare_and_swap(&request->state, PROBE_ASKED, PROBE_TAKEN))
        return 0;
    uint64_t asked_ns = slot->base.asked_ns;
    const struct probe_process *owner = &shared->processes[(slot->process - 1) % PROBE_PROCESSES];
    const struct sgxprof_held held = {
        .pid = owner->pid,
        .tid = slot->base.tid,
        .tcs = slot->tcs,
        .generation = owner->opens,
        .outside = request->kind < PROBE_TRAP ? SGXPROF_IN_OCALL : SGXPROF_AFTER_AEX,
        .event = request->kind % PROBE_KINDS,
        .file = slot->requested_file % PROBE_FILES,
        .weight = request->weight,
        .host_ns = request->duration_ns,
    };
    struct sgxprof_sample sample;
    uint32_t stack;
    struct sgxprof_live_process *process = find_process(live, reader, held.pid);
    if (process && slot->notice && live->listen)
        return answer_notice(live, process, profile, &held, slot);
    int error = process ? -EIO : -ENOMEM;
    if (process && held.weight)
        error = read_stack(live, process, profile, &held, &sample);
    /* A request without a weight says that the process is about to end. */
    if (process && !held.weight) {
        sgxprof_live_read_peak(process, profile);
        forget(process);
    }
    /* A thread that gave up waiting may have ended, and the stack be that of its successor. */
    if (!error && serves_timers(profile, &sample.stack) &&
        __atomic_load_n(&request->state, __ATOMIC_ACQUIRE) == PROBE_TAKEN)
        slot->timer_tid = held.tid;
    if (release(request) && !error && !(error = count(process, profile, &held, &sample, &stack))) {
        add_event(live, (struct sgxprof_event){asked_ns, held.weight, held.host_ns, stack,
                                               index * PROBE_KINDS + held.event});
        if (held.event == PROBE_TICK)
            slot->last_tick = stack + 1;
        if (sample.stack.depth > 1)
            slot->last_deep = stack + 1;
    }
    return error == -ENOMEM ? error : 0;
}

/* Closes the enclaves of processes that were killed, and so could not announce their end. */
static void forget_killed_processes(struct sgxprof_live *live)
{
    for (uint32_t id = 0; id < live->processes.count; id++) {
        struct sgxprof_live_process *process = sgxprof_table_value(&live->processes, id);
        if (process->enclave && kill(process->enclave->space.pid, 0) && errno == ESRCH)
            forget(process);
    }
}

int sgxprof_held_serve(struct sgxprof_live *live, const struct sgxprof_reader *reader,
                       struct sgxprof_profile *profile, struct probe_shared *shared,
                       int duration_ms, const volatile bool *stop)
{
    for (int64_t end = sgxprof_now_ms() + duration_ms, left; (left = end - sgxprof_now_ms()) > 0;) {
        uint32_t rung = __atomic_load_n(&shared->doorbell.rings, __ATOMIC_SEQ_CST);
        if (*stop)
            return 0;
        shared->doorbell.unanswered = false;
        for (size_t word = 0; word < PROBE_SLOTS / 64; word++) {
            uint64_t slots = shared->asking[word]
                                 ? __atomic_exchange_n(&shared->asking[word], 0, __ATOMIC_SEQ_CST)
                                 : 0;
            for (; slots; slots &= slots - 1)
                if (answer(live, reader, profile, shared, 64 * word + __builtin_ctzll(slots)))
                    return -ENOMEM;
        }
        const struct timespec patience = {left / 1000, left % 1000 * 1000000};
        syscall(SYS_futex, &shared->doorbell.rings, FUTEX_WAIT, rung, &patience);
    }
    sgxprof_live_read_peaks(live, profile);
    forget_killed_processes(live);
    return 0;
}

void sgxprof_held_answer_promptly(void)
{
    /* This is the first version of `struct sched_attr`, which glibc declares only since 2.41. */
    struct {
        uint32_t size, policy;
        uint64_t flags;
        int32_t nice;
        uint32_t priority;
        uint64_t slice_ns, deadline_ns, period_ns;
    } attributes = {0};
    if (syscall(SYS_sched_getattr, 0, &attributes, sizeof(attributes), 0) ||
        attributes.policy != SCHED_OTHER)
        return;
    attributes.slice_ns = SLICE_NS;
    syscall(SYS_sched_setattr, 0, &attributes, 0);
}

void sgxprof_held_ring(struct probe_shared *shared)
{
    __atomic_fetch_add(&shared->doorbell.rings, 1, __ATOMIC_SEQ_CST);
    syscall(SYS_futex, &shared->doorbell.rings, FUTEX_WAKE, 1);
}

void sgxprof_held_dismiss(struct probe_shared *shared)
{
    __atomic_store_n(&shared->doorbell.unanswered, true, __ATOMIC_SEQ_CST);
    size_t used = MIN(__atomic_load_n(&shared->slots_used, __ATOMIC_SEQ_CST), (size_t)PROBE_SLOTS);
    for (size_t index = 0; index < used; index++) {
        uint32_t *state = &shared->slots[index].base.request.state;
        if (__atomic_exchange_n(state, PROBE_IDLE, __ATOMIC_SEQ_CST) != PROBE_IDLE)
            syscall(SYS_futex, state, FUTEX_WAKE, 1);
    }
}
