/* Starts a child process that holds threads for sgxprof, and exchanges messages with it.
 * deputy.h has the contracts. */
#include "deputy.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

/* Among them are pipes whose other ends wait for sgxprof to close them. opendir would call malloc.
 */
static void close_all_but(int kept_fd)
{
    char entries[4096] __attribute__((aligned(8)));
    int folder = open("/proc/self/fd", O_RDONLY | O_DIRECTORY);
    for (long size; (size = syscall(SYS_getdents64, folder, entries, sizeof(entries))) > 0;) {
        for (long at = 0; at < size;) {
            const struct dirent64 *entry = (const struct dirent64 *)(entries + at);
            int fd = entry->d_name[0] == '.' ? folder : atoi(entry->d_name);
            if (fd != folder && fd != kept_fd)
                close(fd);
            at += entry->d_reclen;
        }
    }
    close(folder);
}

int sgxprof_deputy_init(struct sgxprof_deputy *deputy, void (*work)(int channel))
{
    int ends[2];
    sigset_t every_signal, blocked_before;
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
        return -errno;
    sigfillset(&every_signal);
    sigprocmask(SIG_SETMASK, &every_signal, &blocked_before);
    pid_t pid = fork();
    if (!pid) {
        /* A signal that is sent to sgxprof by its name must miss this process. */
        prctl(PR_SET_NAME, "thread-holder", 0, 0, 0);
        close(ends[0]);
        close_all_but(ends[1]);
        work(ends[1]);
        _exit(0);
    }
    int error = pid < 0 ? -errno : 0;
    sigprocmask(SIG_SETMASK, &blocked_before, NULL);
    close(ends[1]);
    if (error) {
        close(ends[0]);
        return error;
    }
    setpgid(pid, pid);
    kill(pid, SIGCONT); /* in case our group was stopped just before it left */
    *deputy = (struct sgxprof_deputy){pid, ends[0]};
    return 0;
}

void sgxprof_deputy_deinit(struct sgxprof_deputy *deputy)
{
    if (!deputy->pid)
        return;
    kill(deputy->pid, SIGKILL);
    while (waitpid(deputy->pid, NULL, 0) < 0 && errno == EINTR)
        continue;
    close(deputy->channel);
    deputy->pid = 0;
}

bool sgxprof_deputy_send(int channel, const void *message, size_t size)
{
    return send(channel, message, size, MSG_NOSIGNAL) == (ssize_t)size;
}

int sgxprof_deputy_receive(int channel, int timeout_ms, size_t size, void *message_ret)
{
    struct pollfd ready = {.fd = channel, .events = POLLIN};
    int count;
    /* A deputy catches no signal, so its timeouts never begin again. */
    while ((count = poll(&ready, 1, timeout_ms)) < 0)
        if (errno != EINTR)
            return -errno;
    if (!count)
        return -ETIMEDOUT;
    return recv(channel, message_ret, size, MSG_DONTWAIT) == (ssize_t)size ? 0 : -EPIPE;
}

int sgxprof_deputy_release(int channel, int timeout_ms, bool *was_held_ret)
{
    if (!sgxprof_deputy_send(channel, "", 1))
        return -EPIPE;
    return sgxprof_deputy_receive(channel, timeout_ms, sizeof(*was_held_ret), was_held_ret);
}

bool sgxprof_deputy_await_release(int channel, int timeout_ms)
{
    char release;
    return !sgxprof_deputy_receive(channel, timeout_ms, sizeof(release), &release);
}

void sgxprof_deputy_report(int channel, bool was_held)
{
    sgxprof_deputy_send(channel, &was_held, sizeof(was_held));
}
