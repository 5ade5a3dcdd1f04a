"""The types that are stored in a recording's main file, recording.json, and in a calibration.

`Facts` is the root of a recording. It has a `Run` for each execution of the user's program. Each
run belongs to a "pass", which is one way of running it, such as timing it or sampling its stacks.

Some terms of SGX: an OCALL is a call from the enclave to the host; an AEX is an exit that an
interrupt or a fault forces; a trap is an instruction that faults in an enclave and is emulated;
the EPC is the machine's protected memory, and ksgxd is the kernel thread that evicts its pages.

None always means unknown, never zero. A new field needs a default, so that older files still open.
"""

from __future__ import annotations

from typing import Any, Literal

from msgspec import Struct, field

from .delays import DelaySeries
from .memory import Shortage
from .notes import Warnings
from .probed import CountedEnclave, Probed
from .requests import Exchanges
from .statistics import Estimate
from .timeline import Ending

# The versions of the two file formats that this release writes.
FORMAT = 2
CALIBRATION_FORMAT = 1
# To fork, Gramine maps a buffer: CP_INIT_VMA_SIZE in its libos_checkpoint.h, which is 64 MiB, and
# half as much again. It halves that until it fits, so an enclave needs no room for it.
FORK_BUFFER_BYTES = 96 << 20

# A run's role says what its times stand for.
Role = Literal[
    "timed",  # The recorded command ran as it is.
    "native",  # The program ran without Gramine, as a baseline.
    "ssbd",  # It ran natively with speculative store bypass disabled, as an enclave has it.
    "direct",  # The program ran under Gramine without SGX (gramine-direct), as a baseline.
    "emulated",  # The command ran on an emulator of SGX.
    "instrumented",  # A tool disturbed the run, so its times stand for nothing.
]
# A profile's kind says what its samples are.
EvidenceKind = Literal[
    "time",  # Stacks, sampled over the time inside the enclave.
    "calls",  # The stacks that made OCALLs.
    "call_kinds",  # OCALLs by kind, without their callers.
    "traps",  # The stacks that executed a trapped instruction.
    "native_time",  # Stacks, sampled over the time of a run without an enclave.
    "ssbd_time",  # The same, with speculative store bypass disabled.
    "hotspots",  # Functions by their share of the time, without their callers.
]
# The reason why a run was ended early. "disk" means that the disk was nearly full.
Stop = Literal["timeout", "disk", "interrupted", "killed"]
Build = Literal["debug", "release"]


class CpuSetup(Struct, kw_only=True, omit_defaults=True):
    """How those of a machine's CPUs are set up on which sgxprof may run programs."""

    hyper_threading: bool | None = None  # Some of them share a core with another CPU.
    governors: list[str] = []  # The kernel's rules for their clock frequency, if it controls that.
    allowed_nodes: int | None = None  # The number of NUMA nodes that they belong to.


class Machine(Struct, kw_only=True, omit_defaults=True):
    """The machine on which a recording or a calibration was made."""

    cpu: str | None = None
    microcode: str | None = None
    kernel: str | None = None
    cores: int | None = None
    numa_nodes: int | None = None
    cpu_flags: list[str] = []  # Only the flags that some advice depends on are kept.
    tick_s: float | None = None  # The time between two of the kernel's timer interrupts.
    sgx_level: int | None = None  # 1 for SGX1, 2 for SGX2, and 0 for a CPU without SGX.
    sgx_device: str | None = None
    epc_bytes: int | None = None
    ram_bytes: int | None = None
    cpu_setup: CpuSetup | None = None


class Gramine(Struct, kw_only=True, omit_defaults=True):
    """The version and the kind of build of an installation of Gramine."""

    version: str | None = None
    build: Build | None = None


class Counters(Struct, kw_only=True, omit_defaults=True):
    """One block of the statistics that Gramine prints for a process with `sgx.enable_stats`.

    A process that is sent SIGUSR1 prints several blocks, each with the counts since the last.
    """

    pid: int
    eenter: int | None = None  # Entries into the enclave.
    eexit: int | None = None  # Voluntary exits from the enclave.
    aex: int | None = None
    sync_signals: int | None = None
    async_signals: int | None = None


class Log(Struct, kw_only=True, omit_defaults=True):
    """The figures that were read from Gramine's log of one run."""

    load_times_s: list[float] = []  # The time that it took to build each enclave, in order.
    counters: list[Counters] = []
    messages: dict[str, int] = {}  # The number of lines of each kind of message.
    app_syscalls: dict[str, int] = {}  # The program's system calls, which the trace level logs.
    unsupported_syscalls: dict[str, int] = {}
    profile_files: list[str] = []  # The files that Gramine's own profiler wrote.
    thread_slots: int | None = None  # The limit on threads, which is logged when it is reached.
    # The next three fields need the debug or the trace level.
    enclave_bytes: int | None = None  # None also for an enclave that adds its pages on demand.
    is_building: bool = False  # The log ends while pages are still being added to the enclave.
    waiting: dict[str, str] = {}  # For each thread, the call that it is in when the log ends.


