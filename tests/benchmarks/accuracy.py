"""`make accuracy`: the budget against the truth, on emulated hardware with planted delays.

The truth for a cause is the overhead with it, less the overhead without it, timed directly and
without sgxprof. usage: python -m tests.benchmarks.accuracy [VARIANT...] [SETTING...] [CASE...]
The variants are `without-perf`, and `debug-passes` for Gramine's own profiler in place of the probe.
SGXPROF_CALIBRATIONS names a folder that keeps the calibrations, so that cases can be run in batches.
"""

import json
import os
import shlex
import shutil
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

from tests import rig

SIZE_TOLERANCE, UNEXPLAINED_TOLERANCE = 0.2, 0.15
ROUNDS = int(os.environ.get("SGXPROF_ROUNDS", "5"))
EPC_MIB = 64
DEBUG_PASSES = ("--passes", "timing,native,ocall_outer,aex,ocall_inner")
SETTINGS = {
    name: dict(
        zip(
            ("ROUND_TRIP_NS", "AEX_NS", "TRAP_NS", "PAGE_ADD_NS", "EPC_FAULT_NS"),
            delays,
            strict=True,
        ),
        FIRST_TOUCH=1,
    )
    for name, delays in {
        "fast": (5000, 3000, 1000, 1000, 8000),
        "middle": (8000, 5000, 2000, 2000, 12000),
        "slow": (14000, 9000, 4000, 4000, 25000),
    }.items()
}
NO_TSC, SMALL_EPC = {"TRAP_RDTSC": 1}, {"EPC_MIB": EPC_MIB}
BOWTIE2 = "-p 5 -x lambda -U reads.fq -S /dev/null --quiet"


@dataclass
class Variant:
    arguments: str
    changes: dict = field(default_factory=dict)
    knobs: dict = field(default_factory=dict)


@dataclass
class Case:
    example: str
    cause: str | None  # None: nothing but start-up may be found
    planted: Variant
    without: Variant | None = None
    native: str = ""
    absent: str = ""  # a cause that would be a false alarm


def fixed(example, cause, arguments, knobs=None, **options):
    knobs = knobs or {}
    return Case(
        example,
        cause,
        Variant(arguments, {}, knobs),
        Variant(f"{arguments} fixed", {}, knobs),
        **options,
    )


def planted_by_knobs(cause, arguments, knobs):
    return Case("healthy", cause, Variant(arguments, {}, knobs), Variant(arguments))


ONE_ARENA = {"loader.env.MALLOC_ARENA_MAX": "1"}
EDMM = {"sgx.edmm_enable": True, "sgx.use_exinfo": True}
LARGE = {"sgx.enclave_size": "512M", "loader.insecure__disable_aslr": True}  # one large hole
# At 256M bowtie2 stalls for good or aborts, which leaves no time to compare.
FIVE_ARENAS = LARGE | {"sgx.enclave_size": "1G", "sgx.max_threads": 16}
CASES = {
    "small_writes": fixed("small_writes", "transitions", "120000"),
    "two_threads": fixed("thread_pool", "transitions", "120000"),
    "clock_ocall": fixed("hot_clock", "transitions", "120000 clock", NO_TSC),
    "rdtsc": fixed("hot_clock", "emulation", "40000 rdtsc", NO_TSC),
    "cpuid": fixed("hot_cpuid", "emulation", "50000"),
    "raw_syscalls": fixed("raw_syscalls", "emulation", "50000"),
    "forking": fixed("forking", "fork", "5"),
    "trusted_reads": fixed("trusted_reads", "crypto", "10000"),
    "encrypted_file": Case("encrypted_io", "crypto", Variant("3000 file"), Variant("0 file")),
    "pipe": Case("encrypted_io", "crypto", Variant("3000 pipe"), Variant("0 pipe")),
    "malloc_arenas": Case("malloc_arenas", "malloc_arena", Variant("60"), Variant("60", ONE_ARENA)),
    "paging": Case("big_table", "epc_paging", Variant("96 4", {}, SMALL_EPC), Variant("96 4")),
    "first_touch": Case(
        "big_table",
        "first_touch",
        Variant("400 1", LARGE),
        Variant("0 1", LARGE),
        absent="epc_paging",
    ),
    "edmm": Case("big_table", "edmm", Variant("200 1", EDMM | LARGE), Variant("0 1", EDMM | LARGE)),
    "oversized": Case("healthy", "startup", Variant("100000", {"sgx.enclave_size": "2G"}), None),
    "teardown": planted_by_knobs("teardown", "100000", {"PAGE_REMOVE_NS": 16000}),
    "held_at_exit": planted_by_knobs("teardown", "100000", {"PLANT_EXIT_MS": 1000}),
    "healthy": Case("healthy", None, Variant("2000000")),
    "bowtie2": Case(
        "bowtie2",
        "malloc_arena",
        Variant(BOWTIE2, FIVE_ARENAS),
        Variant(BOWTIE2, FIVE_ARENAS | ONE_ARENA),
        native="/usr/bin/bowtie2-align-s",
    ),
    "python_sqlite": Case(
        "python",
        "transitions",
        Variant("job.py 15000 0"),
        Variant("job.py 0 0"),
        native="/usr/bin/python3",
    ),
}


def commands(case, variant):
    arguments = shlex.split(variant.arguments)
    return ["gramine-sgx", case.example, *arguments], [
        case.native or f"./{case.example}",
        *arguments,
    ]


