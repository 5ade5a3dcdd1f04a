"""Made-up recordings that several test files examine."""

import pytest

from sgxprof.analyzers import explain
from sgxprof.analyzers.result import Cause
from sgxprof.core.facts import Contention, Facts, Machine
from sgxprof.core.recording import Recording
from sgxprof.core.trace import Image, Trace, TracedCall, TracedProcess
from sgxprof.core.units import MIB

from .builders import (
    HOSTILE,
    MMAP,
    WRITE,
    compute,
    manifest,
    profile,
    recording,
    run_of,
    saved,
    small_writes,
    stack,
)

PAGES_PER_MIB = 256


def measured_cause(name, seconds):
    return Cause(
        id=name,
        seconds=seconds,
        low_s=seconds,
        high_s=seconds,
        basis="measured",
        evidence=[],
        parts={},
        culprits=[],
    )


def sizes(made):
    return {cause.id: cause.seconds for cause in explain(made).causes}


def near(seconds, tolerance=0.05):
    return pytest.approx(seconds, rel=tolerance)


RAW = "main;diffuse;gomp:GOMP_parallel;pal:_PalExceptionHandler"


def raw_syscalls(build):
    aex = [stack(RAW, 375, by_trap=True, trap="syscall"), compute(0.5)]
    ocalls = [stack(f"{RAW};pal:ocall_debug_describe_location", 100_000, trap="syscall")]
    wall_s = 2.25 + (0.8 if build == "debug" else 0)
    return recording(wall_s, native_s=0.5, traps=100_000, aex=aex, ocalls=ocalls, build=build)


def touching(mib, reloads=0, **options):
    pages = mib * PAGES_PER_MIB
    touch_s, reload_s = pages * 6e-6, reloads * 20e-6
    aex = [compute(0.5), stack(f"main;load;{MMAP}", round(touch_s / 0.004))]
    if reloads:
        aex.append(stack("main;scan", round(reload_s / 0.004)))
    defaults = {
        "native_s": 0.5,
        "faults": pages + reloads,
        "peak_mib": mib,
        "aex": aex,
        "keys": {"sgx.enclave_size": "1G"},
    }
    return recording(0.75 + touch_s + reload_s, **defaults | options)


def on_a_busy_machine():
    """80,000 OCALLs are 8% of the work, and 1.6% of the time that it took."""
    made = recording(
        40,
        cpu_s=7.7,
        native_s=6.8,
        aex=[compute(6.8)],
        ocalls=[stack(WRITE, 80_000, request_bytes=80_000)],
    )
    for timed_run in made.runs_of("timing"):
        timed_run.contention = Contention(
            running_s=7.7, queued_s=32.3, machine_s=80, stolen_s=0, throttled_s=0
        )
    return made


@pytest.fixture
def mixed():
    aex = [
        stack("ld:_start;ld:dl_main", 10, phase="startup", pid=1),
        stack("main;compute", 100, pid=1),
        stack("main;probe;pal:_PalExceptionHandler", 60, by_trap=True, trap="cpuid", pid=1),
        stack("main;compute", 30, pid=2),
        stack("c:write;os:libos_syscall_write", 4, cut=True, pid=2),
    ]
    made = recording(1.25, traps=16_000, aex=aex, ocalls=[stack(WRITE, 1000)])
    return saved(made, "mixed")


@pytest.fixture
def hostile_stacks():
    aex = [stack(f"main;{name}", 10) for name in HOSTILE] + [stack("main;deep;needle", 60)]
    made = recording(1, aex=aex)
    made.facts.command = ["gramine-sgx", HOSTILE[0]]
    return saved(made, "hostile")


def native(*calls, files=None, keys=None, working_mib=1, threads=1):
    """A second's native run."""
    frames = profile(*(call[1] for call in calls))
    made = [
        TracedCall(name, found, target, **details)
        for (name, _, target, details), found in zip(calls, frames.stacks, strict=True)
    ]
    frames.stacks, frames.root_pid = [], 1
    size = working_mib * MIB
    trace = Trace(
        folder="/srv",
        stack_bytes=8 * MIB,
        instructions=True,
        profile=frames,
        calls=made,
        files=files or {},
        images=[Image(pid=1, path="/srv/app", mapped_bytes=16384, dynamic=True)],
        processes=[
            TracedProcess(
                pid=1,
                threads=threads,
                mapped_bytes=size + 2 * MIB,
                data_bytes=size,
                resident_bytes=size,
            )
        ],
        working_set_bytes=size,
    )
    runs = [run_of("timing", 1, 0, cpu_s=1, busy_s=1), run_of("trace", 2, 0)]
    facts = Facts(
        format=1,
        created="",
        runtime="native",
        command=["./app"],
        machine=Machine(cores=4),
        runs=runs,
    )
    facts.manifest = manifest(keys) if keys else None
    recording = Recording(facts)
    recording.add_trace(trace, 1)
    return recording


@pytest.fixture
def hostile_run():
    aex = [stack(f"main;{name}", 10) for name in HOSTILE] + [compute(0.3)]
    aex += [stack("main;probe;pal:_PalExceptionHandler", 5, by_trap=True, trap="cpuid")]
    ocalls = [stack(WRITE.replace("append_log", HOSTILE[0]), 300_000)]
    keys = {"sgx.enclave_size": "4G", f"sgx.{HOSTILE[1]}```": 1}
    made = small_writes(aex=aex, ocalls=ocalls, keys=keys, machine={"cpu": HOSTILE[1]}, traps=50)
    made.facts.command, made.facts.warnings = (
        ["gramine-sgx", HOSTILE[0]],
        ["@team #1 www.a.b", *HOSTILE],
    )
    return saved(made, "run")


SIZE, ARENAS = "sgx.enclave_size", "loader.env.MALLOC_ARENA_MAX"
