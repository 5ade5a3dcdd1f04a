"""The types of an explanation, which says how much slower a program runs under SGX, and why.

`sgxprof explain --format json` prints these structs as they are, and docs/explain.schema.json is
generated from them. They are public, so fields may only be added. None means unknown, never zero.

The overhead is the time under SGX less the native time. The budget is its division among causes.
An OCALL is a call from the enclave to the host, an ECALL one into the enclave, an AEX an exit that
an interrupt or an exception forces, and the EPC the processor's protected memory.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct, UnsetType

from ..core.costs import Basis
from ..core.facts import Gramine, HardwareCounts, Machine
from ..core.memory import Point, RegionKind, Shortage

Runtime = Literal["gramine", "sgx-sdk", "occlum", "other"]
Stage = Literal["startup", "work", "shutdown"]
CaveatKind = Literal["verdict", "failure", "disturbance", "failed_check", "other"]


class ShareInterval(Struct, frozen=True, kw_only=True):
    """The 95% interval of a share, and the number of stacks that were read in its function."""

    low: float
    high: float
    stacks: int


class Culprit(Struct, frozen=True, kw_only=True):
    """A function that a cause can be traced to."""

    function: str
    module: str
    # The share of the cause's time, from 0 to 1, that goes back to this function.
    share: float
    file: str | None = None
    line: int | None = None
    # If the function is a library's, this names the application's function that called it.
    caller: str | None = None
    # The installed package to which the function belongs.
    package: str | None = None
    # The interval is left out if the recording does not say how many stacks were read.
    interval: ShareInterval | UnsetType = UNSET


class Cause(Struct, frozen=True, kw_only=True):
    """One cause of overhead, in seconds of wall time."""

    id: str
    seconds: float
    low_s: float
    high_s: float
    # This says whether the seconds were measured, or rest on calibrated or published unit costs.
    basis: Basis
    evidence: list[str]
    # The seconds are broken down by the names of the cause's parts.
    parts: dict[str, float]
    culprits: list[Culprit]


class Advice(Struct, frozen=True, kw_only=True):
    """A change to make. `set` holds manifest keys, and `price` what it costs in return."""

    id: str
    cause: str
    text: str
    set: dict[str, Any] = {}
    saving_s: float | None = None
    insecure: bool = False
    evidence: str = ""
    price: str = ""
    remove: list[str] = []
    # It mends a mistake: the runtime refuses the file, or the program cannot run with it.
    error: bool = False
    # The function that is to be changed.
    function: str | None = None
    # Arguments to give the language's runtime, before the program's own.
    arguments: list[str] = []
    # The file into which `set` goes, where that is not Gramine's manifest.
    file: str | None = None
    # The number of ECALLs and OCALLs that the change saves.
    transitions: int | None = None
    # A command that the text tells the user to run. It is absent if there is none.
    command: str | UnsetType = UNSET
    # The kinds of OCALL that the change removes. It is absent unless the advice is about some.
    ocall_kinds: list[str] | UnsetType = UNSET
    # The saving as `record --prove` measured it. Where it is present, the advice is ranked by it.
    measured_saving_s: float | UnsetType = UNSET


class MeasuredSaving(Struct, frozen=True, kw_only=True):
    """What the run would gain if some OCALLs or traps cost nothing, as `record --prove` measured."""

    cause: str
    # The events that were delayed, in words such as "pwrite OCALLs on app.log".
    target: str
    saving_s: float
    low_s: float
    high_s: float


class ExperimentDetails(Struct, frozen=True, kw_only=True):
    """What a measured saving rests on, and the saving that the budget computes for its target."""

    target: str
    computed_s: float
    events: int
    # The seconds by which the run grew for each second of delay, over all threads.
    critical_share: float
    # The cost of one event, by which the slope was multiplied.
    each_s: float
    rounds: int
    # The runs varied too much for the saving to be trusted, so no advice is ranked by it.
    noisy: bool
    # Sentences on why the real saving may differ, as when another thread would become the limit.
    notes: list[str]


class Unjudged(Struct, frozen=True, kw_only=True):
    """A cause that the evidence cannot size, and the command that would settle it."""

    id: str
    command: str
    # A sign in the evidence that the cause matters.
    hint: str | None = None


class Check(Struct, frozen=True, kw_only=True):
    """The comparison of two independent measurements of one quantity."""

    id: str
    passed: bool
    text: str


class Unexplained(Struct, frozen=True, kw_only=True):
    """The likely reason why much of the overhead has no cause, and what would tell."""

    reason: str
    next_step: str


class Call(Struct, frozen=True, kw_only=True):
    """One kind of ECALL or OCALL, with the time that it takes on the far side of the boundary."""

    kind: Literal["ecall", "ocall"]
    name: str
    count: int
    # The seconds of all calls together, then the median and the 99th percentile of one call.
    self_s: float | None
    p50_s: float | None
    p99_s: float | None
    culprits: list[Culprit]
    # The number of the calls that a worker thread served, so that they crossed no boundary.
    switchless: int = 0


class Counts(Struct, frozen=True, kw_only=True):
    """The numbers of events."""

    ocalls: int | None
    aex: int | None
    traps: int | None
    processes: int | None
    ecalls: int | None = None
    # Calls that a worker thread served. They are counted neither as ECALLs nor as OCALLs.
    switchless: int | None = None
    # Switchless calls that found no free worker, and crossed the boundary after all.
    fallbacks: int | None = None


class CpuCounters(Struct, frozen=True, kw_only=True):
    """The mean counts of the CPU's own counters in a run, natively and under SGX."""

    native: HardwareCounts | None
    sgx: HardwareCounts | None
    # If this is false, the counters stopped inside the enclave, and `sgx` has only the host's work.
    counted_inside: bool


