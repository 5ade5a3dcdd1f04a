/* Keeps the tables of the processes and threads of running enclaves.
 * live.h has the contracts. */
#include "live.h"

#include <string.h>
#include <sys/param.h>
#include <sys/syscall.h>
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

void sgxprof_live_note_stack(struct sgxprof_live_process *process, struct sgxprof_profile *profile,
                             int syscall, bool in_runtime)
{
    strcpy(process->command, process->enclave->command);
    if (syscall == SYS_clone || syscall == SYS_fork || syscall == SYS_vfork) {
        process->may_have_forked = true;
        return;
    }
    /* Gramine's own threads also work while the program forks. */
    if (syscall < 0 && in_runtime)
        return;
    /* A rise of the mark is exact, unless a fork may have caused it. What is mapped now then stands
     * in for it, also for as long as the program stays below that mark. */
    uint64_t mark = sgxprof_enclave_peak_bytes(process->enclave, profile);
    uint64_t bytes = mark;
    if (process->may_have_forked || mark == process->last_peak_bytes)
        bytes = sgxprof_enclave_mapped_bytes(process->enclave);
    process->peak_outside_forks_bytes = MAX(process->peak_outside_forks_bytes, bytes);
    process->last_peak_bytes = mark;
    process->may_have_forked = false;
}

int64_t sgxprof_now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}
