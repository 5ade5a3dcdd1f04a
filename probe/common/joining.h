/* How both probes reach the memory that they share with sgxprof.
 *
 * sgxprof puts what a probe needs beside the link through which it is preloaded, so that LD_PRELOAD
 * is the only variable that it adds. Any process of the run can write to the shared memory, and
 * sgxprof empties it at the end. So a probe takes from it no address and no unchecked index. */
#pragma once

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base.h"
#include "shared.h"

/* Opens the file whose path is that of the library and a suffix. Returns a descriptor, or -1. */
static inline int open_beside(const char *library, const char *suffix, int flags)
{
    char path[PATH_MAX];
    if (snprintf(path, sizeof(path), "%s%s", library, suffix) >= (int)sizeof(path))
        return -1;
    return open(path, flags | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
}

/* In another PID namespace, the ids that a probe reports would name unrelated processes. A probe
 * reaches sgxprof's descriptors through /proc, so that is the /proc of sgxprof's namespace. */
static inline bool is_in_sgxprofs_pid_namespace(void)
{
    char pid[16] = "";
    return readlink("/proc/self", pid, sizeof(pid) - 1) > 0 && atoi(pid) == getpid();
}

static inline bool is_limited(int resource)
{
    struct rlimit limit;
    return getrlimit(resource, &limit) || limit.rlim_cur != RLIM_INFINITY;
}

/* The first word of either shared memory says why a probe has stayed out. */
static inline void report_memory_limit(int fd)
{
    uint64_t *trouble = mmap(NULL, sizeof(*trouble), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (trouble == MAP_FAILED)
        return;
    STORE(*trouble, PROBE_MEMORY_LIMIT);
    munmap(trouble, sizeof(*trouble));
}

/* Maps the shared memory. Returns NULL if the program must run without the probe, as any does under
 * `ulimit -v` or `ulimit -d`, since it may need all that its limit allows. */
static inline void *map_shared(const char *library, size_t size_bytes)
{
    int fd = open_beside(library, ".shared", O_RDWR);
    if (fd < 0)
        return NULL;
    void *memory = MAP_FAILED;
    if (lseek(fd, 0, SEEK_END) == (off_t)size_bytes) {
        if (is_limited(RLIMIT_AS) || is_limited(RLIMIT_DATA))
            report_memory_limit(fd);
        else
            memory = mmap(NULL, size_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    }
    close(fd);
    if (memory == MAP_FAILED)
        return NULL;
    madvise(memory, size_bytes, MADV_DONTDUMP);
    return memory;
}