class OcallKind(Struct, frozen=True, kw_only=True):
    """The number of OCALLs of one kind, such as `pwrite`."""

    kind: str
    count: int


class Hotspot(Struct, frozen=True, kw_only=True):
    """A function, and the share of the samples of time that fell in it."""

    function: str
    module: str
    share: float


class Phase(Struct, frozen=True, kw_only=True):
    """A period in which the program behaves alike. The figures of all phases add up to the run's."""

    name: str
    # Its place on the timeline of one run, in seconds since the start.
    start_s: float
    end_s: float
    causes: list[Cause]
    advice: list[Advice]
    stage: Stage
    # Its part of the time under SGX, which is the mean of all timed runs, or a forecast. The causes
    # are parts of this time, and not of the period on the timeline.
    wall_s: float
    counts: Counts
    ocalls_by_kind: list[OcallKind]
    hotspots: list[Hotspot]

    @property
    def title(self) -> str:
        """The name as reports show it, which says whether the phase is part of the start-up."""
        if self.stage == "startup":
            return f"start-up: {self.name}"
        return self.name


class Slice(Struct, frozen=True, kw_only=True):
    """The figures of a short period, which can be summed with those of its neighbours."""

    start_s: float
    end_s: float
    # Its part of the time under SGX, as for a phase.
    wall_s: float
    # The seconds of each cause, by its id.
    causes: dict[str, float]
    ocalls_by_kind: dict[str, int]
    # The samples of time, by function and module.
    hotspot_samples: dict[tuple[str, str], int]


class Stall(Struct, frozen=True, kw_only=True):
    """A function that takes a thread over now and then. Its length and period are medians."""

    function: str
    # The function with its file and line, as reports show it.
    place: str
    count: int
    length_s: float
    period_s: float | None
    # The times at which the first hundred began.
    starts_s: list[float]


class ThreadTimes(Struct, frozen=True, kw_only=True):
    """A thread's seconds in the enclave, in the host, blocked, and waiting for a core."""

    name: str
    inside_s: float
    host_s: float
    blocked_s: float
    runnable_s: float


class Wait(Struct, frozen=True, kw_only=True):
    """The seconds that all working threads waited. The native program may wait as long."""

    kind: Literal["lock", "gil", "sleep", "io", "cpu"]
    seconds: float
    culprits: list[Culprit]
    # The length of the run, or of the part of it, in which the waits were measured.
    measured_over_s: float | None = None
    threads: int = 1  # The number of threads whose waits are summed.


