"""`make probe`: what the passes `probe` and `stacks` cost, on a release build.

usage: python -m tests.benchmarks.probe [each_ocall] [whole_run] [default_plan] [long_runs]
"""

import functools
import re
import statistics
import time

from sgxprof.core import Recording
from sgxprof.core.statistics import ratio

from .. import rig
from ..arms import interleave
from .targets import main, report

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
DELAYS = {"ROUND_TRIP_NS": 8000, "AEX_NS": 5000}


@functools.cache
def looping(machine):
    return machine.example(
        "loop", source=LOOP, template=lambda t: t + 'sgx.allowed_files = ["file:out"]'
    )


def loop(machine, passes, calls, knobs):
    """The seconds of an OCALL in the median block, which a spell of the machine does not move."""
    folder, command = looping(machine), ["gramine-sgx", "loop", calls]
    debug = ["--debug-gramine", rig.PREFIXES["debug"]] if passes == "ocall_inner" else []
    options = (
        [rig.SGXPROF, "record", *debug, "--repeat=1", "--passes", passes, "--"] if passes else []
    )
    done = machine.run([*options, *command], folder, knobs=knobs, check=True)
    blocks = [float(text) / 10_000 for text in re.findall(r"block (\S+)", done.stdout)]
    return statistics.median(blocks)


def each_ocall(machine, _):
    times = {"": [], "probe": []}
    for passes in interleave(list(times), 15):
        times[passes].append(loop(machine, passes, 200_000, {}))
    added_us = (statistics.median(times["probe"]) - statistics.median(times[""])) * 1e6
    report("`probe` adds to an OCALL", f"{added_us:.2f} µs", "under 0.2 µs", added_us < 0.2)


def whole_run(machine, _):
    slow_words = DELAYS | {"WORD_READ_NS": 1000}
    cases = [("", DELAYS, 0), ("probe", DELAYS, 0.02), ("stacks", DELAYS, 0.15)]
    cases += [("stacks", slow_words, 0.15)]
    times = [[] for _ in cases]
    for index in interleave(range(len(cases)), 7):
        times[index].append(loop(machine, cases[index][0], 200_000, cases[index][1]))
    report("The loop's OCALLs a second", f"{1 / statistics.median(times[0]):,.0f}")
    for (passes, knobs, most), own in zip(cases[1:], times[1:], strict=True):
        found, words = ratio(own, times[0]), ", 1 µs a word" if knobs is slow_words else ""
        figure = f"{found.value - 1:+.1%} ({found.low - 1:+.1%} to {found.high - 1:+.1%})"
        report(f"`{passes}`{words}", figure, f"under {most:.0%}", found.value - 1 < most)
    if not rig.missing("debug"):
        slower = loop(machine, "ocall_inner", 200_000, DELAYS) / statistics.median(times[0]) - 1
        report("`ocall_inner`", f"{slower:+.0%}")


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
    main("release", each_ocall, whole_run, default_plan, long_runs)
