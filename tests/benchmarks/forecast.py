"""`make forecasts`: forecasts against real Gramine on emulated hardware, and against published runs.

usage: python -m tests.benchmarks.forecast [counts|times|published] [CASE...] [--store]

`published` needs no Gramine. With --store it keeps its counts, to which core/costs.toml is then held.
"""

import shlex
import statistics
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from tests import rig

from .accuracy import BOWTIE2, CASES, EPC_MIB, NO_TSC, ONE_ARENA, SETTINGS, Case, Variant, commands
from .published import score

NATIVE_TOLERANCE, EMULATED_TOLERANCE, WIDEST = 0.15, 0.02, 3
ROUNDS = 3
PROGRAMS = CASES | {
    "openmp": Case("openmp", "emulation", Variant("20000")),
    "python_child": Case("python", "startup", Variant("job.py 2000 1"), native="/usr/bin/python3"),
}
# Threads that contend make counts that no two runs share, and crash a debug build's loader.
STEADY = {
    "bowtie2": replace(
        CASES["bowtie2"], planted=Variant(BOWTIE2.replace("-p 5", "-p 1"), ONE_ARENA)
    ),
    "openmp": Case("openmp", "emulation", Variant("20000", {"loader.env.OMP_NUM_THREADS": "1"})),
}
REDIS = 'redis-server --bind 127.0.0.1 --port 16379 --save ""'
LIGHTTPD = "/usr/sbin/lighttpd -D -f lighttpd.conf"


SERVERS = {
    "redis": (16379, "redis-benchmark -p 16379 -t set,get -n {}", REDIS),
    "lighttpd": (18080, "ab -q -k -n {} -c 8 http://127.0.0.1:18080/page.txt", LIGHTTPD),
}


def forecast(machine, folder, native, *options):
    argv = [rig.SGXPROF, "record", "--passes", "timing,trace", "--repeat", ROUNDS, *options]
    machine.run([*argv, "--", *native], folder, emulated=False, check=True)


def prepare(machines, case):
    machine = machines["release"]
    folder = machine.example(case.example, changes=case.planted.changes)
    command, native = commands(case, case.planted)
    manifest = ["--manifest", f"{case.example}.manifest.sgx"]
    if case.example == "openmp":
        threads = case.planted.changes.get("loader.env.OMP_NUM_THREADS", 2)
        native = ["env", f"OMP_NUM_THREADS={threads}", "OMP_WAIT_POLICY=passive", *native]
    return machine, folder, command, native, manifest


def emulated_count(machine, folder, command, *options, platform="icelake"):
    passes = "emulated,no_tsc" if platform == "skylake" else "emulated,ocall_outer"
    arguments = ["--emulate", "--passes", passes, *options, "--", *command]
    machine.record(folder, *arguments, emulated=False)
    return machine.explain(folder, "--platform", platform)["counts"]["ocalls"]


def count_row(name, truth, native, emulated):
    errors = (native / truth - 1, emulated / truth - 1)
    missed = abs(errors[0]) > NATIVE_TOLERANCE or abs(errors[1]) > EMULATED_TOLERANCE
    cells = f"{truth:,} | {native:,} | {errors[0]:+.1%} | {emulated:,} | {errors[1]:+.1%}"
    print(f"| {name} | {cells} | {'missed' * missed} |", flush=True)
    return missed


