"""`make timeline`: phases, stalls and the cost of long runs, on a release build.

usage: python -m tests.benchmarks.timeline [phases] [steady] [many_threads] [a_day]
"""

import re
import sys
import time

from .. import builders, rig, stories
from .accuracy import SETTINGS
from .targets import main, report

DELAYS = SETTINGS["middle"]
MIB = 1 << 20
STEADY = [
    ("healthy", "2000000"),
    ("small_writes", "100000"),
    ("thread_pool", "60000"),
    ("hot_cpuid", "40000"),
    ("scaling", "8"),
]


def phases(machine, _):
    folder, errors, waited, stalls = machine.example("phases"), [], [], 0
    for _ in range(5):
        done = machine.record(folder, "--repeat=1", "--", "gramine-sgx", "phases", knobs=DELAYS)
        printed = re.search(
            r"load (\S+) s, warm (\S+) s, steady (\S+) s", done.stdout + done.stderr
        )
        result, lengths = machine.explain(folder), list(map(float, printed.groups()))
        starts, end_s = (
            {phase["name"]: phase["start_s"] for phase in result["phases"]},
            result["phases"][-1]["end_s"],
        )
        names = ("load_index", "warm_cache", "serve_request")
        errors += [
            abs(starts.get(name, 0) - end_s + sum(lengths[n:])) / end_s
            for n, name in enumerate(names)
        ]
        if max(errors[-3:]) > 0.05:
            print(
                printed[0],
                starts,
                [stall["function"] for stall in result["stalls"]],
                file=sys.stderr,
            )
        waited += [wait["seconds"] for wait in result["waits"] if wait["kind"] == "sleep"]
        stalls += any(
            stall["function"] == "checkpoint" and stall["period_s"] for stall in result["stalls"]
        )
    report(
        "`phases`: the worst of 15 boundaries",
        f"{max(errors):.1%} of the run",
        "5%",
        max(errors) <= 0.05,
    )
    report("`checkpoint` is a recurring stall", f"in {stalls} of 5", "all", stalls == 5)
    near = all(abs(seconds - 0.2) <= 0.02 for seconds in waited)
    report(
        "200 ms in `renew_lease`", f"{min(waited):.3f} to {max(waited):.3f} s", "within 10%", near
    )


def steady(machine, _):
    false = []
    for name, arguments in STEADY * 4:
        folder = machine.example(name)
        machine.record(
            folder,
            "--repeat=1",
            "--passes=stacks",
            "--",
            "gramine-sgx",
            name,
            arguments,
            knobs=DELAYS,
        )
        result = machine.explain(folder)
        found = [phase["name"] for phase in result["phases"][2:]] + [
            stall["function"] for stall in result["stalls"]
        ]
        false += [f"{name}: {', '.join(found)}"] if len(found) > 1 else []
    report(
        "False phases or stalls in 20 steady runs", "; ".join(false) or "none", "none", not false
    )


def _costs(machine, title, path, times):
    started = time.monotonic()
    result = machine.explain(path.parent, path)
    seconds = time.monotonic() - started
    machine.run([rig.SGXPROF, "explain", path, "-o", "report.html"], path.parent, check=True)
    stored = sum(file.stat().st_size for file in path.rglob("*") if file.is_file()) / MIB
    page = (path.parent / "report.html").stat().st_size / 1e6
    report(f"{title}: the recording", f"{stored:.2f} MiB", f"{20 * times} MiB", stored < 20 * times)
    report(f"{title}: `explain`", f"{seconds:.1f} s", f"{3 * times} s", seconds < 3 * times)
    report(f"{title}: the report", f"{page:.2f} MB", f"{3 * times} MB", page < 3 * times)
    return result


# Each of its threads computes, writes and naps by turns, so that together they need half a core.
CROWD = """#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>
#define OWN __attribute__((noinline))
OWN void compute(void) { for (volatile int i = 0; i < 100000; i++); }
OWN void save(int fd) { for (int i = 0; i < 5; i++) if (pwrite(fd, "x", 1, 0) < 0) _exit(1); }
static void *work(void *unused) { for (int fd = open("out", O_WRONLY | O_CREAT, 0600);; usleep(40000)) compute(), save(fd); return unused; }
int main(void) { pthread_t t; for (int i = 0; i < 64; i++) pthread_create(&t, 0, work, 0); pthread_join(t, 0); }
"""


def many_threads(machine, scratch):
    def template(text):
        more = 'sgx.allowed_files = ["file:out"]\nloader.env.MALLOC_ARENA_MAX = "1"\n'
        return text.replace("max_threads = 12", "max_threads = 80") + more

    folder, path = machine.example("crowd", source=CROWD, template=template), scratch / "crowd"
    options = ["-o", path, "--passes=stacks", "--timeout=600"]
    machine.record(
        folder, *options, "--", "gramine-sgx", "crowd", knobs=DELAYS, check=False, timeout=900
    )
    _costs(machine, "Ten minutes of 64 threads", path, 1)


def a_day(machine, scratch):
    path = builders.saved(stories.a_day().recording(), scratch / "day")
    found = [
        f"{stall['length_s']:.2f} s" for stall in _costs(machine, "A built day", path, 2)["stalls"]
    ]
    report("A stall of 0.2 s in it", ", ".join(found) or "not found", "found", len(found) == 1)


if __name__ == "__main__":
    main("release", phases, steady, many_threads, a_day)
