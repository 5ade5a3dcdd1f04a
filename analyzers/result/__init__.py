"""The types of an explanation, which says how much slower a program runs under SGX, and why.

`sgxprof explain --format json` prints these structs as they are, and docs/explain.schema.json is
generated from them. They are public, so fields may only be added. None means unknown, never zero.

The overhead is the time under SGX less the native time. The budget is its division among causes.
An OCALL is a call from the enclave to the host, an ECALL one into the enclave, an AEX an exit that
an interrupt or an exception forces, and the EPC the processor's protected memory.
"""

from ...core.runtimes import Runtime
from .budget import (
    Advice,
    Cause,
    Check,
    Culprit,
    ExperimentDetails,
    MeasuredSaving,
    ShareInterval,
    Unexplained,
    Unjudged,
)
from .documents import Explanation, Lint
from .forecast import Forecast, OnPlatform, Port, Unsupported
from .memory import (
    Growth,
    Memory,
    MemoryCulprit,
    MemoryOfProcess,
    MemoryOwner,
    MemoryPart,
    RefusedMemory,
)
from .problems import Caveat, CaveatKind, CaveatList, Failed, Stuck, Verdict
from .requests import LatencyBucket, RequestsOfRun, RequestTimes, SlowestRequests, SlowRequest
from .tables import (
    Call,
    Counts,
    CpuCounters,
    File,
    Hotspot,
    Interval,
    LowerBound,
    OcallKind,
    ProcessRow,
    Served,
    ServerStart,
    Times,
)
from .timeline import Concurrency, Phase, Slice, Stage, Stall, ThreadTimes, Wait

__all__ = [
    "Advice",
    "Call",
    "Cause",
    "Caveat",
    "CaveatKind",
    "CaveatList",
    "Check",
    "Concurrency",
    "Counts",
    "CpuCounters",
    "Culprit",
    "ExperimentDetails",
    "Explanation",
    "Failed",
    "File",
    "Forecast",
    "Growth",
    "Hotspot",
    "Interval",
    "LatencyBucket",
    "Lint",
    "LowerBound",
    "MeasuredSaving",
    "Memory",
    "MemoryCulprit",
    "MemoryOfProcess",
    "MemoryOwner",
    "MemoryPart",
    "OcallKind",
    "OnPlatform",
    "Phase",
    "Port",
    "ProcessRow",
    "RefusedMemory",
    "RequestTimes",
    "RequestsOfRun",
    "Runtime",
    "Served",
    "ServerStart",
    "ShareInterval",
    "Slice",
    "SlowRequest",
    "SlowestRequests",
    "Stage",
    "Stall",
    "Stuck",
    "ThreadTimes",
    "Times",
    "Unexplained",
    "Unjudged",
    "Unsupported",
    "Verdict",
    "Wait",
]