class Concurrency(Struct, frozen=True, kw_only=True):
    """How many threads worked, how many of them ran at once, and what held the others back."""

    threads: int
    at_once: float
    held_back_by: Literal["lock", "gil", "serial", "cores"] | None = None
    culprit: Culprit | None = None


class Verdict(Struct, frozen=True, kw_only=True):
    """The state of a program that did not run to its end."""

    state: Literal[
        "building",
        "working",
        "paging",
        "spinning",
        "deadlocked",
        "waiting_for_input",
        "sleeping",
        "out_of_threads",
        "out_of_memory",
        "out_of_descriptors",
        "stopped",
        "failed",
    ]
    text: str


class Failed(Struct, frozen=True, kw_only=True):
    """Why a run did not do its job, and what mends that. Such a run has no times and no budget."""

    # What showed it: the exit status, failed requests, a load that failed as a whole, a server that
    # ended, or a recording that was cut short.
    kind: Literal["status", "requests", "load", "server", "cut_short"]
    reason: str
    remedy: str
    # New values for keys of Gramine's manifest, and new entries for its lists.
    set: dict[str, Any]
    add: dict[str, list[Any]]
    # With that change, a copy of the program did its job.
    confirmed: bool
    # The memory that ran out, if that is the cause: the enclave's, the LibOS's own or the host's.
    shortage: Shortage | None = None


class Times(Struct, frozen=True, kw_only=True):
    """The mean wall times: natively, in the runtime without SGX, and under SGX."""

    native: float | None
    direct: float | None
    sgx: float | None


class Interval(Struct, frozen=True, kw_only=True):
    """The 95% interval of a mean time. One run has none."""

    runs: int
    low_s: float | None
    high_s: float | None


class File(Struct, frozen=True, kw_only=True):
    """A file by its path on the host, or another kind of descriptor by words in brackets."""

    path: str
    opens: int
    ocalls: int
    bytes: int
    hashed_bytes: int | None
    # The seconds of overhead that go back to this file, whatever their cause.
    seconds: float | None
    culprits: list[Culprit]


class Served(Struct, frozen=True, kw_only=True):
    """How a server coped with its load: under SGX, natively or under gramine-direct."""

    ready_s: float | None
    requests: float | None
    requests_per_s: float | None
    latency_s: float | None


class ServerStart(Struct, frozen=True, kw_only=True):
    """Why a server is slow to become ready. Its figures are no part of those of the load."""

    ready_s: float
    native_s: float | None
    # The length of the start in the run that was sampled, of which the causes are parts. It is null
    # if no run has a timeline.
    sampled_s: float | None = None
    causes: list[Cause] = []
    advice: list[Advice] = []


class ProcessRow(Struct, frozen=True, kw_only=True):
    """One enclave of the instrumented runs. They are numbered in the order of their start."""

    number: int
    ocalls: int | None
    aex: int | None
    traps: int | None
    cpu_share: float | None
    peak_bytes: int | None
    command: str | None = None  # The name of the file that it executed last.
    # Its part of the overhead, in all and by cause. A child's part has the fork that made it.
    overhead_s: float | None = None
    causes: dict[str, float] = {}


class Stuck(Struct, frozen=True, kw_only=True):
    """Where threads were when the run had to be stopped."""

    state: Literal["running", "blocked"]
    threads: int
    where: str
    stack: list[str]


class Unsupported(Struct, frozen=True, kw_only=True):
    """A system call that fails under Gramine. It is harmless if programs do without it."""

    syscall: str
    calls: int
    caller: str | None
    harmless: bool
    # The program is expected to fail for lack of it. A call may be neither harmless nor needed.
    needed: bool = False


class Port(Struct, frozen=True, kw_only=True):
    """Whether a hand port with the SGX SDK could be faster. It takes all three conditions."""

    # The verdict "shim" means that the program should stay in the library OS.
    verdict: Literal["port", "shim"] | None
    # The rate of ECALLs and OCALLs at which a port and the library OS are equally fast.
    crossover_per_s: float
    crossover_low_per_s: float
    crossover_high_per_s: float
    # The conditions under which a port wins, sorted by whether they hold.
    met: list[str]
    unmet: list[str]
    unknown: list[str]


