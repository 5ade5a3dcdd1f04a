"""`make probe`: what counting and stacks cost, beside bare runs and Gramine's own profiler.

usage: python -m tests.benchmarks.probe [CASE]...

The cases of counting are each_ocall and server. Those of stacks are c, python, java, node, go, relay
and crowd, and the last two have 300 threads. The others are default_plan and long_runs.
"""

import functools
import os
import statistics
import time

from sgxprof.core import Recording

from .. import rig
from ..builders import PROGRAMS
from .bursts import Service, compare_in_bursts
from .languages import SMALL_JVM
from .overhead import DELAYS, Loop, Program, Way, compare, measure
from .targets import main, report

STACKS = Way("stacks", most=0.1)
# No figure is published for the time that hardware takes to read a word, so this one is a guess.
SLOW_WORDS = Way("stacks", word_ns=1000)
ONE_ARENA = {"loader.env.MALLOC_ARENA_MAX": "1"}

# Prints the seconds of each 10,000 OCALLs. With a round trip of 8 µs it makes 100,000 OCALLs a second.
LOOP = """#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>
static double now(void) { struct timespec t; clock_gettime(CLOCK_MONOTONIC, &t); return t.tv_sec + t.tv_nsec / 1e9; }
__attribute__((noinline)) long deep(int depth, int fd) { volatile long kept = depth ? deep(depth - 1, fd) : pwrite(fd, "x", 1, 0); return kept; }
int main(int argc, char **argv) {
    int fd = open("out", O_WRONLY | O_CREAT, 0600);
    static double blocks[1000];
    int count = atol(argv[argc - 1]) / 10000;
    for (int block = 0; block < count; block++) {
        double from = now();
        for (int i = 0; i < 10000; i++) deep(8, fd);
        blocks[block] = now() - from;
    }
    for (int block = 0; block < count; block++) printf("block %f\\n", blocks[block]);
}
"""


def _allowing_out(template):
    return template + 'sgx.allowed_files = ["file:out"]'


@functools.cache
def looping(machine):
    return machine.example("loop", source=LOOP, template=_allowing_out)


def each_ocall(machine, _):
    loop = Loop(title="C", folder=looping(machine), arguments=["loop", 200_000], knobs={})
    bare, counted = measure(machine, loop, [Way("probe")], rounds=15).values()
    added_us = (statistics.median(counted) - statistics.median(bare)) / 10_000 * 1e6
    report("`probe` adds to an OCALL", f"{added_us:.2f} µs", "under 0.2 µs", added_us < 0.2)


def server(machine, _):
    def program_at(port):
        argv = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
        folder = machine.example("redis", changes={"loader.argv": argv})
        return Program(title="Redis", folder=folder, arguments=["redis"])

    server_cpu, client_cpu, *_ = sorted(os.sched_getaffinity(0))
    redis = Service(
        program_at=program_at,
        request=b"SET key value\r\n",
        reply_start=b"+OK",
        connections=50,
        requests_in_burst=500,
        server_cpus=[server_cpu],
        client_cpus=[client_cpu],
    )
    compare_in_bursts(machine, redis, Way("probe", most=0.01), sets=8, rounds=90)


def c(machine, _):
    loop = Loop(title="C", folder=looping(machine), arguments=["loop", 100_000])
    compare(machine, loop, [Way("probe"), STACKS, SLOW_WORDS], rounds=7)


def python(machine, _):
    folder = machine.example("python_scoring")
    arguments = ["python_scoring", "score.py", "30000"]
    program = Program(title="Python", folder=folder, arguments=arguments)
    compare(machine, program, [STACKS], rounds=5)


def java(machine, _):
    folder = machine.example("java_ledger", changes=ONE_ARENA | {"sgx.enclave_size": "1G"})
    arguments = ["java_ledger", *SMALL_JVM, "-cp", "classes", "Ledger", "100000"]
    program = Program(title="Java", folder=folder, arguments=arguments)
    compare(machine, program, [STACKS], rounds=5)


def node(machine, _):
    folder = machine.example("node_etl", changes=ONE_ARENA)
    program = Program(title="Node", folder=folder, arguments=["node_etl", "etl.js", "15000"])
    compare(machine, program, [STACKS], rounds=5)


def go(machine, _):
    folder = machine.example("go_quotes")
    quotes = Service(
        program_at=lambda port: Program(
            title="Go", folder=folder, arguments=["go_quotes", str(port)]
        ),
        request=b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n",
        reply_start=b"HTTP/1.1 200",
        connections=2,
        # A thread that has been idle gets more stacks at first, so these bursts are long.
        requests_in_burst=1500,
    )
    compare_in_bursts(machine, quotes, STACKS, sets=3, rounds=6)


@functools.cache
def many_threads(machine):
    return machine.example(
        "many_threads",
        source=(PROGRAMS / "many_threads.c").read_text(),
        template=_allowing_out,
        changes={"sgx.max_threads": 310},
    )


def relay(machine, _):
    arguments = ["many_threads", "50", "relay"]
    program = Program(
        title="300 threads in turn", folder=many_threads(machine), arguments=arguments
    )
    compare(machine, program, [STACKS], rounds=5)


def crowd(machine, _):
    arguments = ["many_threads", "200", "together"]
    program = Program(
        title="300 threads at once", folder=many_threads(machine), arguments=arguments
    )
    compare(machine, program, [STACKS], rounds=5)


def default_plan(machine, _):
    folder, command = looping(machine), ["gramine-sgx", "loop", 3_000_000]
    seconds = []
    for options in ([], [rig.SGXPROF, "record", "--"]):
        started = time.monotonic()
        machine.run([*options, *command], folder, knobs=DELAYS, check=True)
        seconds.append(time.monotonic() - started)
    times = seconds[1] / seconds[0]
    report(f"`record` of a program of {seconds[0]:.0f} s", f"{times:.2f}x", "2.5x", times <= 2.5)


# Threads come and go without end, and each writes and naps, so that it leaves the machine idle.
ENDLESS = """#include <pthread.h>
#include <unistd.h>
static void *work(void *unused) { for (int i = 0; i < 100; i++) usleep(write(1, "x", 1) * 500); return unused; }
int main(void) { for (pthread_t t; !pthread_create(&t, 0, work, 0);) pthread_join(t, 0); }
"""


def long_runs(machine, scratch):
    folder, figures = machine.example("endless", source=ENDLESS), []
    for seconds in (60, 600):
        output = scratch / f"run{seconds}"
        argv = [rig.SGXPROF, "record", "-o", output, "--passes=stacks", "--timeout", seconds, "--"]
        timed = ["/usr/bin/time", "-f", "%M", *argv, "gramine-sgx", "endless"]
        done = machine.run(timed, folder, knobs=DELAYS, timeout=2 * seconds)
        size = sum(path.stat().st_size for path in output.rglob("*") if path.is_file())
        figures.append((int(done.stderr.split()[-1]) / 1024, size / 1024))
        whole = Recording.load(output).facts.runs[0].probe.whole
        what = f"{seconds} s, with {whole.ocalls:,} OCALLs and {whole.threads:,} threads"
        pairs = zip(figures[-1], figures[0], strict=True)
        figure = "{:.0f} MiB of memory, a recording of {:.0f} KiB".format(*figures[-1])
        report(what, figure, "no growth", all(late < 1.5 * early for late, early in pairs))


if __name__ == "__main__":
    stacks = (c, python, java, node, go, relay, crowd)
    main("release", each_ocall, server, *stacks, default_plan, long_runs)
