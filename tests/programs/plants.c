/* Plants two costs in Gramine's loader, into which it is preloaded. It works beside any emulator.
 *
 * PLANT_EXIT_MS       The kernel holds the process for so long after its last instruction, without
 *                     using CPU time. It is only for a program that does not fork.
 * PLANT_INTERRUPT_HZ  The main thread gets so many signals a second, each of which an emulator takes
 *                     for an interrupt. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static int listener;
static long exit_ms;

static void *delay_exit(void *unused)
{
    struct seccomp_notif request = {0};
    if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &request))
        abort();
    usleep(exit_ms * 1000);
    struct seccomp_notif_resp answer = {.id = request.id,
                                        .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE};
    ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &answer);
    for (;;)
        pause();
    return unused;
}

static void plant_exit_delay(void)
{
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof(steps) / sizeof(*steps), steps};
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    listener =
        syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &program);
    sigset_t all, before;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (listener < 0 || pthread_create(&thread, NULL, delay_exit, NULL))
        abort();
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static void plant_interrupts(long hz)
{
    /* The emulator may not have installed its handler yet. */
    struct sigaction present;
    sigaction(SIGVTALRM, NULL, &present);
    if (present.sa_handler == SIG_DFL)
        signal(SIGVTALRM, SIG_IGN);
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGVTALRM};
    event._sigev_un._tid = getpid();
    const struct itimerspec schedule = {{0, 1000000000 / hz}, {0, 20000000}};
    timer_t timer;
    if (timer_create(CLOCK_MONOTONIC, &event, &timer) || timer_settime(timer, 0, &schedule, NULL))
        abort();
}

__attribute__((constructor)) static void start(int argc, char **argv)
{
    if (argc < 4 || !strstr(argv[1], "libpal") || strcmp(argv[2], "init"))
        return;
    const char *delay = getenv("PLANT_EXIT_MS"), *hz = getenv("PLANT_INTERRUPT_HZ");
    if (delay && (exit_ms = atol(delay)))
        plant_exit_delay();
    if (hz && atol(hz))
        plant_interrupts(atol(hz));
}
