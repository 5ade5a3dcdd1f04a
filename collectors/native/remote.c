#include "remote.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>

#include "cleanup.h"

static bool move_window(struct sgxprof_memory *memory, uint64_t address)
{
    struct sgxprof_remote *remote = (struct sgxprof_remote *)memory;
    /* A frame's saved registers lie just below the word that is asked for first. */
    const uint64_t slack = 64, page_start = address & ~UINT64_C(4095);
    memory->start = address - page_start > slack ? address - slack : page_start;
    ssize_t size = pread(remote->fd, remote->window, remote->window_bytes, memory->start);
    memory->window = (struct sgxprof_cursor){remote->window, size > 0 ? size : 0};
    return size > 0;
}

int sgxprof_remote_init(struct sgxprof_remote *remote, uint32_t pid, size_t window_bytes)
{
    char path[64];
    snprintf(path, sizeof(path), "/proc/%" PRIu32 "/mem", pid);
    remote->memory = (struct sgxprof_memory){.move_window = move_window};
    remote->window_bytes = window_bytes;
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
