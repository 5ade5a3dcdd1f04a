/*
 * On hardware, a thread that ptrace interrupts in an enclave has been through an AEX: the tracer
 * sees ERESUME in RAX and the TCS in RBX, and the enclave's registers are in the SSA.
 *
 * Here the thread stops with the enclave's registers. So when a tracer that has the emulator
 * preloaded asks for them, the thread first gets a tick, and runs on to its AEP. That is done for
 * host programs only.
 */
#include "interpose.h"

#include <stdarg.h>
#include <sys/user.h>
#include <sys/wait.h>

#ifndef PTRACE_GETSIGMASK
#define PTRACE_GETSIGMASK 0x420a
#endif

/* One tick makes the AEX and the next stops at the AEP. Other signals may come between them. */
#define MOST_TICKS 8
#define UNBLOCKABLE (SIGNAL_BIT(SIGKILL) | SIGNAL_BIT(SIGSTOP))
#define JOB_CONTROL (-1)

/* The thread that was interrupted last, and the one that has run on since its tracer saw it stop.
 */
static pid_t interrupted, moved;

/* Whether the thread is in an enclave of a host program, or in the emulator's signal handler. */
static bool is_before_aep(pid_t tid)
{
    struct description found;
    if (!readers_copy_description(tid, 0, &found) || found.is_only)
        return false;
    uint64_t mask = 0;
    struct user_regs_struct regs = {0};
    sys(ptrace, PTRACE_GETSIGMASK, tid, sizeof mask, &mask);
    sys(ptrace, PTRACE_GETREGS, tid, 0, &regs);
    if ((mask | UNBLOCKABLE) == ~EXCEPTIONS)
        return true;
    if (mask & SIGNAL_BIT(TIMER_SIGNAL))
        return false;
    for (size_t index = 0; readers_copy_description(tid, index, &found); index++)
        if (debug_access_overlaps(&found, regs.gs_base, 1))
            return true;
    return false;
}

/* Returns the signal that a stopped thread was about to get, 0 for none, or JOB_CONTROL. */
static int signal_on_its_way(pid_t tid)
{
    siginfo_t info = {0};
    sys(ptrace, PTRACE_GETSIGINFO, tid, 0, &info);
    if (info.si_code >> 8 != PTRACE_EVENT_STOP)
        return info.si_signo;
    return info.si_signo == SIGTRAP ? 0 : JOB_CONTROL;
}

static void run_to_aep(pid_t tid)
{
    for (int ticks = 0; ticks < MOST_TICKS && is_before_aep(tid); ticks++) {
        int signal = signal_on_its_way(tid);
        if (signal == JOB_CONTROL)
            return;
        siginfo_t stop;
        moved = tid;
        sys(tkill, tid, TIMER_SIGNAL);
        sys(ptrace, PTRACE_CONT, tid, 0, signal);
        sys(waitid, P_PID, tid, &stop, WEXITED | WNOWAIT | __WALL);
    }
}

EXPORT long ptrace(enum __ptrace_request request, ...)
{
    va_list rest;
    va_start(rest, request);
    pid_t tid = va_arg(rest, pid_t);
    void *address = va_arg(rest, void *), *data = va_arg(rest, void *);
    va_end(rest);

    if (request == PTRACE_GETREGS && tid == interrupted)
        run_to_aep(tid);
    interrupted = request == PTRACE_INTERRUPT ? tid : 0;
    bool resumes = request == PTRACE_DETACH || request == PTRACE_CONT || request == PTRACE_SYSCALL;
    if (resumes && tid == moved) { /* The signal that the tracer saw has been delivered. */
        data = (void *)(long)MAX(signal_on_its_way(tid), 0);
        moved = 0;
    }
    return NEXT(ptrace)(request, tid, address, data);
}
