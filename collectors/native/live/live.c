#include "live.h"

#include <errno.h>
#include <time.h>

void sgxprof_live_init(struct sgxprof_live *live)
{
    *live = (struct sgxprof_live){0};
    sgxprof_table_init(&live->processes, sizeof(struct sgxprof_live_process));
    sgxprof_table_init(&live->threads, sizeof(struct sgxprof_live_thread));
}

void sgxprof_live_deinit(struct sgxprof_live *live)
{
    for (uint32_t id = 0; id < live->processes.count; id++) {
        struct sgxprof_live_process *process = sgxprof_table_value(&live->processes, id);
        sgxprof_enclave_destroy(process->enclave);
    }
    sgxprof_table_deinit(&live->processes);
    sgxprof_table_deinit(&live->threads);
}

void sgxprof_live_read_peak(struct sgxprof_live_process *process, struct sgxprof_profile *profile)
{
    uint64_t peak = process->enclave ? sgxprof_enclave_peak_bytes(process->enclave, profile) : 0;
    if (peak)
        process->peak_bytes = peak;
}

void sgxprof_live_read_peaks(struct sgxprof_live *live, struct sgxprof_profile *profile)
{
    for (uint32_t id = 0; id < live->processes.count; id++)
        sgxprof_live_read_peak(sgxprof_table_value(&live->processes, id), profile);
}

int64_t sgxprof_now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static void count_as_stand_in(struct sgxprof_live *live, struct sgxprof_profile *profile,
                              struct sgxprof_live_process *process)
{
    struct sgxprof_counts *counts = sgxprof_table_value(&profile->stacks, process->stand_in.stack);
    uint64_t weight = ++process->stand_in.weight;
    counts->samples++;
    counts->weight_squares += weight * weight - (weight - 1) * (weight - 1);
    counts->request_bytes += process->stand_in.request_bytes;
    process->stand_in.gap--;
    live->thinning.skipped++;
}

static int serve_one(struct sgxprof_live *live, const struct sgxprof_reader *reader,
                     struct sgxprof_profile *profile, int listener, const struct sgxprof_stop *stop)
{
    uint32_t id;
    if (sgxprof_table_intern(&live->threads, &stop->tid, sizeof(stop->tid), &id))
        return -ENOMEM;
    struct sgxprof_live_thread *thread = sgxprof_table_value(&live->threads, id);
    if (!thread->pid)
        thread->pid = sgxprof_process_of(stop->tid);
    if (sgxprof_table_intern(&live->processes, &thread->pid, sizeof(thread->pid), &id))
        return -ENOMEM;
    struct sgxprof_live_process *process = sgxprof_table_value(&live->processes, id);
    /* A launcher script becomes the loader by exec, under the same pid. */
    if (!process->is_loader)
        process->enclave = sgxprof_enclave_create(reader, profile, thread->pid);
    process->is_loader |= process->enclave != NULL;

    struct sgxprof_enclave *enclave = process->enclave;
    struct sgxprof_sample sample;
    uint64_t words_before = enclave ? enclave->remote.words_read : 0;
    uint64_t cpu_ns = thread->cpu_ns, address;
    bool skipped = false;
    int error = -EIO;
    if (stop->exiting) {
        sgxprof_live_read_peak(process, profile);
        sgxprof_enclave_destroy(enclave);
        process->enclave = NULL;
    } else if (enclave && (address = enclave->registers->locate(enclave, stop))) {
        thread->last_stack = 0;
        cpu_ns = live->samples_time ? sgxprof_thread_cpu_ns(stop->tid) : 0;
        skipped = process->stand_in.gap && process->stand_in.in_load == profile->in_load;
        error = skipped ? 0 : sgxprof_enclave_sample(enclave, profile, address, &sample);
        if (!error && !skipped && live->samples_time)
            sgxprof_arenas_watch(&process->arenas, enclave, stop->tid, &sample, sgxprof_now_ms());
    }
    bool again = !reader->trigger->release(listener, stop);
    if (!again) {
        sgxprof_intervals_add(&live->intervals, thread->cpu_ns, cpu_ns);
        thread->cpu_ns = cpu_ns;
    }
    if (again || error)
        return error == -ENOMEM ? error : 0;
    if (skipped) {
        count_as_stand_in(live, profile, process);
        return 0;
    }

    const struct sgxprof_counts counts = sgxprof_counts_weighted(1, sample.request_bytes, 0);
    error = sgxprof_profile_count(profile, &enclave->space, &sample.stack, counts, &id);
    if (error)
        return error;
    thread->last_stack = id + 1;
    uint64_t cost_ns = (enclave->remote.words_read - words_before) * enclave->word_ns;
    process->stand_in.stack = id;
    process->stand_in.weight = 1;
    process->stand_in.gap = sgxprof_thinning_gap(&live->thinning, cost_ns);
    process->stand_in.request_bytes = sample.request_bytes;
    process->stand_in.in_load = sample.stack.phase == SGXPROF_PHASE_LOAD;
    return 0;
}

int sgxprof_live_serve(struct sgxprof_live *live, const struct sgxprof_reader *reader,
                       struct sgxprof_profile *profile, int listener, int duration_ms)
{
    for (int64_t end = sgxprof_now_ms() + duration_ms, left; (left = end - sgxprof_now_ms()) > 0;) {
        struct sgxprof_stop stop;
        int error = reader->trigger->hold(listener, left, &stop);
        if (!error)
            error = serve_one(live, reader, profile, listener, &stop);
        if (error && error != -EAGAIN)
            return error == -ETIMEDOUT ? 0 : error;
    }
    return 0;
}
