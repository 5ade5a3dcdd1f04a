/* Stops a thread of another process with ptrace, from a child process that acts for sgxprof.
 * stopper.h has the contracts. */
#include "stopper.h"

#include <errno.h>
#include <signal.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

/* A thread in an uninterruptible wait, or a first thread that has ended before the others, may not
 * stop for a long time. Its deputy is then killed, which detaches it. */
#define LONGEST_REPLY_MS 5000
/* The kernel's own code for "make the call again, unless a signal handler runs first". */
#define ERESTARTNOHAND 514

struct request {
    uint32_t pid, tid;
};

struct reply {
    int error;
    struct user_regs_struct registers;
};

/* Calls such as epoll_wait fail with EINTR after any stop, which the program must not see. Only
 * close has done its work even so. */
static void restart_interrupted_call(pid_t tid, struct user_regs_struct registers)
{
    long call = registers.orig_rax;
    if (call < 0 || call == SYS_close || (long)registers.rax != -EINTR)
        return;
    registers.rax = -ERESTARTNOHAND;
    ptrace(PTRACE_SETREGS, tid, NULL, &registers);
}

/* Until its tracer has waited for a thread that has ended, its parent cannot wait for the process.
 */
static void hand_back_ended(pid_t tid) { waitpid(tid, NULL, __WALL); }

/* Signal 0 is never sent. The kernel looks for the thread before it checks the caller's rights. */
static bool is_thread_of(pid_t pid, pid_t tid)
{
    return !syscall(SYS_tgkill, pid, tid, 0) || errno == EPERM;
}

/* `signal_ret` is one that was on its way to the thread, and must be passed on. */
static int attach(pid_t pid, pid_t tid, struct user_regs_struct *registers_ret, int *signal_ret)
{
    siginfo_t seen;
    if (!is_thread_of(pid, tid))
        return -ESRCH;
    if (ptrace(PTRACE_SEIZE, tid, NULL, NULL))
        return -errno;
    /* The id may just have passed to another process. Only the tracer's end detaches from a thread
     * without stopping it. */
    if (!is_thread_of(pid, tid))
        _exit(0);
    ptrace(PTRACE_INTERRUPT, tid, NULL, NULL);
    /* With WNOWAIT the kernel itself passes the signal on, should the deputy be killed. */
    if (waitid(P_PID, tid, &seen, WEXITED | WNOWAIT | __WALL))
        return -errno;
    if (seen.si_code != CLD_TRAPPED || ptrace(PTRACE_GETREGS, tid, NULL, registers_ret)) {
        hand_back_ended(tid);
        return -ESRCH;
    }
    bool is_signal = !(seen.si_status >> 8);
    *signal_ret = is_signal ? seen.si_status : 0;
    if (!is_signal && (seen.si_status & 0xff) == SIGTRAP) /* otherwise job control stopped it */
        restart_interrupted_call(tid, *registers_ret);
    return 0;
}

static bool detach(pid_t tid, int signal)
{
    if (!ptrace(PTRACE_DETACH, tid, NULL, (void *)(long)signal))
        return true;
    hand_back_ended(tid);
    return false;
}

/* The deputy's whole life. */
static void stop_on_request(int channel)
{
    struct request request;
    while (!sgxprof_deputy_receive(channel, -1, sizeof(request), &request)) {
        int signal = 0;
        struct reply reply = {0};
        reply.error = attach(request.pid, request.tid, &reply.registers, &signal);
        sgxprof_deputy_send(channel, &reply, sizeof(reply));
        if (reply.error)
            continue;
        bool is_in_time = sgxprof_deputy_await_release(channel, SGXPROF_LONGEST_STOP_MS);
        bool was_held = detach(request.tid, signal) && is_in_time;
        if (is_in_time || sgxprof_deputy_await_release(channel, -1))
            sgxprof_deputy_report(channel, was_held);
    }
}

void sgxprof_stopper_deinit(struct sgxprof_stopper *stopper)
{
    sgxprof_deputy_deinit(&stopper->deputy);
}

int sgxprof_stopper_stop(struct sgxprof_stopper *stopper, uint32_t pid, uint32_t tid,
                         struct user_regs_struct *registers_ret)
{
    struct sgxprof_deputy *deputy = &stopper->deputy;
    const struct request request = {pid, tid};
    struct reply reply;
    int error = deputy->pid ? 0 : sgxprof_deputy_init(deputy, stop_on_request);
    if (error)
        return error;
    sgxprof_deputy_send(deputy->channel, &request, sizeof(request));
    error = sgxprof_deputy_receive(deputy->channel, LONGEST_REPLY_MS, sizeof(reply), &reply);
    if (error) {
        sgxprof_deputy_deinit(deputy);
        return error;
    }
    *registers_ret = reply.registers;
    return reply.error;
}

bool sgxprof_stopper_resume(struct sgxprof_stopper *stopper)
{
    struct sgxprof_deputy *deputy = &stopper->deputy;
    bool was_held;
    if (deputy->pid && !sgxprof_deputy_release(deputy->channel, LONGEST_REPLY_MS, &was_held))
        return was_held;
    sgxprof_deputy_deinit(deputy);
    return false;
}
