"""Profiles and recordings built by hand, so that each corner case can be read in its test."""

import struct
import subprocess
from pathlib import Path

from sgxprof.core import format1
from sgxprof.core.facts import (
    FORMAT,
    Calibration,
    Counters,
    Facts,
    Gramine,
    Log,
    Machine,
    Run,
    Source,
)
from sgxprof.core.probed import Calls, Probed, ThreadSlot, Ticks
from sgxprof.core.recording import Recording
from sgxprof.core.stacks import STANDARD, Frame, ProfileBuilder, Stack
from sgxprof.core.statistics import Estimate
from sgxprof.core.units import GIB, MIB
from sgxprof.manifests.manifest import Manifest

SAMPLES = Path(__file__).with_name("samples")
PROGRAMS = Path(__file__).with_name("programs")
HOSTILE = [
    "</script><script>alert(1)</script>",
    "]]><img src=x onerror=alert(1)>",
    "\"&'\x1b[2J\n\ufffe",
    "sneaky 12",
]


def mmap_record(path, start, size, offset=0):
    body = struct.pack("<IIQQQ", 7, 7, start, size, offset) + path.encode() + b"\0"
    return struct.pack("<IHH", 1, 0, 8 + len(body)) + body


def sample_record(ip, pid=7):
    return struct.pack("<IHHQIIQ", 9, 2, 32, ip, pid, pid, 4_000_000)


def profile_bytes(records, attr_size=128, header=True):
    start = 120 + attr_size
    if not header:
        return bytes(start) + records
    head = struct.pack(
        "<8s6Q", b"PERFILE2", 104, attr_size, 104, attr_size + 16, start, len(records)
    )
    return head.ljust(start, b"\0") + records + struct.pack("<QQI", 0, 11, 7) + b"x86_64\0"


def self_sampled(folder, source, *flags, compiler="gcc", suffix=".c"):
    """Compile a program that calls take_sample(). Returns it, and the records that it wrote."""
    path, program = folder / f"program{suffix}", folder / "program"
    path.write_text(f'#include "self_sample.h"\n{source}')
    options = ["-O2", "-g", "-D_GNU_SOURCE", "-fno-optimize-sibling-calls", f"-I{PROGRAMS}", *flags]
    subprocess.run([compiler, *options, "-o", program, path], check=True)
    return program, subprocess.run([program], check=True, capture_output=True).stdout


_MODULES = {
    "app": "application",
    "libc.so.6": "library",
    "libgomp.so.1": "library",
    "mariadbd": "application",
    "ld-linux-x86-64.so.2": "library",
    "libsysdb.so": "libos",
    "libpal.so": "pal",
    "loader": "host",
}
_SHORT = {
    "c": "libc.so.6",
    "gomp": "libgomp.so.1",
    "mariadbd": "mariadbd",
    "ld": "ld-linux-x86-64.so.2",
    "os": "libsysdb.so",
    "pal": "libpal.so",
    "host": "loader",
}


# A file, a language and a package.
_LANGUAGES = {
    "py": ("app.py", "python", ""),
    "pystd": ("io.py", "python", STANDARD),
    "numpy": ("__init__.py", "python", "numpy"),
    "anyio": ("_asyncio.py", "python", "anyio"),
    "fastapi": ("routing.py", "python", "fastapi"),
    "gunicorn": ("gthread.py", "python", "gunicorn"),
    "cpython": ("python3.11", "", STANDARD),
    "java": ("App.java", "java", ""),
    "jvm": ("libjvm.so", "", STANDARD),
    "go": ("main.go", "go", ""),
    "gostd": ("proc.go", "go", STANDARD),
}


def _frame(name):
    short, _, function = name.partition(":")
    if short.startswith("/"):
        # A binary without source lines, by its path. A package owns those in /usr.
        module = short.rpartition("/")[2]
        owner = "library" if ".so" in module else "application"
        return Frame(function, module, owner, packaged=short.startswith(("/usr/bin", "/usr/sbin")))
    if short in _LANGUAGES and not function.startswith(":"):
        file, language, package = _LANGUAGES[short]
        owner = "library" if package else "application"
        return Frame(function, file, owner, file, 41, False, language, package)
    module, function = (_SHORT[short], function) if short in _SHORT else ("app", name)
    source = "src/app.go" if "." in function else "src/app.c"
    return Frame(
        function, module, _MODULES[module], *((source, 41) if module == "app" else ("", 0))
    )


