"""`make sweeps`: the knees that `sweep` finds on emulated hardware, and what a sweep costs.

usage: python -m tests.benchmarks.sweeps [paging] [arenas] [flat] [cost]
"""

import json
import time
from concurrent.futures import ThreadPoolExecutor

from sgxprof.core import Recording

from .. import rig
from .accuracy import SETTINGS
from .targets import main, report

KNOBS = SETTINGS["middle"]
TRIES = 20
EPC_MIB = 28


def swept(machine, folder, *arguments, knobs=KNOBS):
    """Returns the result, the seconds of the sweep, and those of the runs that it made."""
    started = time.monotonic()
    argv = [rig.SGXPROF, "sweep", "--format=json", *arguments]
    result = json.loads(machine.run(argv, folder, knobs=knobs, check=True).stdout)
    elapsed_s = time.monotonic() - started
    recordings = [Recording.load(folder / point["recording"]) for point in result["points"]]
    runs_s = sum(run.wall_s for recording in recordings for run in recording.facts.runs)
    return result, elapsed_s, runs_s


def in_words(knees):
    found = [f"between {knee['last']} and {knee['first']}: {knee['cause']}" for knee in knees]
    return "; ".join(found) or "no knee"


def small_table(machine):
    return machine.example("big_table", changes={"sgx.enclave_size": "128M"})


def paging(machine, scratch):
    sizes = [8, 16, 24, 32, 40, 48]
    result, _, _ = swept(
        machine,
        small_table(machine),
        *["-L", "mib", ",".join(map(str, sizes)), "--repeat=3"],
        *["--", "gramine-sgx", "big_table", "{mib}", "3"],
        knobs=KNOBS | {"EPC_MIB": EPC_MIB},
    )
    found = [(knee["first"], knee["cause"]) for knee in result["knees"]]
    met = found in [[(size, "epc_paging")] for size in ("24", "32", "40")]
    what = f"a table of 8 to 48 MiB, in an EPC of {EPC_MIB} MiB"
    report(what, in_words(result["knees"]), "within one step, epc_paging", met)


def arenas(machine, scratch):
    """The first threads get an arena each. Every malloc of the others is a call of mmap."""
    folder = machine.example(
        "allocating_threads",
        source=(rig.ROOT / "tests/programs/allocating_threads.c").read_text(),
        template=lambda text: text.replace("256M", "512M"),
    )
    result, _, _ = swept(
        machine,
        folder,
        *["-L", "threads", "1,2,3,4,7,8", "--repeat=3"],
        *["--", "gramine-sgx", "allocating_threads", "{threads}", "8000"],
        knobs=KNOBS | {"PAGE_ADD_NS": 0, "FIRST_TOUCH": 0},
    )
    times = ", ".join(f"{point['wall_s'] or 0:.2f}" for point in result["points"])
    report("1, 2, 3, 4, 7 and 8 threads", f"{times} s")
    met = [knee["cause"] for knee in result["knees"]] == ["malloc_arena"]
    report("1 to 8 threads, in 512 MiB", in_words(result["knees"]), "malloc_arena", met)


def flat(machine, scratch):
    """The program ignores its third argument. Two sweeps run at once, and disturb each other."""
    folder = machine.example("big_table", changes={"sgx.enclave_size": "32M"})
    options = ["-L", "n", "1,2,3,4", "--repeat=3", "--passes=probe"]
    command = ["--", "gramine-sgx", "big_table", "1", "1", "{n}"]
    with ThreadPoolExecutor(2) as pool:
        tries = [pool.submit(swept, machine, folder, *options, *command) for _ in range(TRIES)]
    results = [done.result()[0] for done in tries]
    quiet = sum(not result["knees"] for result in results)
    report("flat sweeps without a knee", f"{quiet} of {TRIES}", "19", quiet >= 19)


def cost(machine, scratch):
    """With -L one debug copy is signed. With --set each manifest is, and its debug copy too."""
    folder = machine.example("big_table")
    command = ["--", "gramine-sgx", "big_table", "{mib}", "1"]
    grids = {
        "-L": ["-L", "mib", ",".join(map(str, range(24, 36)))],
        "--set": [
            "-L",
            "mib",
            "30",
            "--set",
            f"sgx.max_threads={','.join(map(str, range(4, 16)))}",
        ],
    }
    for name, grid in grids.items():
        _, elapsed_s, runs_s = swept(machine, folder, *grid, *command)
        figure = f"{elapsed_s / runs_s:.2f}x: {elapsed_s:.0f} s for runs of {runs_s:.0f} s"
        report(f"12 points with {name}", figure, "1.3x", elapsed_s <= 1.3 * runs_s)


if __name__ == "__main__":
    main("release", paging, arenas, flat, cost)