class Forecast(Struct, frozen=True, kw_only=True):
    """What a forecast, which is made without SGX, assumed and found beside its budget."""

    enclave_bytes: int | None
    epc_bytes: int
    peak_bytes: int | None
    working_set_bytes: int | None
    threads: int | None
    unsupported: list[Unsupported]
    # The path of a manifest template to start from.
    template: str | None
    port: Port
    # Sentences on why the template will not run the program, apart from unsupported calls.
    obstacles: list[str] = []
    # It is present only if the native run was not traced. Every time is then a lower bound, also
    # the high end of a range, since system calls and forks are left out.
    lower_bound: bool | UnsetType = UNSET


class OnPlatform(Struct, frozen=True, kw_only=True):
    """The forecast for one of several platforms."""

    name: str
    sgx_s: float | None
    overhead_s: float
    overhead_low_s: float
    overhead_high_s: float
    causes: dict[str, float]


class MemoryCulprit(Culprit, frozen=True, kw_only=True):
    """A function that asked for memory. Its share is of the owner's bytes."""

    bytes: int
    # The package, the library or the wrapper of malloc through which the function asked for most of them.
    through: str | None = None


class MemoryPart(Struct, frozen=True, kw_only=True):
    """One arena, stack or file among those that an owner of memory stands for."""

    name: str
    bytes: int
    touched_bytes: int | None


class MemoryOwner(Struct, frozen=True, kw_only=True):
    """Something that fills the address space. No byte has two owners."""

    # The kind "runtime" is the enclave's runtime, such as Gramine, and not that of a language.
    kind: RegionKind
    # The bytes that are reserved, and those of them that were really used.
    bytes: int
    touched_bytes: int | None
    culprits: list[MemoryCulprit]
    name: str
    # The number of arenas, stacks, files or requests.
    count: int = 1
    # For a well-known reservation, such as "jvm_heap", its id and the setting that shrinks it.
    id: str | None = None
    flag: str | None = None
    # The bytes that malloc had given out, if its callers were sampled.
    allocated_bytes: int | None = None
    parts: list[MemoryPart] = []


class RefusedMemory(Struct, frozen=True, kw_only=True):
    """The request for memory of which the program failed."""

    bytes: int | None
    largest_free_bytes: int | None
    culprits: list[MemoryCulprit]
    # Which memory ran out: the enclave's address space, the LibOS's own memory, or the host's.
    shortage: Shortage
    # The sum of all gaps, of which `largest_free_bytes` is the largest.
    free_bytes: int | None = None
    # The functions that made the request, with the outermost first.
    stack: list[str] = []
    # These are given if the request was for a well-known reservation, as for an owner.
    id: str | None = None
    name: str | None = None
    flag: str | None = None


class Growth(Struct, frozen=True, kw_only=True):
    """How memory went over time. "steady" means that it rose evenly up to the end."""

    shape: Literal["steady", "levels_off", "flat", "other"]
    text: str
    # The rate after the start of the run. It is given only for steady growth.
    bytes_per_s: float | None = None


class MemoryOfProcess(Struct, frozen=True, kw_only=True):
    """What filled one process at its peak or, if it was refused memory, at that moment."""

    # The runtime's own count of the reserved bytes, and those of them that were really used.
    peak_bytes: int | None = None
    touched_bytes: int | None = None
    owners: list[MemoryOwner] = []
    refused: RefusedMemory | None = None
    # The runtime's count less the sum of the owners. It may be negative.
    unaccounted_bytes: int | None = None
    largest_free_bytes: int | None = None
    at_s: float | None = None
    growth: Growth | None = None
    # The times are those of the run that recorded memory, which is not one of the timed runs.
    over_time: list[Point] = []
    # Processes are numbered from 1, in the order of their start.
    process: int | None = None
    command: str | None = None