def stack(path, samples, **details):
    """`main;c:write;os:libos_syscall_write;pal:ocall_pwrite`. No prefix means the application."""
    return path, samples, details


def profile(*stacks, period_s=None):
    builder = ProfileBuilder()
    for path, samples, details in stacks:
        frames = [builder.frame(_frame(name)) for name in path.split(";")]
        builder.add(Stack(tuple(frames), samples, **details))
    built = builder.build()
    built.period_s, built.live = period_s, True
    return built


COSTS = {
    "ocall": 8e-6,
    "ocall_byte": 0,
    "host_call": 0,
    "aex": 5e-6,
    "trap": 15e-6,
    "build_gib": 1.0,
    "first_touch": 6e-6,
    "epc_reload": 20e-6,
}
SERVER = {"cpu": "Xeon", "cores": 8, "tick_s": 0.004, "sgx_level": 1, "epc_bytes": 8 * GIB}
HOST_FAULTS = 1500


def run_of(name, wall_s=None, status=None, stopped=None, **details):
    """As that pass would record it."""
    return Run(
        pass_name=name,
        wall_s=wall_s,
        status=status,
        stopped=stopped,
        role=format1.ROLES.get(name, "instrumented"),
        **details,
    )


def add_profile(made, name, found):
    names = [run.pass_name for run in made.facts.runs]
    run = names.index(name) if name in names else None
    made.add_profile(name, found, Source(kind=format1.KINDS[name], run=run))


def add_run(made, name, **details):
    """The run that gave the profile of that name."""
    made.facts.profiles[name] = Source(kind=format1.KINDS[name], run=len(made.facts.runs))
    made.facts.runs.append(run_of(name, **details))


def manifest(changes=None):
    keys = {"libos.entrypoint": "/app", "sgx.enclave_size": "256M", "sgx.max_threads": 8}
    return Manifest({}).changed(keys | (changes or {})).data


def recording(
    wall_s,
    *,
    cpu_s=None,
    busy_s=None,
    native_s=None,
    native_cpu_s=None,
    load_s=(0.25,),
    faults=0,
    peak_mib=8,
    traps=0,
    aex=(),
    ocalls=(),
    keys=None,
    machine=None,
    build="release",
    version="1.9",
    costs=COSTS,
    timing=None,
    threads=None,
    syscalls=None,
    messages=None,
):
    """A run with hardware's signature: faults in the enclave are AEXs, and no emulator's signals."""
    this, gramine = Machine(**(SERVER | (machine or {}))), Gramine(version=version, build=build)
    exact = {name: Estimate.exact(value) for name, value in (costs or {}).items()}
    facts = Facts(
        format=FORMAT,
        created="2026-01-01T00:00:00+00:00",
        runtime="gramine-sgx",
        command=["gramine-sgx", "app"],
        machine=this,
        gramine=gramine,
        manifest=manifest(keys),
        calibration=Calibration(
            format=1, created="2026-01-01", machine=this, gramine=gramine, costs=exact
        )
        if costs
        else None,
    )
    cpu_s = wall_s if cpu_s is None else cpu_s
    for jitter in (0.999, 1, 1.001):
        usage = {
            "cpu_s": cpu_s,
            "busy_s": busy_s or min(wall_s, cpu_s),
            "faults": faults + HOST_FAULTS * len(load_s or [0]),
        }
        facts.runs.append(
            run_of(
                "timing",
                wall_s * jitter,
                0,
                log=Log(messages=messages or {}),
                **usage | (timing or {}),
            )
        )
        if native_s:
            native_cpu = native_s if native_cpu_s is None else native_cpu_s
            facts.runs.append(run_of("native", native_s * jitter, 0, cpu_s=native_cpu, system_s=0))
    made = Recording(facts)
    if syscalls:
        facts.runs.append(run_of("syscalls", syscalls=syscalls))
    if load_s:
        count, ticks = sum(samples for _, samples, _ in ocalls), round(cpu_s * 250)
        blocks = [
            Counters(
                pid=1,
                eenter=count + traps,
                eexit=count,
                aex=faults + traps + ticks,
                sync_signals=traps,
                async_signals=0,
            )
        ]
        blocks += [
            Counters(pid=pid, eenter=0, eexit=0, aex=0, sync_signals=0, async_signals=0)
            for pid in range(2, len(load_s) + 1)
        ]
        peaks = {block.pid: peak_mib * MIB for block in blocks} if peak_mib else {}
        facts.runs.append(
            run_of(
                "ocall_outer",
                threads=threads,
                peak_bytes=peaks,
                log=Log(load_times_s=list(load_s), counters=blocks),
            )
        )
    if aex:
        add_profile(made, "aex", profile(*aex, period_s=0.004))
    if ocalls:
        add_profile(made, "ocall_inner", profile(*ocalls))
    return made


