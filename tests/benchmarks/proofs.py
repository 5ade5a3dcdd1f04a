"""`make proofs`: holds the savings of `record --prove` against what they predict, which is the time
that the program gains when the emulator's delay is taken away.
usage: python -m tests.benchmarks.proofs [CASE...]
"""

import os
import shlex
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

from .. import rig
from ..arms import interleave
from ..builders import PROGRAMS
from ..commands import free_port
from ..enclaves import newest
from .accuracy import BOWTIE2, FIVE_ARENAS, NO_TSC

ROUNDS = int(os.environ.get("SGXPROF_ROUNDS", "7"))
# A trap on the emulator is a real signal, whose own microseconds cannot be taken away. So the
# planted delays are large beside those. Each cause has the delays that its program is given.
PLANTED = {"transitions": {"ROUND_TRIP_NS": 16_000}, "emulation": {"TRAP_NS": 60_000}}
SHARE_OF_SAVING, SHARE_OF_RUN = 0.1, 0.02


@dataclass(frozen=True)
class Case:
    example: str
    arguments: str
    cause: str = "transitions"
    changes: dict = field(default_factory=dict)
    knobs: dict = field(default_factory=dict)
    port: int = 0
    load: str = ""
    # With these further arguments the program makes none of the events. The cost that is saved
    # then includes the emulator's own time for each, as the one that `--prove` prices does.
    without_events: str = ""


def redis():
    port = free_port()
    server = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    load = f"redis-benchmark -h 127.0.0.1 -p {port} -t set -n 6000 -q"
    return Case("redis", "", changes={"loader.argv": server}, port=port, load=load)


CASES = {
    "writer_finishes_early": Case("two_roles", "250 10000"),
    "writer_finishes_last": Case("two_roles", "10 20000 swapped"),
    "small_writes": Case("small_writes", "20000"),
    "redis": redis(),
    "bowtie2": Case("bowtie2", f"{BOWTIE2} -u 1500", changes=FIVE_ARENAS),
    "thread_pool": Case("thread_pool", "30000"),
    "hot_clock": Case("hot_clock", "20000 clock", knobs=NO_TSC),
    "hot_cpuid": Case("hot_cpuid", "5000", cause="emulation", without_events="fixed"),
    "raw_syscalls": Case("raw_syscalls", "5000", cause="emulation", without_events="fixed"),
    "trusted_reads": Case("trusted_reads", "2500"),
    "encrypted_io": Case("encrypted_io", "500 file"),
    "writer_just_last": Case("two_roles", "130 20000 swapped"),
}


def build(machine, case):
    source = PROGRAMS / f"{case.example}.c"
    text = source.read_text() if source.exists() else None
    return machine.example(case.example, changes=case.changes, source=text)


def record(machine, case, folder, *options, is_planted):
    serving = ["--port", case.port, "--load", case.load] if case.load else []
    command = ["gramine-sgx", case.example, *shlex.split(case.arguments)]
    if not is_planted:
        command += shlex.split(case.without_events)
    knobs = case.knobs | (PLANTED[case.cause] if is_planted else {})
    if options or serving:
        machine.record(folder, *serving, *(options or ["--once"]), "--", *command, knobs=knobs)
        return newest(folder).facts.runs[0].wall_s
    started = time.monotonic()
    # The output goes where that of `record`'s repeats does. A pipe's reader would take a core.
    machine.run(["sh", "-c", '"$@" > /dev/null', "sh", *command], folder, knobs=knobs, check=True)
    return time.monotonic() - started


def judge(machine, case):
    """Returns a row of the table, and whether the saving is near enough to the real one."""
    folder = build(machine, case)
    record(machine, case, folder, "--prove", f"--repeat={ROUNDS}", is_planted=True)
    result = machine.explain(folder)
    times = {True: [], False: []}
    for is_planted in interleave(list(times), ROUNDS):
        times[is_planted].append(record(machine, case, folder, is_planted=is_planted))
    run_s = statistics.median(times[True])
    real_s = run_s - statistics.median(times[False])

    # The target with the most events is the whole cause. Without one, the claim is "too little".
    pairs = zip(result["experiments"], result.get("experiment_details", []), strict=True)
    of_cause = [(saving, details) for saving, details in pairs if saving["cause"] == case.cause]
    if not of_cause:
        row = f"{run_s:.3f} | {real_s:.3f} | | nothing to delay | |"
        return row, abs(real_s) <= SHARE_OF_RUN * run_s
    saving, details = max(of_cause, key=lambda pair: pair[1]["events"])
    is_near = abs(saving["saving_s"] - real_s) <= max(
        SHARE_OF_SAVING * real_s, SHARE_OF_RUN * run_s
    )
    (planted_ns,) = PLANTED[case.cause].values()
    by_slope_s = details["critical_share"] * details["events"] * planted_ns / 1e9
    measured = f"{saving['saving_s']:.3f} ({saving['low_s']:.3f} to {saving['high_s']:.3f})"
    if details["noisy"]:
        measured += ", too noisy"
    row = f"{run_s:.3f} | {real_s:.3f} | {details['computed_s']:.3f} | {measured} | {by_slope_s:.3f} |"
    return row, is_near


def main(wanted, folder):
    machine = rig.Rig("release", folder)
    print("| Program | Run | Really saved | Computed | Measured | Slope x planted delay | |")
    print("|---|---|---|---|---|---|---|")
    misses = 0
    for name in wanted or CASES:
        row, is_near = judge(machine, CASES[name])
        print(f"| {name} | {row} {'' if is_near else 'missed'} |", flush=True)
        misses += not is_near
    return misses > 0


if __name__ == "__main__":
    if problem := rig.missing("release"):
        sys.exit(f"Cannot measure the proofs: {problem}.")
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(sys.argv[1:], Path(scratch)))