class Requests(Struct, kw_only=True, omit_defaults=True):
    """What a load generator reported of its requests' failures."""

    sent: int
    failed: int
    gave_up: bool = False  # It met an error that made it stop early.


class ServerFailure(Struct, kw_only=True, frozen=True):
    """The server ended before it was ready or under its load, or else the load's command failed.

    With `unfinished`, the run was stopped before the load's command had ended.
    """

    kind: Literal["not_ready", "under_load", "load", "unfinished"]
    status: int | None  # The exit status of the one that ended.


class Load(Struct, kw_only=True, omit_defaults=True):
    """The requests that were sent to a server. Its run's other figures cover only that period."""

    ready_s: float | None  # The time from the server's start until it was ready.
    requests: int | None = None
    latency_s: float | None = None  # The mean latency, as the load generator reports it.
    outcome: Requests | None = None


class Contention(Struct, kw_only=True):
    """The scheduler's figures for a run, which show whether the program had to compete for CPUs.

    Each is in seconds, summed over all threads or CPUs.
    """

    running_s: float  # The program's threads ran, as far as they were observed.
    queued_s: float  # The program's threads were ready to run, and waited for a CPU.
    machine_s: float  # Any program ran on the CPUs that this program may use.
    stolen_s: float  # The hypervisor took those CPUs away.
    throttled_s: float  # A cgroup's CPU quota held the program back.
    # The kernel's own threads may have spent this part of `machine_s` on the program's writes.
    disk_work_s: float = 0


class Teardown(Struct, kw_only=True):
    """The time from each enclave's last OCALL until its process had ended."""

    waited_s: float  # The command could not end, or go on, for this long.
    overlapped_s: float  # This much more passed beside other enclaves' work, or after the command.
    cpu_before_s: float  # The enclaves' processes had used this much CPU time until then.


class HardwareCounts(Struct, kw_only=True, omit_defaults=True):
    """What the CPU's own counters counted in all of a run's processes."""

    cycles: int | None = None
    instructions: int | None = None
    cache_misses: int | None = None  # These are misses of the last-level cache.
    tlb_misses: int | None = None  # These are loads that missed the TLB for data.


class UnreadWork(Struct, kw_only=True, frozen=True):
    """The CPU time of threads between the last reading of their counters and their end."""

    cpu_s: float
    cpu_share: float  # This is its share of all the CPU time, from 0 to 1.
    is_much: bool  # The counts may be far too low.


class Run(Struct, kw_only=True, omit_defaults=True):
    """The measurements of one execution of the program."""

    pass_name: str  # This is shown to users. Analysis goes by `role` and by the figures present.
    wall_s: float | None = None
    status: int | None = None  # The exit status.
    stopped: Stop | None = None
    cpu_s: float | None = None  # The CPU time of all threads and processes.
    busy_s: float | None = None  # The wall time during which at least one thread ran.
    faults: int | None = None  # Page faults.
    # True if perf counted `faults`. Any other count includes the faults of building an enclave.
    by_perf: bool = False
    # The page faults since each enclave was built, as counted without perf.
    faults_inside: Estimate | None = None
    context_switches: int | None = None
    system_s: float | None = None  # The CPU time in the kernel. Only a native run has it.
    max_rss_bytes: int | None = None  # The peak of resident memory. Only a native run has it.
    ksgxd_cpu_s: float | None = None
    reloads: int | None = None  # The kernel's count of evicted EPC pages that were loaded again.
    epc_bytes: int | None = None  # The size of the EPC that the emulator was given.
    traps_rdtsc: bool = False  # The emulator was told to make the RDTSC instruction fault.
    threads: int | None = None  # The largest number of host threads in one process.
    syscalls: dict[str, int] | None = None  # The host's system calls, by name.
    failed_syscalls: dict[str, int] | None = None  # Known only if the whole run was counted.
    peak_bytes: dict[int, int] = {}  # The peak of enclave memory in use, by pid.
    # For the processes that forked, the same without Gramine's buffer for that.
    needed_bytes: dict[int, int] = {}
    commands: dict[int, str] = {}  # The name of the file that each process executed last, by pid.
    without_arenas_bytes: int | None = None  # The peaks' sum, less unused parts of malloc arenas.
    load: Load | None = None
    contention: Contention | None = None
    log: Log = field(default_factory=Log)
    role: Role = "instrumented"
    probe: Probed | None = None  # The counts of the probe, the library that sgxprof preloads.
    enclaves: list[CountedEnclave] = []  # The enclaves whose calls were counted by name.
    app_syscalls: dict[str, int] | None = None  # The program's system calls, as Occlum counted.
    # The state of the threads when the run was stopped, or when sgxprof stopped observing it.
    ending: Ending | None = None
    heap_bytes: int | None = None  # The most memory that a JVM had committed for its objects.
    teardown: Teardown | None = None
    hardware: HardwareCounts | None = None
    server_failure: ServerFailure | None = None
    exchanges: Exchanges | None = None  # The times of the requests, if the program is a server.
    unread: UnreadWork | None = None  # Only `--pid` has it, and only if threads ended meanwhile.


