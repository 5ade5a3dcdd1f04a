"""The whole results that `sgxprof explain` and `sgxprof lint` print as JSON."""

from __future__ import annotations

from typing import Annotated, Literal

from msgspec import UNSET, Meta, Struct, UnsetType

from ...core.facts import Gramine, Machine
from ...core.runtimes import Runtime
from .budget import (
    Advice,
    Cause,
    Check,
    ExperimentDetails,
    MeasuredSaving,
    Unexplained,
    Unjudged,
)
from .forecast import Forecast, OnPlatform
from .memory import (
    Memory,
)
from .problems import CaveatList, Failed, Stuck, Verdict
from .requests import RequestTimes
from .tables import (
    Call,
    Counts,
    CpuCounters,
    File,
    Hotspot,
    Interval,
    OcallKind,
    ProcessRow,
    Served,
    ServerStart,
    Times,
)
from .timeline import Concurrency, Phase, Stall, ThreadTimes, Wait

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
    # Its figures are null unless the program is a server whose requests could be told apart.
    requests: RequestTimes = RequestTimes()


class Lint(Struct, kw_only=True):
    """What `sgxprof lint --format json` prints."""

    schema: Literal[1]
    # The version of Gramine against which the manifest was checked. It is empty for other runtimes.
    gramine: str
    advice: list[Advice]
    # The keys whose values depend on a template's variables.
    unresolved: list[str]
    runtime: Runtime = "gramine"
    # The runtime and the version against which the file was checked. It is absent for Gramine.
    checked_for: str | UnsetType = UNSET
    # The file is only part of a manifest, so it was not checked for missing keys.
    excerpt: bool = False
    # The mistakes among the advice are mended in the file that --fix wrote.
    fixed: bool = False