class Memory(MemoryOfProcess, frozen=True, kw_only=True):
    """The memory of the process that was refused some, or else of that with the highest peak."""

    enclave_bytes: int | None = None
    # Every process, if there were several. In Gramine, each has an enclave of the same size.
    processes: list[MemoryOfProcess] = []


class Caveat(Struct, frozen=True, kw_only=True):
    """A warning. Its kind tells a report where to show it."""

    kind: CaveatKind
    text: str


class CaveatList(list[str]):
    """The sentences of the warnings, as the JSON has them. Reports select among them by kind."""

    def __init__(self, caveats: Iterable[Caveat] = ()) -> None:
        self._caveats = tuple(dict.fromkeys(caveats))
        super().__init__(caveat.text for caveat in self._caveats)

    def of_kind(self, kind: CaveatKind) -> list[str]:
        return [caveat.text for caveat in self._caveats if caveat.kind == kind]


_SENTENCES = Meta(extra_json_schema={"type": "array", "items": {"type": "string"}})


class Explanation(Struct, frozen=True, kw_only=True):
    """What `sgxprof explain --format json` prints. Null means unknown, never zero."""

    schema: Literal[1]
    kind: Literal["recorded", "imported", "forecast"]
    emulated: bool
    command: list[str]
    # This says whether the native time was measured or estimated.
    baseline: Literal["native", "estimated"] | None
    # The figures cover the whole run, or only the time in which a server had its load.
    window: Literal["whole", "load"]
    wall_s: Times
    intervals: dict[str, Interval]
    overhead_s: float | None
    overhead_low_s: float | None
    overhead_high_s: float | None
    unexplained_s: float | None
    counts: Counts
    per_request: dict[str, float] | None
    causes: list[Cause]
    # The ids of the causes that were sized, and are too small to list.
    negligible: list[str]
    advice: list[Advice]
    unjudged: list[Unjudged]
    ocalls_by_kind: list[OcallKind]
    hotspots: list[Hotspot]
    load: dict[str, Served]
    processes: list[ProcessRow]
    stuck: list[Stuck]
    # The source of the unit costs: "calibrated", or the name of a platform.
    costs: str
    warnings: Annotated[CaveatList, _SENTENCES]
    created: str
    machine: Machine
    gramine: Gramine
    forecast: Forecast | None = None
    platforms: list[OnPlatform] = []
    # A sentence on a busy or throttled machine. It is also among the warnings.
    disturbance: str | None = None
    # This is given only where `unexplained_s` is large.
    unexplained: Unexplained | None = None
    checks: list[Check] = []
    runtime: Runtime = "gramine"
    # A sentence on the recorded program's failure. It is also among the warnings.
    failure: str | None = None
    files: list[File] = []
    calls: list[Call] = []
    phases: list[Phase] = []
    stalls: list[Stall] = []
    threads: list[ThreadTimes] = []
    waits: list[Wait] = []
    concurrency: Concurrency | None = None
    verdict: Verdict | None = None
    cpu_counters: CpuCounters | None = None
    # This is always of the whole run. It has owners only if memory was recorded.
    memory: Memory = Memory()
    # These are empty without `record --prove`, and for a range of time. The largest is first.
    experiments: list[MeasuredSaving] = []
    # It has an entry for each of the experiments, in their order, and is absent if there are none.
    experiment_details: list[ExperimentDetails] | UnsetType = UNSET
    # It is absent unless sgxprof recorded a run that did not do its job.
    failed: Failed | UnsetType = UNSET
    # It is absent unless a server was slow to become ready.
    start: ServerStart | UnsetType = UNSET


class Lint(Struct, kw_only=True):
    """What `sgxprof lint --format json` prints."""

    schema: Literal[1]
    # The version of Gramine against which the manifest was checked. It is empty for other runtimes.
    gramine: str
    advice: list[Advice]
    # The keys whose values depend on a template's variables.
    unresolved: list[str]
    runtime: Runtime = "gramine"
    # The file is only part of a manifest, so it was not checked for missing keys.
    excerpt: bool = False
    # The mistakes among the advice are mended in the file that --fix wrote.
    fixed: bool = False