def counts(machines, wanted):
    """Against the debug build, the only one under which the emulator traps all that SGX would."""
    print("| Program | Ledger | Native | Error | Emulated | Error | |\n" + "|---" * 7 + "|")
    machine, missed = machines["debug"], 0
    calibration = calibrated(machine, {})
    for name, case in wanted(PROGRAMS | STEADY).items():
        if name in ("paging", "oversized", "first_touch", "edmm"):  # the same OCALLs as others
            continue
        _, folder, command, native, options = prepare(dict.fromkeys(machines, machine), case)
        old = "TRAP_RDTSC" in case.planted.knobs
        truth = machine.ledger(command, folder, case.planted.knobs)["ocalls"]
        forecast(machine, folder, native, *options)
        costs = calibrated(machine, NO_TSC) if old else calibration
        found = machine.explain(folder, "--calibration", costs)["counts"]["ocalls"]
        platform = "skylake" if old else "icelake"
        missed += count_row(
            name, truth, found, emulated_count(machine, folder, command, platform=platform)
        )
    for name, (port_number, load, native) in wanted(SERVERS).items():
        folder, ledger = machine.example(name), machine.folder / "ledger.jsonl"
        totals = []
        for load_command in ("true", load.format(10000)):
            ledger.unlink(missing_ok=True)
            arguments = ["--once", "--port", port_number, "--load", load_command]
            machine.record(folder, *arguments, "--", "gramine-sgx", name, knobs={"LEDGER": ledger})
            totals.append(rig.read_ledger(ledger)["ocalls"])
        options = ["--port", port_number, "--load", load.format(10000)]
        forecast(machine, folder, shlex.split(native), *options)
        found = machine.explain(folder, "--calibration", calibration)["counts"]["ocalls"]
        emulated = emulated_count(machine, folder, ["gramine-sgx", name], *options)
        missed += count_row(f"{name}, under load", totals[1] - totals[0], found, emulated)
    return missed


def calibrated(machine, knobs):
    path = machine.folder / f"calibration-{'-'.join(sorted(knobs))}.json"
    if not path.exists():
        epc = ["--epc", f"{EPC_MIB}M"] if "EPC_MIB" in knobs else []
        argv = [rig.SGXPROF, "calibrate", *epc, "-o", path]
        machine.run(argv, machine.folder, knobs=SETTINGS["middle"] | knobs, check=True)
    return path


def times(machines, wanted):
    print("| Program | Planted | First | Measured (s) | Forecast (s) | Range | Span | |")
    print("|---" * 8 + "|")
    cases, held, ranked = wanted(PROGRAMS), 0, 0
    for name, case in cases.items():
        machine, folder, command, native, options = prepare(machines, case)
        walls = []
        for _ in range(ROUNDS):
            started = time.monotonic()
            machine.run(command, folder, knobs=SETTINGS["middle"] | case.planted.knobs, check=True)
            walls.append(time.monotonic() - started)
        forecast(machine, folder, native, *options)
        result = machine.explain(folder, "--calibration", calibrated(machine, case.planted.knobs))
        measured, base = statistics.median(walls), result["wall_s"]["native"]
        low, high = base + result["overhead_low_s"], base + result["overhead_high_s"]
        planted, first = case.cause or "startup", result["causes"][0]["id"]
        failures = {
            "rank": first != planted,
            "range": not low <= measured <= high,
            "span": high > WIDEST * low,
        }
        ranked += not failures["rank"]
        held += not (failures["range"] or failures["span"])
        cells = f"{measured:.2f} | {result['wall_s']['sgx']:.2f} | {low:.2f} to {high:.2f} | {high / low:.1f}x"
        missed = ", ".join(word for word, failed in failures.items() if failed)
        print(f"| {name} | {planted} | {first} | {cells} | {missed} |", flush=True)
    print(f"\nRight first cause: {ranked} of {len(cases)}. Held within a factor of 3: {held}.")
    return ranked < len(cases) or held < 0.8 * len(cases)


def main(words, folder):
    parts = {"counts", "times", "published"} & set(words) or {"counts", "times", "published"}
    missed = 0
    if "published" in parts:
        missed += score.published(store="--store" in words)
    if parts == {"published"}:
        return missed
    if problem := rig.missing():
        sys.exit(f"Cannot measure forecasts against Gramine: {problem}.")
    machines = {build: rig.Rig(build, folder / build) for build in rig.PREFIXES}
    names = set(words) & {*PROGRAMS, *SERVERS}

    def wanted(table):
        return {name: case for name, case in table.items() if name in names or not names}

    return missed + sum(
        part(machines, wanted) for part in (counts, times) if part.__name__ in parts
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(sys.argv[1:], Path(scratch)) > 0)
