/* Another process's memory, read through /proc/PID/mem a window at a time.
 *
 * No read goes past the end of a page, except for a word that straddles it: the SGX driver returns
 * nothing at all from a read that reaches an absent page. */
#pragma once

#include "cfi.h"

#define SGXPROF_PAGE_BYTES 4096
/* Below this, the rest of a page costs less than the system calls that reading it saves. */
#define SGXPROF_CHEAP_WORD_NS 4

struct sgxprof_remote {
    struct sgxprof_memory memory; /* first, so that its callback can find the rest */
    uint8_t window[SGXPROF_PAGE_BYTES];
    bool reads_ahead; /* where words are cheap; on hardware each is an EDBGRD instruction */
    int fd;           /* negative if the process may not be read; every read then fails */
};

/* Returns 0 or a negative errno. Deinitialise it either way. It does not follow an exec. */
int sgxprof_remote_init(struct sgxprof_remote *remote, uint32_t pid, bool reads_ahead);
void sgxprof_remote_deinit(struct sgxprof_remote *remote);

/* Call it whenever the process has run since the last read. */
static inline void sgxprof_remote_forget(struct sgxprof_remote *remote)
{
    remote->memory.window.left = 0;
}

/* Reads all of the bytes, a page at a time. */
bool sgxprof_remote_read(const struct sgxprof_remote *remote, uint64_t address, size_t size,
                         void *bytes_ret);

/* Measures what each word adds to the time of a read, in the readable page around `address`. */
double sgxprof_remote_word_ns(const struct sgxprof_remote *remote, uint64_t address);

/* The process that a thread belongs to, or 0 if it is gone. */
uint32_t sgxprof_process_of(uint32_t tid);
