"""What `sgxprof diff` finds. These types are its JSON, which is public, so fields may only be added."""

from __future__ import annotations

from typing import Any, Literal

from msgspec import UNSET, Struct, UnsetType

from ...core.statistics import Estimate

Verdict = Literal["same", "grew", "shrank", "unknown"]
CHANGED = ("grew", "shrank")


class Change(Struct):
    """One figure in both results. `change` is its growth as a share, with a 90% interval."""

    name: str
    before: float | None
    after: float | None
    verdict: Verdict
    change: float | None = None
    low: float | None = None
    high: float | None = None
    note: str = ""
    small: bool = False  # beyond the noise, but too little for a verdict other than `same`


class GrownStack(Struct):
    """A function that makes more OCALLs (calls out of the enclave), or takes more time."""

    view: Literal["ocalls", "time"]  # counted in OCALLs, or in samples
    function: str
    stack: list[str]  # the one that grew most, outermost first
    before: int
    after: int


class KeyChange(Struct):
    """A key of the manifest that differs. Null means unset. Of a list, only what differs is given."""

    key: str
    before: Any
    after: Any


class Gate(Struct):
    """The user's limit on the growth of one figure, and whether it held."""

    metric: str
    percent: float
    outcome: Literal["passed", "tripped", "unjudged"]
    reason: str


class Comparison(Struct):
    schema: Literal[1]
    before: str
    after: str
    changed: bool = False  # whether any time, count, cause or figure of a load did
    time: Change | None = None  # in seconds
    mean_s: dict[str, Estimate] = {}  # before and after, with 95% intervals
    counts: list[Change] = []
    causes: list[Change] = []  # in seconds
    stacks: list[GrownStack] = []
    manifest: list[KeyChange] = []
    benchmarks: list[Change] = []  # in seconds for each operation
    gates: list[Gate] = []
    warnings: list[str] = []
    # Why one of the runs did not do its job. Nothing is compared then, and no gate passes.
    failure: str | UnsetType = UNSET
    # A server's throughput in requests a second, and its latency, p50 and p99 in seconds.
    load: list[Change] = []
