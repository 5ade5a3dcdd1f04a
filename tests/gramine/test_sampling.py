"""The timer and the stacks of the pass `stacks`: what they measure, and what the program notices."""

import signal
import subprocess
import time

import pytest

from sgxprof.core.stacks import NOT_JOINED

from .. import rig
from ..enclaves import folded, under


def record_stacks(machine, folder, name):
    return machine.record(folder, "--passes=stacks", "--repeat=1", "--", "gramine-sgx", name)


# It works for 36 s by any machine's speed, in turns of about 1 ms. That gives 9,000 ticks. On a busy
# machine not all get a stack, and beside two busy programs they are worth about 5,500. With that
# many, chance alone moves a share of 25% by 2 points once in 1,500 runs, and with all once in 80,000.
SLEEPS = """#include <time.h>
#include <unistd.h>
#define OWN __attribute__((noinline))
static double now(void) { struct timespec t; clock_gettime(CLOCK_MONOTONIC, &t); return t.tv_sec + t.tv_nsec / 1e9; }
static volatile long spins = 100000;
OWN void spin(void) { unsigned long x = 1; for (long i = spins; i; i--) __asm__ volatile("imul %0, %0" : "+r"(x)); }
OWN void once(void) { spin(); __asm__ volatile(""); }
OWN void thrice(void) { spin(); spin(); spin(); __asm__ volatile(""); }
int main(void) {
    double quickest = 1;
    for (int i = 0; i < 100; i++) { double from = now(); spin(); double took = now() - from; if (took < quickest) quickest = took; }
    spins = spins * 0.00025 / quickest;
    for (int i = 0; i < 36000; i++) once(), thrice(), usleep(900);
}
"""


def test_shares_are_within_two_points_in_a_loop_that_sleeps(release):
    folder = release.example("sleeps", source=SLEEPS)
    record_stacks(release, folder, "sleeps")
    paths = folded(release, folder)
    once, thrice = under(paths, "main;once"), under(paths, "main;thrice")
    assert once / (once + thrice) == pytest.approx(0.25, abs=0.02)


# Each call blocks for many of the timer's periods, in the first thread and in a new one.
BLOCKS = """#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>
static char data[4 << 20], room[1 << 16];
static int ends[2];
static void *drain(void *unused) {
    long left = sizeof data, failed = 0;
    for (; left; usleep(5000)) { long got = read(ends[1], room, sizeof room); got < 0 ? failed++ : (left -= got); }
    printf("failed reads %ld\\n", failed);
    return unused;
}
int main(void) {
    struct epoll_event event = {.events = EPOLLIN};
    pthread_t reader;
    int set = epoll_create1(0);
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    epoll_ctl(set, EPOLL_CTL_ADD, ends[0], &event);
    int sleeping = usleep(50000), polling = poll(&(struct pollfd){ends[0], POLLIN, 0}, 1, 50);
    printf("waits %d %d %d\\n", sleeping, polling, epoll_wait(set, &event, 1, 50));
    fflush(stdout);
    fprintf(stdout, "\\nwritten %zd\\n", write(1, data, sizeof data));
    pthread_create(&reader, 0, drain, 0);
    for (long left = sizeof data; left;) left -= write(ends[0], data, left);
    pthread_join(reader, 0);
}
"""


def test_the_timer_ends_no_wait_and_cuts_no_write_short(release):
    folder = release.example("blocks", source=BLOCKS)
    lines = record_stacks(release, folder, "blocks").stdout.replace("\0", "").split("\n")
    assert lines == ["waits 0 0 0", "", f"written {4 << 20}", "failed reads 0", ""]


# The timer must go on for 2,000 signals. A program that has none for 5 s says so.
ALARMS = """#include <signal.h>
#include <stdio.h>
#include <sys/time.h>
#include <unistd.h>
static volatile int signals;
static void on_alarm(int signal) { signals += signal == SIGALRM; }
int main(void) {
    signal(SIGALRM, on_alarm);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 500}, {0, 500}}, 0);
    while (signals < 2000) {
        int before = signals;
        sleep(5);
        if (signals == before) return puts("stalled") < 0;
    }
    puts("finished");
}
"""


def test_an_interval_timer_goes_on_while_stacks_are_taken(release):
    folder = release.example("alarms", source=ALARMS)
    endings = [record_stacks(release, folder, "alarms").stdout for _ in range(3)]
    assert endings == ["finished\n"] * 3


# It says when `early` is over, and goes on to `late` once the file `go` exists.
GOES_ON = """#include <sched.h>
#include <stdio.h>
#include <unistd.h>
#define OWN __attribute__((noinline))
OWN void early(void) { for (int i = 0; i < 20000; i++) sched_yield(); }
OWN void late(void) { for (int i = 0; i < 60000; i++) sched_yield(); }
static void make(const char *path) { fclose(fopen(path, "w")); }
int main(void) {
    early();
    make(FOLDER "/ready");
    while (access(FOLDER "/go", F_OK)) usleep(10000);
    late();
    make(FOLDER "/done");
    sleep(1);
}
"""


def wait_for(path):
    deadline = time.monotonic() + 120
    while not path.exists():
        assert time.monotonic() < deadline, f"{path} was never made"
        time.sleep(0.01)


def test_stacks_that_were_lost_are_unknown_and_not_given_to_others(release, tmp_path):
    mount = f'[\n  {{ path = "{tmp_path}", uri = "file:{tmp_path}" }},'

    def template(text):
        return text.replace("[", mount, 1) + f'sgx.allowed_files = ["file:{tmp_path}/"]\n'

    source = GOES_ON.replace("FOLDER", f'"{tmp_path}"')
    folder = release.example(
        "goes_on", source=source, template=template, changes={"sgx.debug": True}
    )
    argv = [rig.SGXPROF, "record", "--once", "--", "gramine-sgx", "goes_on"]
    environment = release.environment()
    with subprocess.Popen(argv, cwd=folder, env=environment, stdin=subprocess.DEVNULL) as recorder:
        try:
            wait_for(tmp_path / "ready")
            recorder.send_signal(signal.SIGSTOP)
            (tmp_path / "go").touch()
            wait_for(tmp_path / "done")
        finally:
            (tmp_path / "go").touch()
            recorder.send_signal(signal.SIGCONT)
    paths = folded(release, folder, "--view", "ocalls")
    assert under(paths, "main;early") == pytest.approx(20000, rel=0.25)
    assert under(paths, f"{NOT_JOINED};ocall_sched_yield") == pytest.approx(60000, rel=0.1)
