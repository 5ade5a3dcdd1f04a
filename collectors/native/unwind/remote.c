/* Reads another process's memory through /proc/PID/mem.
 * remote.h has the contracts. */
#include "remote.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/param.h>
#include <time.h>

#include "cleanup.h"

#define WORD_BYTES sizeof(uint64_t)
/* A frame's saved registers lie just below the word that is asked for first. */
#define READ_BEHIND_BYTES 64
/* Enough words to stand out from the system call, and enough tries for one to be undisturbed. */
#define TIMED_WORDS 64
#define TIMED_TRIES 8

static size_t left_in_page(uint64_t address)
{
    return SGXPROF_PAGE_BYTES - address % SGXPROF_PAGE_BYTES;
}

static bool move_window(struct sgxprof_memory *memory, uint64_t address, size_t wanted)
{
    struct sgxprof_remote *remote = (struct sgxprof_remote *)memory;
    size_t behind = 0, size = MIN(wanted, left_in_page(address));
    if (size < WORD_BYTES) {
        size = WORD_BYTES;
    } else if (remote->reads_ahead) {
        behind = MIN(address % SGXPROF_PAGE_BYTES, READ_BEHIND_BYTES);
        size = behind + left_in_page(address);
    }
    memory->start = address - behind;
    ssize_t got = pread(remote->fd, remote->window, size, memory->start);
    memory->window = (struct sgxprof_cursor){remote->window, got > 0 ? got : 0};
    return got > 0;
}

bool sgxprof_remote_read(const struct sgxprof_remote *remote, uint64_t address, size_t size,
                         void *bytes_ret)
{
    for (size_t at = 0, part; at < size; at += part) {
        part = MIN(size - at, left_in_page(address + at));
        if (pread(remote->fd, (uint8_t *)bytes_ret + at, part, address + at) != (ssize_t)part)
            return false;
    }
    return true;
}

static int64_t read_ns(const struct sgxprof_remote *remote, uint64_t address, size_t words)
{
    uint64_t buffer[TIMED_WORDS];
    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    sgxprof_remote_read(remote, address, words * WORD_BYTES, buffer);
    clock_gettime(CLOCK_MONOTONIC, &end);
    return (end.tv_sec - start.tv_sec) * INT64_C(1000000000) + end.tv_nsec - start.tv_nsec;
}

double sgxprof_remote_word_ns(const struct sgxprof_remote *remote, uint64_t address)
{
    int64_t single_ns = INT64_MAX, many_ns = INT64_MAX;
    address -= address % SGXPROF_PAGE_BYTES;
    for (int i = 0; i < TIMED_TRIES; i++) {
        int64_t single = read_ns(remote, address, 1), many = read_ns(remote, address, TIMED_WORDS);
        single_ns = MIN(single_ns, single);
        many_ns = MIN(many_ns, many);
    }
    return MAX(many_ns - single_ns, 0) / (TIMED_WORDS - 1.0);
}

int sgxprof_remote_init(struct sgxprof_remote *remote, uint32_t pid, bool reads_ahead)
{
    char path[64];
    snprintf(path, sizeof(path), "/proc/%" PRIu32 "/mem", pid);
    remote->memory = (struct sgxprof_memory){.move_window = move_window};
    remote->reads_ahead = reads_ahead;
    remote->fd = open(path, O_RDONLY | O_CLOEXEC);
    return remote->fd < 0 ? -errno : 0;
}

void sgxprof_remote_deinit(struct sgxprof_remote *remote) { sgxprof_cleanup_close(&remote->fd); }

uint32_t sgxprof_process_of(uint32_t tid)
{
    char line[256];
    uint32_t pid = 0;
    snprintf(line, sizeof(line), "/proc/%" PRIu32 "/status", tid);
    CLEANUP_FCLOSE FILE *status = fopen(line, "re");
    while (status && fgets(line, sizeof(line), status) && sscanf(line, "Tgid: %" SCNu32, &pid) != 1)
        continue;
    return pid;
}
