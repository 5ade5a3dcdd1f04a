/* Another process's memory, read through /proc/PID/mem a window at a time. */
#pragma once

#include "cfi.h"

#define SGXPROF_MAX_WINDOW_BYTES 4096

struct sgxprof_remote {
    struct sgxprof_memory memory; /* first, so that its callback can find the rest */
    uint8_t window[SGXPROF_MAX_WINDOW_BYTES];
    size_t window_bytes;
    int fd; /* negative if the process may not be read; every read then fails */
};

/* Returns 0 or a negative errno. Deinitialise it either way. It does not follow an exec. */
int sgxprof_remote_init(struct sgxprof_remote *remote, uint32_t pid, size_t window_bytes);
void sgxprof_remote_deinit(struct sgxprof_remote *remote);

/* Call it whenever the process has run since the last read. */
static inline void sgxprof_remote_forget(struct sgxprof_remote *remote)
{
    remote->memory.window.left = 0;
}

/* The process that a thread belongs to, or 0 if it is gone. */
uint32_t sgxprof_process_of(uint32_t tid);
