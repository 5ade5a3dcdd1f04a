/* Stops one thread of another process at a time, with ptrace and through a deputy.
 *
 * The thread gets no signal and loses none. It goes on after SGXPROF_LONGEST_STOP_MS at the latest,
 * and at once if this process ends. Functions that return int give 0 or a negative errno. */
#pragma once

#include <stdint.h>
#include <sys/user.h>

#include "deputy.h"

/* A stack takes a millisecond or so. One that must first open a large file may be lost, which
 * matters less than the latency of a server that sgxprof has only attached to. */
#define SGXPROF_LONGEST_STOP_MS 250

/* It starts as all zeros, and starts its deputy when that is first needed. */
struct sgxprof_stopper {
    struct sgxprof_deputy deputy;
};

void sgxprof_stopper_deinit(struct sgxprof_stopper *stopper);

/* Gives -ESRCH, and stops nothing, unless `tid` is a thread of the process `pid`. After a success,
 * the next call must be to sgxprof_stopper_resume. */
int sgxprof_stopper_stop(struct sgxprof_stopper *stopper, uint32_t pid, uint32_t tid,
                         struct user_regs_struct *registers_ret);
/* False if the thread had gone on already, so that what was read may be no stack of its. */
bool sgxprof_stopper_resume(struct sgxprof_stopper *stopper);