class Source(Struct, kw_only=True, frozen=True):
    """The kind of a stored profile, and the run that it came from. A run can give several."""

    kind: EvidenceKind
    run: int | None = None  # An index into `Facts.runs`, or None for an imported profile.


class Skipped(Struct, kw_only=True):
    """A pass that could not run or gave no result, with the reason and what the user can do."""

    pass_name: str
    reason: str
    remedy: str = ""


class Diagnosis(Struct, kw_only=True, omit_defaults=True):
    """What Gramine refused a program that failed, and the change of its manifest that mends that."""

    cause: str = ""  # Words that follow "because". It is empty if no cause was found.
    remedy: str = ""
    set: dict[str, Any] = {}  # New values, by their dotted keys.
    add: dict[str, list[Any]] = {}  # New entries of lists, by their dotted keys.
    is_confirmed: bool = False  # With that change, a copy of the program did its job.
    shortage: Shortage | None = None  # The memory that ran out, if that is the cause.


class Calibration(Struct, kw_only=True, omit_defaults=True):
    """The seconds that each kind of event takes, as measured on one machine with one runtime."""

    format: int
    created: str
    machine: Machine
    gramine: Gramine
    costs: dict[str, Estimate]
    not_measured: dict[str, str] = {}  # For each cost that is missing, the reason.
    warnings: list[str] = []  # Empty unless other work on the machine disturbed the measurement.
    runtime: str = "gramine"  # The other possible value is "sgx-sdk".


class Facts(Struct, kw_only=True, omit_defaults=True):
    """All that a recording holds, except for its profiles, timelines, trace and memory."""

    format: int
    created: str
    # gramine-sgx, gramine-direct, native, a name in core/runtimes.py, or sgx for any other runtime.
    runtime: str
    framework: str | None = None  # "ego" if an imported program is built on Open Enclave with EGo.
    imported: bool = False  # It was made from the user's own files, and sgxprof ran nothing.
    # "load" means that the figures leave out start-up, as those of a server under load do.
    window: Literal["whole", "load"] = "whole"
    emulated: bool = False  # The enclaves ran on an emulator of SGX.
    forecast: bool = False  # It was made with --emulate, so its enclaves' times mean nothing.
    simulated: bool = False  # It ran in its runtime's simulation mode, and used no SGX.
    always_ssbd: bool = False  # Speculative store bypass was disabled in the native runs too.
    command: list[str] = []
    native_command: list[str] = []
    # Keyed hashes of "command" and "loader.argv", if some of their words are not stored.
    fingerprints: dict[str, str] = {}
    options: dict[str, str] | None = None  # The options of `record` that are safe to keep.
    machine: Machine = field(default_factory=Machine)
    gramine: Gramine = field(default_factory=Gramine)  # The Gramine that made the timed runs.
    manifest: dict[str, Any] | None = None  # Gramine's manifest, without its secrets.
    settings: dict[str, Any] | None = None  # Another runtime's safe settings, by dotted keys.
    enclave_bytes: int | None = None  # The observed size of an enclave that has no manifest.
    # The most that sgx_emmt saw in use of the "heap", of one "stack" and of "reserved" memory.
    peak_bytes: dict[str, int] = {}
    template: str | None = None  # The file name of a starting manifest in the recording's folder.
    threads: int | None = None  # The number of threads that the user stated.
    listens: bool = False  # The program that `--pid` observed had a TCP port open for clients.
    calibration: Calibration | None = None
    runs: list[Run] = []
    profiles: dict[str, Source] = {}  # The key is the name of the profile's file in stacks/.
    trace: int | None = None  # The index of the run that gave trace.json.gz.
    memory: int | None = None  # The index of the run that gave memory.json.gz.
    timelines: list[int] = []  # The indexes of the runs that have a timeline.
    delays: list[DelaySeries] = []  # The runs of --prove, which are not among `runs`.
    skipped: list[Skipped] = []
    warnings: Warnings = []
    expected_status: int | None = None  # An exit status that the user has called normal.
    native_status: int | None = None  # That of a native run which ended otherwise, and is left out.
    diagnosis: Diagnosis | None = None
    is_unfinished: bool = False  # sgxprof was interrupted or killed, or is still recording.
