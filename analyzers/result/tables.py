"""The figures that were counted or timed: runs, calls, files, processes and a server's load."""

from __future__ import annotations

from typing import Literal

from msgspec import UNSET, Struct, UnsetType

from ...core.facts import HardwareCounts
from .budget import (
    Advice,
    Cause,
    Culprit,
)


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


class LowerBound(Struct, frozen=True, kw_only=True):
    """Why counts are too low: threads ended under `record --pid`, and their counters with them."""

    # These counts are lower bounds. The OCALLs are not among them if they were estimated from the
    # host's system calls instead.
    of: list[Literal["ocalls", "aex", "traps"]]
    # The CPU time whose events were not read, and its share of all, in the whole observation.
    unread_cpu_s: float
    unread_cpu_share: float
    # So much went unread that the counts, and the times of their causes, may be far too low.
    is_far_off: bool
    # This command counts every thread.
    command: str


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
    # It is absent unless the counts are known to lack some events.
    lower_bound: LowerBound | UnsetType = UNSET


class OcallKind(Struct, frozen=True, kw_only=True):
    """The number of OCALLs of one kind, such as `pwrite`."""

    kind: str
    count: int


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


class CpuCounters(Struct, frozen=True, kw_only=True):
    """The mean counts of the CPU's own counters in a run, natively and under SGX."""

    native: HardwareCounts | None
    sgx: HardwareCounts | None
    # If this is false, the counters stopped inside the enclave, and `sgx` has only the host's work.
    counted_inside: bool


class Hotspot(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A function, and the share of the samples of time that fell in it."""

    function: str
    module: str
    share: float
    # The ends of the share's 95% interval, where the recording says how many stacks were read.
    low: float | None = None
    high: float | None = None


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


class Served(Struct, frozen=True, kw_only=True):
    """How a server coped with its load: under SGX, natively or under gramine-direct.

    The rate is all the runs' requests over all their time. The other figures are their means.
    """

    ready_s: float | None
    requests: float | None
    requests_per_s: float | None
    latency_s: float | None
    runs: int = 1
    # The rate of each run whose requests were counted.
    requests_per_s_by_run: list[float] = []


class ServerStart(Struct, frozen=True, kw_only=True):
    """Why a server is slow to become ready. Its figures are no part of those of the load."""

    ready_s: float
    native_s: float | None
    # The length of the start in the run that was sampled, of which the causes are parts. It is null
    # if no run has a timeline.
    sampled_s: float | None = None
    causes: list[Cause] = []
    advice: list[Advice] = []