def saved(made, folder):
    copy = Recording(made.facts, Path(folder))
    profiles = {name: made.profile(name) for name in made.facts.profiles}
    for name, found in profiles.items():
        copy.add_profile(name, found, made.facts.profiles[name])
    for run in copy.facts.timelines[:]:
        copy.facts.timelines.remove(run)
        copy.add_timeline(made._timelines[run], run)
    if memory := made.memory_profile():
        copy.add_memory_profile(memory, made.facts.memory)
    copy.save()
    return copy.path


SYSCALL = "os:libos_syscall_entry;os:libos_emulate_syscall"
WRITE = f"main;append_log;c:write;{SYSCALL};os:libos_syscall_write;pal:file_write;pal:ocall_pwrite"
MMAP = f"c:mmap;{SYSCALL};os:libos_syscall_mmap;pal:_PalVirtualMemoryAlloc;pal:memset"
HASH = "os:read_and_verify_trusted_file;os:lib_SHA256Update;os:mbedtls_internal_sha256_process"


def compute(seconds):
    """The application's own samples: as on hardware, a sample for every 5 ms or so."""
    return stack("main;compute", round(seconds / 0.005))


def small_writes(count=300_000, **options):
    """8 µs an OCALL, on top of 0.25 s of loading and 0.5 s of work."""
    defaults = {
        "native_s": 0.5,
        "aex": [compute(0.5)],
        "ocalls": [stack(WRITE, count, request_bytes=19 * count)],
    }
    return recording(0.75 + count * 8e-6, **defaults | options)


def probed(with_stacks=True, **options):
    """`small_writes` as the probe sees it. An entry cannot be interrupted, so the tick that it
    holds back finds the thread at the enclave's first instruction."""
    count, half = 300_000, 300  # ticks in each direction
    made = recording(3.15, **{"native_s": 0.5, "load_s": ()} | options)

    def fill(run, asking=0):
        ticks = Ticks(inside=125 + half, crossing=half, asking=asking)
        lane = ThreadSlot(
            pid=1,
            slot=1,
            calls={"pwrite": Calls(count=count, bytes=19 * count)},
            ticks=ticks,
            aex=425,
        )
        lane.eenter, lane.held_s = count, 3 * asking * 0.004
        run.probe, run.faults_inside = (
            Probed(period_s=0.004, thread_slots=[lane]),
            Estimate.exact(0),
        )
        run.log = Log(
            load_times_s=[0.25],
            counters=[
                Counters(pid=1, eenter=count, eexit=count, aex=425, sync_signals=0, async_signals=0)
            ],
        )

    for run in made.runs_as("timed"):
        run.pass_name = "probe"
        fill(run)
    if with_stacks:
        run = run_of("stacks", 3.45, 0, cpu_s=3.25, peak_bytes={1: 8 * MIB})
        fill(run, asking=25)
        made.facts.runs.append(run)
        entering = stack(f"{WRITE};pal:sgx_ocall;pal:enclave_entry", half)
        time = profile(stack("main;compute", 125), entering, period_s=0.004)
        time.sample_s = Estimate.exact(0.004)
        calls = profile(stack(WRITE, count, request_bytes=19 * count))
        for kind, found in (("time", time), ("calls", calls)):
            made.add_profile(
                f"stacks-{kind}", found, Source(kind=kind, run=len(made.facts.runs) - 1)
            )
    return made


def with_ssbd(made, *seconds, system_s=0):
    """Adds native runs with store bypass disabled. Without times, they take as long as the others."""
    for wall_s in seconds or [run.wall_s for run in made.runs_as("native")]:
        run = Run(pass_name="ssbd", role="ssbd", wall_s=wall_s, cpu_s=wall_s, system_s=system_s)
        made.facts.runs.append(run)
    return made
