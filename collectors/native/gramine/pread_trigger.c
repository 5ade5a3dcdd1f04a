#include <errno.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "../kernel.h"
#include "debug_build.h"

/* The size of an SSA frame's GPRSGX area, fixed by the architecture. */
#define GPRSGX_BYTES 184
/* As for the probe: opening a large program for its first stack can take a second. */
#define PATIENCE_MS 5000

int sgxprof_pread_trigger_install(void)
{
    /* exit_group is held too, as the last chance to read the enclave's peak memory. */
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, arch)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, AUDIT_ARCH_X86_64, 0, 6),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 3, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_pread64, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, GPRSGX_BYTES, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof(filter) / sizeof(filter[0]), filter};
    /* SPEC_ALLOW keeps older kernels from switching on mitigations that would slow the program. */
    unsigned long flags = SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
        return -errno;
    /* WAIT_KILLABLE_RECV and SYNC_WAKE_UP are optional, since they need a recent kernel. */
    int listener = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER,
                           flags | SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV, &program);
    if (listener < 0 && errno == EINVAL)
        listener = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program);
    if (listener < 0)
        return -errno;
    ioctl(listener, SECCOMP_IOCTL_NOTIF_SET_FLAGS, SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP);
    return listener;
}

/* False if the thread has gone. If a signal took it out of the call, it makes the call again. */
static bool receive_call(int listener, struct sgxprof_stop *stop_ret)
{
    struct seccomp_notif request = {0};
    if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &request))
        return false;
    *stop_ret = (struct sgxprof_stop){.tid = request.pid,
                                      .exiting = request.data.nr == SYS_exit_group,
                                      .id = request.id,
                                      .hints = {request.data.args[0], request.data.args[3]}};
    return true;
}

static bool continue_call(int listener, const struct sgxprof_stop *stop)
{
    struct seccomp_notif_resp go_on = {.id = stop->id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE};
    return !ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &go_on);
}

/* Lets sgxprof read the stack of a held thread. Returns whether it answered in time. */
static bool offer(int channel, int listener, const struct sgxprof_stop *stop)
{
    bool is_in_time = sgxprof_deputy_send(channel, stop, sizeof(*stop)) &&
                      sgxprof_deputy_await_release(channel, PATIENCE_MS);
    bool was_held = continue_call(listener, stop);
    if (is_in_time)
        sgxprof_deputy_report(channel, was_held);
    return is_in_time;
}

/* The deputy's whole life. After an offer that got no answer, it makes none until that comes. */
static void relay(int channel, int listener)
{
    struct pollfd calls_and_channel[2] = {{listener, POLLIN, 0}, {channel, POLLIN, 0}};
    struct pollfd *calls = &calls_and_channel[0], *sgxprof = &calls_and_channel[1];
    bool is_attended = true;
    while (calls->fd >= 0 || sgxprof->fd >= 0) {
        struct sgxprof_stop stop;
        if (poll(calls_and_channel, 2, -1) < 0)
            continue;
        if (sgxprof->revents) {
            is_attended = sgxprof_deputy_await_release(channel, 0);
            if (is_attended)
                sgxprof_deputy_report(channel, false);
            else
                sgxprof->fd = -1;
        }
        if (calls->revents & POLLHUP)
            calls->fd = -1;
        if (!(calls->revents & POLLIN) || !receive_call(listener, &stop))
            continue;
        if (is_attended)
            is_attended = offer(channel, listener, &stop);
        else
            continue_call(listener, &stop);
    }
}

int sgxprof_pread_trigger_start_relay(int listener, struct sgxprof_deputy *relay_ret)
{
    return sgxprof_deputy_init(relay_ret, relay, listener);
}

static int hold(int channel, int timeout_ms, struct sgxprof_stop *stop_ret)
{
    return sgxprof_deputy_receive(channel, timeout_ms, sizeof(*stop_ret), stop_ret);
}

static bool release(int channel, const struct sgxprof_stop *stop)
{
    (void)stop;
    bool was_held;
    return !sgxprof_deputy_release(channel, -1, &was_held) && was_held;
}

const struct sgxprof_trigger sgxprof_pread_trigger = {hold, release};
