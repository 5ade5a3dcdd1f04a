"""What a recording knows, as it is stored. None always means unknown, never zero.

New fields need defaults, so that older recordings still open.
"""

from __future__ import annotations

from typing import Any, Literal

from msgspec import Struct, field

from .notes import Warnings
from .probed import Probed, SdkEnclave
from .statistics import Estimate
from .timeline import Ending

FORMAT = 2
CALIBRATION_FORMAT = 1

# What a run's times stand for: the recorded command as it is, one of its two baselines, the command
# on the emulator, or nothing, since an instrument disturbed them.
Role = Literal["timed", "native", "direct", "emulated", "instrumented"]
# What a profile holds: stacks of the time inside; of each OCALL; OCALLs by kind, without callers;
# stacks of each trap; of the time without an enclave; or functions without their callers.
EvidenceKind = Literal["time", "calls", "call_kinds", "traps", "native_time", "hotspots"]
Stop = Literal["timeout", "disk", "interrupted", "killed"]
Build = Literal["debug", "release"]


class Machine(Struct, kw_only=True, omit_defaults=True):
    cpu: str | None = None
    microcode: str | None = None
    kernel: str | None = None
    cores: int | None = None
    numa_nodes: int | None = None
    cpu_flags: list[str] = []  # only those that advice depends on
    tick_s: float | None = None  # between the kernel's timer interrupts
    sgx_level: int | None = None  # 0 for none
    sgx_device: str | None = None
    epc_bytes: int | None = None
    ram_bytes: int | None = None


class Gramine(Struct, kw_only=True, omit_defaults=True):
    version: str | None = None
    build: Build | None = None


class Counters(Struct, kw_only=True, omit_defaults=True):
    """One block of `sgx.enable_stats`. A process that is sent SIGUSR1 prints several, as deltas."""

    pid: int
    eenter: int | None = None
    eexit: int | None = None
    aex: int | None = None
    sync_signals: int | None = None
    async_signals: int | None = None


class Log(Struct, kw_only=True, omit_defaults=True):
    """What Gramine printed during one run."""

    load_times_s: list[float] = []  # one for each enclave, in order
    counters: list[Counters] = []
    messages: dict[str, int] = {}  # lines by kind
    app_syscalls: dict[str, int] = {}  # from the trace level
    unsupported_syscalls: dict[str, int] = {}
    profile_files: list[str] = []
    thread_slots: int | None = None  # as it says when they run out
    # The next three are from the debug and trace levels.
    enclave_bytes: int | None = None  # unless pages are added on demand
    is_building: bool = False  # it ends while pages are being added
    waiting: dict[str, str] = {}  # by thread, the call that has not returned where it ends


class Load(Struct, kw_only=True, omit_defaults=True):
    """A server's run. The run's other figures then cover the load alone."""

    ready_s: float | None
    requests: int | None = None
    latency_s: float | None = None  # the mean, as the load generator reports it


class Contention(Struct, kw_only=True):
    """The scheduler's figures during a run, in seconds over all threads or CPUs."""

    running_s: float  # the program's threads, as far as they were seen
    queued_s: float  # they were ready to run, and had no CPU
    machine_s: float  # every program, on the CPUs that this one may use
    stolen_s: float  # from those CPUs, by the hypervisor
    throttled_s: float  # by a cgroup's quota


class Run(Struct, kw_only=True, omit_defaults=True):
    """One execution of the program."""

    pass_name: str  # for people; analysis goes by `role`, and by what the run gave
    wall_s: float | None = None
    status: int | None = None
    stopped: Stop | None = None  # why it was ended
    cpu_s: float | None = None  # all threads and processes
    busy_s: float | None = None  # wall time in which at least one of them ran
    faults: int | None = None
    by_perf: bool = False  # other counts of faults include those of building an enclave
    faults_inside: Estimate | None = None  # since each enclave was built, without perf's help
    context_switches: int | None = None
    system_s: float | None = None  # native programs only
    max_rss_bytes: int | None = None  # native programs only
    ksgxd_cpu_s: float | None = None
    reloads: int | None = None  # the kernel's count of evicted pages loaded again
    epc_bytes: int | None = None  # that the emulator was given
    traps_rdtsc: bool = False  # the emulator was told to
    threads: int | None = None  # the most host threads in one process
    syscalls: dict[str, int] | None = None
    failed_syscalls: dict[str, int] | None = None  # where all of a run was counted
    peak_bytes: dict[int, int] = {}  # of enclave memory, by pid
    without_arenas_bytes: int | None = None  # the peaks' sum, less unused parts of malloc arenas
    load: Load | None = None
    contention: Contention | None = None
    log: Log = field(default_factory=Log)
    role: Role = "instrumented"
    probe: Probed | None = None
    enclaves: list[SdkEnclave] = []
    app_syscalls: dict[str, int] | None = None  # as Occlum counted them
    ending: Ending | None = None  # if it was stopped, or was observed while it ran on
    heap_bytes: int | None = None  # the most that a JVM had committed for its objects


class Source(Struct, kw_only=True, frozen=True):
    """Where a profile came from. A run can give several."""

    kind: EvidenceKind
    run: int | None = None  # an index into the runs; an imported profile has none


class Skipped(Struct, kw_only=True):
    """A pass that gave nothing."""

    pass_name: str
    reason: str
    remedy: str = ""


class Calibration(Struct, kw_only=True, omit_defaults=True):
    """Unit costs in seconds, measured on one machine with one runtime."""

    format: int
    created: str
    machine: Machine
    gramine: Gramine
    costs: dict[str, Estimate]
    not_measured: dict[str, str] = {}  # with the reason
    warnings: list[str] = []
    runtime: str = "gramine"  # or sgx-sdk


class Facts(Struct, kw_only=True, omit_defaults=True):
    format: int
    created: str
    runtime: str  # gramine-sgx, gramine-direct, native, occlum, sgx-sdk, or sgx for any other
    imported: bool = False
    window: Literal["whole", "load"] = "whole"
    is_stretch: bool = False  # of another recording; such a one is never stored
    emulated: bool = False
    forecast: bool = False  # it was made with --emulate, so its enclaves' times mean nothing
    simulated: bool = False  # Occlum's instance was built for simulation mode, and used no SGX
    command: list[str] = []
    native_command: list[str] = []
    # Of "command" and "loader.argv", where words of them are not stored. See fingerprints.py.
    fingerprints: dict[str, str] = {}
    options: dict[str, str] | None = None  # of `record`, as far as they are safe to keep
    machine: Machine = field(default_factory=Machine)
    gramine: Gramine = field(default_factory=Gramine)  # the one that ran `timing`
    manifest: dict[str, Any] | None = None  # without its secrets
    settings: dict[str, Any] | None = None  # of another runtime, by dotted keys, and only safe ones
    enclave_bytes: int | None = None  # as seen, where there is no manifest
    template: str | None = None  # the name of the starting manifest in the recording's folder
    threads: int | None = None  # as the user stated
    calibration: Calibration | None = None
    runs: list[Run] = []
    profiles: dict[str, Source] = {}  # by the name of their file in stacks/
    trace: int | None = None  # the run that gave trace.json.gz
    timelines: list[int] = []  # the runs that have one
    skipped: list[Skipped] = []
    warnings: Warnings = []
