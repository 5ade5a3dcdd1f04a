"""The explanation, as `explain --format json` prints it. Public: fields may only be added."""

from __future__ import annotations

from typing import Any, Literal

from msgspec import UNSET, Struct, UnsetType

from ..core.costs import Basis
from ..core.facts import Gramine, Machine

Runtime = Literal["gramine", "sgx-sdk", "occlum", "other"]


class ShareInterval(Struct):
    """The 95% interval of a share, and the number of stacks that were read in its function."""

    low: float
    high: float
    stacks: int


class Culprit(Struct):
    """A function that a cause can be traced to."""

    function: str
    module: str
    share: float
    file: str | None = None
    line: int | None = None
    caller: str | None = None  # the application's function, where this one is a library's
    package: str | None = None  # the installed one that it belongs to
    interval: ShareInterval | UnsetType = UNSET  # absent if the recording has no counts of stacks


class Cause(Struct):
    """One line of the budget, in seconds of wall time."""

    id: str
    seconds: float
    low_s: float
    high_s: float
    basis: Basis
    evidence: list[str]
    parts: dict[str, float]
    culprits: list[Culprit]


class Advice(Struct):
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
    error: bool = False  # the runtime refuses the file, or the program cannot run with it
    function: str | None = None  # the one to change
    arguments: list[str] = []  # to give the language's runtime, before the program's own
    file: str | None = None  # that `set` is for, where that is not Gramine's manifest
    transitions: int | None = None  # so many fewer


class Unjudged(Struct):
    """A cause that the evidence cannot size, and the command that would settle it."""

    id: str
    command: str
    hint: str | None = None  # a sign of it in the evidence


class Check(Struct):
    """Two independent measurements of one quantity, compared."""

    id: str
    passed: bool
    text: str


class Unexplained(Struct):
    """Why much of the overhead probably has no cause, and what would tell."""

    reason: str
    next_step: str


class Call(Struct):
    """One kind of call, with the time on its far side."""

    kind: Literal["ecall", "ocall"]
    name: str
    count: int
    self_s: float | None
    p50_s: float | None
    p99_s: float | None
    culprits: list[Culprit]
    switchless: int = 0  # of `count`, those that a worker served


class Phase(Struct):
    """A stretch of the run, in seconds since its start."""

    name: str
    start_s: float
    end_s: float
    causes: list[Cause]
    advice: list[Advice]


class Stall(Struct):
    """A function that takes a thread over now and then. Its length and period are medians."""

    function: str
    place: str
    count: int
    length_s: float
    period_s: float | None
    starts_s: list[float]  # of the first hundred


class ThreadTimes(Struct):
    name: str
    inside_s: float
    host_s: float
    blocked_s: float
    runnable_s: float


class Wait(Struct):
    """Seconds of all working threads. It is no overhead: the native program may wait as long."""

    kind: Literal["lock", "sleep", "io", "cpu"]
    seconds: float
    culprits: list[Culprit]


class Concurrency(Struct):
    threads: int  # that were not idle
    at_once: float
    held_back_by: Literal["lock", "serial", "cores"] | None = None
    culprit: Culprit | None = None


class Verdict(Struct):
    """On a program that had not ended."""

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
    ]
    text: str


class Times(Struct):
    native: float | None
    direct: float | None
    sgx: float | None


class Interval(Struct):
    """The 95% interval of a mean time. One run has none."""

    runs: int
    low_s: float | None
    high_s: float | None


class Counts(Struct):
    ocalls: int | None
    aex: int | None
    traps: int | None
    processes: int | None
    ecalls: int | None = None
    switchless: int | None = None  # calls that a worker served; they are in neither other count
    fallbacks: int | None = None  # that found none, and crossed the boundary


class OcallKind(Struct):
    kind: str
    count: int


class File(Struct):
    """A file by its path on the host, or another kind of descriptor by words in brackets."""

    path: str
    opens: int
    ocalls: int
    bytes: int
    hashed_bytes: int | None
    seconds: float | None  # of the overhead, whatever their cause
    culprits: list[Culprit]


class Hotspot(Struct):
    function: str
    module: str
    share: float


class Served(Struct):
    """A server's side of the load: under SGX, natively or under gramine-direct."""

    ready_s: float | None
    requests: float | None
    requests_per_s: float | None
    latency_s: float | None


class ProcessRow(Struct):
    """One enclave of the instrumented runs. They are numbered in the order of their start."""

    number: int
    ocalls: int | None
    aex: int | None
    traps: int | None
    cpu_share: float | None
    peak_bytes: int | None


class Stuck(Struct):
    """Where threads were when the run had to be stopped."""

    state: Literal["running", "blocked"]
    threads: int
    where: str
    stack: list[str]


class Unsupported(Struct):
    """A system call that fails under Gramine. It is harmless if the C library does without."""

    syscall: str
    calls: int
    caller: str | None
    harmless: bool


class Port(Struct):
    """Whether a hand port with the SGX SDK could be faster. It takes all three conditions."""

    verdict: Literal["port", "shim"] | None
    crossover_per_s: float
    crossover_low_per_s: float
    crossover_high_per_s: float
    met: list[str]
    unmet: list[str]
    unknown: list[str]


class Forecast(Struct):
    """What a forecast assumed and found, beside its budget."""

    enclave_bytes: int | None
    epc_bytes: int
    peak_bytes: int | None
    working_set_bytes: int | None
    threads: int | None
    unsupported: list[Unsupported]
    template: str | None  # the path of a starting manifest
    port: Port


class OnPlatform(Struct):
    """The forecast for one of several platforms."""

    name: str
    sgx_s: float | None
    overhead_s: float
    overhead_low_s: float
    overhead_high_s: float
    causes: dict[str, float]


class Explanation(Struct):
    """What `sgxprof explain --format json` prints. Null means unknown, never zero."""

    schema: Literal[1]
    kind: Literal["recorded", "imported", "forecast"]
    emulated: bool
    command: list[str]
    baseline: Literal["native", "estimated"] | None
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
    negligible: list[str]
    advice: list[Advice]
    unjudged: list[Unjudged]
    ocalls_by_kind: list[OcallKind]
    hotspots: list[Hotspot]
    load: dict[str, Served]
    processes: list[ProcessRow]
    stuck: list[Stuck]
    costs: str
    warnings: list[str]
    created: str
    machine: Machine
    gramine: Gramine
    forecast: Forecast | None = None
    platforms: list[OnPlatform] = []
    disturbance: str | None = None  # by a busy or throttled machine; also the first warning
    unexplained: Unexplained | None = None  # where unexplained_s is large
    checks: list[Check] = []  # those that the evidence allows
    runtime: Runtime = "gramine"
    failure: str | None = None  # of the recorded program; also among the warnings
    files: list[File] = []
    calls: list[Call] = []
    phases: list[Phase] = []
    stalls: list[Stall] = []
    threads: list[ThreadTimes] = []
    waits: list[Wait] = []
    concurrency: Concurrency | None = None
    verdict: Verdict | None = None


class Lint(Struct):
    """What `sgxprof lint --format json` prints."""

    schema: Literal[1]
    gramine: str
    advice: list[Advice]
    unresolved: list[str]  # keys whose values depend on a template's variables
    runtime: Runtime = "gramine"  # for another, `gramine` is empty
    excerpt: bool = False  # so what it lacks was not checked
    fixed: bool = False  # the mistakes among the advice are mended in what --fix wrote