def time_directly(machine, case, setting, variants, rounds, times):
    """Adds interleaved runs to `times`, by variant and by SGX or native."""
    for _ in range(rounds if case.cause else 0):
        for index, (variant, folder) in enumerate(variants):
            for side, argv in enumerate(commands(case, variant)):
                started = time.monotonic()
                machine.run(argv, folder, knobs=setting | variant.knobs, check=True)
                times.setdefault((index, side), []).append(time.monotonic() - started)


def judge(machine, case, setting, calibration, passes):
    variants = [
        (v, machine.example(case.example, changes=v.changes))
        for v in (case.planted, case.without)
        if v
    ]
    folder, (command, native) = variants[0][1], commands(case, case.planted)
    epc = ["--epc", f"{EPC_MIB}M"] if "EPC_MIB" in case.planted.knobs else []
    times = {}  # from both sides of the recording, since the machine's speed drifts
    time_directly(machine, case, setting, variants, ROUNDS // 2, times)
    machine.record(
        folder,
        *epc,
        *passes,
        "--repeat",
        ROUNDS,
        "--native",
        shlex.join(native),
        "--",
        *command,
        knobs=setting | case.planted.knobs,
    )
    time_directly(machine, case, setting, variants, ROUNDS - ROUNDS // 2, times)
    result = machine.explain(folder, "--calibration", calibration)
    sizes = {cause["id"]: cause["seconds"] for cause in result["causes"]}
    unexplained = result["unexplained_s"] / result["overhead_s"]
    if case.cause is None:
        extra = sizes.keys() - {"startup", "debug_build"}
        return f"- | {', '.join(sizes)} | | | | {unexplained:+.0%}", [
            "false alarm"
        ] if extra else []

    means = {key: statistics.mean(values) for key, values in times.items()}
    with_it, *without = (means[index, 0] - means[index, 1] for index in range(len(variants)))
    truth_s, found_s, first = with_it - sum(without), sizes.get(case.cause, 0), next(iter(sizes))
    error = found_s / truth_s - 1
    failures = {
        "rank": first != case.cause,
        "size": abs(error) > SIZE_TOLERANCE,
        "unexplained": abs(unexplained) > UNEXPLAINED_TOLERANCE,
        "false alarm": case.absent in sizes,
    }
    row = f"{case.cause} | {first} | {truth_s:.2f} | {found_s:.2f} | {error:+.0%} | {unexplained:+.0%}"
    busy = ["(busy machine)"] if result["disturbance"] else []
    return row, [name for name, failed in failures.items() if failed] + busy


def with_wrong_costs(machine, setting, calibration, passes):
    """A check must expose an OCALL's cost that is halved or doubled, and pass the right one."""
    folder = machine.example("small_writes")
    command, native = commands(CASES["small_writes"], CASES["small_writes"].planted)
    machine.record(folder, *passes, "--native", shlex.join(native), "--", *command, knobs=setting)
    for factor in (0.5, 1, 2):
        changed = json.loads(calibration.read_text())
        changed["costs"]["ocall"] = {k: v * factor for k, v in changed["costs"]["ocall"].items()}
        (folder / "changed.json").write_text(json.dumps(changed))
        result = machine.explain(folder, "--calibration", "changed.json")
        failed = [check["id"] for check in result["checks"] if not check["passed"]]
        advised = {piece["cause"] for piece in result["advice"]} - {"transitions", "startup"}
        failures = ["check"] if bool(failed) == (factor == 1) else []
        if advised:
            failures.append("advice")
        yield f"cost x {factor} | - | failed: {', '.join(failed) or 'none'} | | | |", failures


def main(wanted, folder):
    machine = rig.Rig("release", folder / "release")
    if "without-perf" in wanted:
        (folder / "perf").symlink_to(shutil.which("false"))
        machine.env["PATH"] = f"{folder}:{machine.env['PATH']}"
    cases = {name: case for name, case in CASES.items() if name in wanted} or CASES
    print(
        "| Delays | Case | Planted | First | Truth (s) | Found (s) | Error | Unexplained | Missed |"
    )
    print("|---" * 9 + "|")
    missed, passes = 0, DEBUG_PASSES if "debug-passes" in wanted else ()
    for label in [name for name in SETTINGS if name in wanted] or SETTINGS:
        setting = SETTINGS[label]
        for name, case in cases.items():
            calibration = Path(os.environ.get("SGXPROF_CALIBRATIONS", folder)) / f"{label}.json"
            if not calibration.exists():
                argv = [rig.SGXPROF, "calibrate", "--epc", f"{EPC_MIB}M", "-o", calibration]
                machine.run(argv, folder, knobs=setting | NO_TSC | SMALL_EPC, check=True)
            row, failures = judge(machine, case, setting, calibration, passes)
            missed += bool(failures)
            print(f"| {label} | {name} | {row} | {', '.join(failures)} |", flush=True)
        if "small_writes" in cases:
            for row, failures in with_wrong_costs(machine, setting, calibration, passes):
                missed += bool(failures)
                print(f"| {label} | {row} | {', '.join(failures)} |", flush=True)
    return missed


if __name__ == "__main__":
    builds = ["release", "debug"] if "debug-passes" in sys.argv else ["release"]
    if problem := rig.missing(*builds):
        sys.exit(f"Cannot measure accuracy: {problem}.")
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(sys.argv[1:], Path(scratch)) > 0)
