/* A small child process that holds a thread of the user's program on sgxprof's behalf.
 *
 * The kernel lets a held thread go on only at its holder's word. If sgxprof were the holder, Ctrl-Z
 * or SIGSTOP at the wrong moment would freeze the program with it. A deputy has a process group of
 * its own and blocks every signal, so it runs on, and lets the thread go when sgxprof is late.
 *
 * Each hold is three messages on the channel: the deputy describes the thread, sgxprof releases it,
 * and the deputy reports whether it was still held by then.
 *
 * Functions that return int give 0 or a negative errno. A timeout of -1 is none. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

struct sgxprof_deputy {
    pid_t pid; /* 0 if there is none */
    int channel;
};

/* `work` runs in a fork of a process with threads, so it may only make system calls. Of the
 * descriptors it has only its end of the channel. */
int sgxprof_deputy_init(struct sgxprof_deputy *deputy, void (*work)(int channel));
/* Kills the deputy and waits for it. */
void sgxprof_deputy_deinit(struct sgxprof_deputy *deputy);

/* For either side. The first is false if the other has gone; the second then gives -EPIPE. */
bool sgxprof_deputy_send(int channel, const void *message, size_t size);
int sgxprof_deputy_receive(int channel, int timeout_ms, size_t size, void *message_ret);

/* For sgxprof. */
int sgxprof_deputy_release(int channel, int timeout_ms, bool *was_held_ret);

/* For the deputy, which must report after each release that it gets, however late. */
bool sgxprof_deputy_await_release(int channel, int timeout_ms);
void sgxprof_deputy_report(int channel, bool was_held);
