"""What the pass `memory` adds to a program that only allocates, and what it leaves on disk."""

import functools
import gzip
import re
import statistics
import time

from sgxprof.core import Recording
from sgxprof.core.statistics import ratio

from ... import rig
from ...arms import interleave
from ...builders import PROGRAMS
from ..targets import report

ALLOCATIONS = 10_000_000
ROUNDS = 5
SECRET = b"ZYXWVUTSRQPONMLK"
RECORD = [rig.SGXPROF, "record", "--memory", "--passes=memory", "--repeat=1"]


@functools.cache
def _program(machine):
    return machine.example("allocates", source=(PROGRAMS / "allocates.c").read_text())


def _times(machine, argv, *, emulated):
    """Returns the seconds of the program's loop, and of the whole command."""
    started = time.monotonic()
    done = machine.run(argv, _program(machine), emulated=emulated, check=True)
    return float(re.search(r"took (\S+)", done.stdout)[1]), time.monotonic() - started


def _added(slower, plain):
    found = ratio(slower, plain)
    return (
        found.value - 1,
        f"{found.value - 1:+.1%} ({found.low - 1:+.1%} to {found.high - 1:+.1%})",
    )


def overhead(machine, scratch):
    for kept in (1000, 500_000):
        arguments = ["allocates", ALLOCATIONS, kept]
        native = [f"./{arguments[0]}", *arguments[1:]]
        loops, wholes = {False: [], True: []}, {False: [], True: []}
        for number, is_recorded in enumerate(interleave([False, True], ROUNDS)):
            output = scratch / f"overhead-{kept}-{number}"
            in_front = [*RECORD, "-o", output, "--"] if is_recorded else []
            loop_s, whole_s = _times(machine, [*in_front, "gramine-sgx", *arguments], emulated=True)
            if is_recorded:
                recording = Recording.load(output)
                whole_s = recording.facts.runs[recording.facts.memory].wall_s
                assert recording.memory_profile().processes[0].peak.allocations
            loops[is_recorded].append(loop_s)
            wholes[is_recorded].append(whole_s)
        what = f"Ten million allocations, of which {kept:,} are kept"
        for part, times in (("the loop", loops), ("the enclave's whole run", wholes)):
            added, figure = _added(times[True], times[False])
            plain = f"{part} of {statistics.median(times[False]):.2f} s"
            report(f"{what}: {plain}", figure, "under 10%", added < 0.1)
        plain_s, _ = _times(machine, native, emulated=False)
        tracking = ["heaptrack", "-o", scratch / f"heaptrack-{kept}", *native]
        tracked_s, _ = _times(machine, tracking, emulated=False)
        report(f"{what}: the native loop under heaptrack", f"{tracked_s / plain_s - 1:+,.0%}")


def stored(machine, scratch):
    sizes = []
    for count in (ALLOCATIONS, 10 * ALLOCATIONS):
        output = scratch / f"stored-{count}"
        argv = [*RECORD, "-o", output, "--", "gramine-sgx", "allocates", count, 100_000]
        loop_s, _ = _times(machine, argv, emulated=True)
        files = [path for path in output.rglob("*") if path.is_file()]
        sizes.append(sum(path.stat().st_size for path in files))
        what = f"The recording of {count:,} allocations in {loop_s:.1f} s"
        report(what, f"{sizes[-1] / 1024:.1f} KiB", "no growth", sizes[-1] < 1.5 * sizes[0])
        contents = [
            gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
            for path in files
        ]
        copies = sum(content.count(SECRET) for content in contents)
        report("Copies in it of a secret that is in every block", copies, "0", not copies)


PARTS = (overhead, stored)
