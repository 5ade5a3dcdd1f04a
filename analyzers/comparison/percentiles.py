"""Compares the median and the 99th percentile of a server's requests in two recordings.

Each timed run gives one value of each, and those are compared as the times of runs are. The spread
between runs takes in both chance among the requests and the state of the machine.
"""

from __future__ import annotations

from statistics import median
from typing import NamedTuple

from msgspec.structs import replace

from ...core.compare import compare_times
from ...core.statistics import Estimate
from ..result import RequestTimes
from . import verdicts
from .result import Change, Gate

P99 = "p99"


class _Percentile(NamedTuple):
    name: str
    field: str  # This is its name among the figures of a run.
    # With fewer requests, over one run in twenty has none that is slower than the true percentile.
    fewest_requests: int


_PERCENTILES = (
    _Percentile(name="p50", field="p50_s", fewest_requests=5),
    _Percentile(name=P99, field="p99_s", fewest_requests=300),
)


def compare(before: RequestTimes, after: RequestTimes, limits: verdicts.Limits) -> list[Change]:
    """Returns a change for each percentile, unless neither side has any and no gate asks for one."""
    if not (before.runs or after.runs or P99 in limits):
        return []
    return [_change(percentile, before, after, limits) for percentile in _PERCENTILES]


def _change(
    percentile: _Percentile, before: RequestTimes, after: RequestTimes, limits: verdicts.Limits
) -> Change:
    old, new = (_values(side, percentile) for side in (before, after))
    unknown = Change(
        name=percentile.name,
        before=median(old) if old else None,
        after=median(new) if new else None,
        verdict="unknown",
    )
    if not (unknown.before and unknown.after):
        label = "second" if unknown.before else "first"
        note = f"the {label} recording has no times of requests; `sgxprof explain` says why"
        return replace(unknown, note=note)

    fewest = min(run.count for side in (before, after) for run in side.runs)
    if fewest < percentile.fewest_requests:
        note = (
            f"a run has only {fewest:,} of the {percentile.fewest_requests} requests that it takes; "
            "make the load longer"
        )
        return replace(unknown, note=note)

    ratio = compare_times(
        before=old, after=new, confidence=verdicts.CONFIDENCE, interleaved=False
    ).ratio
    if ratio:
        # Runs that agree exactly may merely have their percentile in one bucket of the histogram.
        step = max(_bucket_ratio(before, unknown.before), _bucket_ratio(after, unknown.after))
        ratio = Estimate.spanning(
            ratio.value, ratio.low, ratio.high, ratio.value / step, ratio.value * step
        )
    smallest = verdicts.sensitivity(limits, percentile.name, verdicts.DRIFT)
    return verdicts.of_ratio(
        percentile.name, before=unknown.before, after=unknown.after, ratio=ratio, smallest=smallest
    )


def _values(requests: RequestTimes, percentile: _Percentile) -> list[float]:
    return [value for run in requests.runs if (value := getattr(run, percentile.field))]


def _bucket_ratio(requests: RequestTimes, time_s: float) -> float:
    """Returns the end over the start of the histogram's bucket that has, or follows, this time."""
    for bucket in requests.histogram:
        if bucket.low_s and time_s < bucket.high_s:
            return bucket.high_s / bucket.low_s
    return 1


def gate(percent: float, p99: Change) -> Gate:
    """Holds the 99th percentile against a limit on its growth.

    The slowest requests vary far more than a run's time does. So it is not enough that no growth
    was detected: the gate passes only if the whole interval lies within the limit.
    """
    usual = verdicts.gate(P99, percent, [p99])
    if usual.outcome == "tripped" or p99.high is None:
        return usual
    if p99.high > percent / 100:
        reason = (
            f"the runs cannot rule out that p99 grew by {p99.high:.1%}; repeat them more often, "
            "make the load longer, or allow that much"
        )
        return Gate(P99, percent, "unjudged", reason)
    if p99.high <= 0:
        return Gate(P99, percent, "passed", "p99 did not grow")
    return Gate(P99, percent, "passed", f"if p99 grew, it was by {p99.high:.1%} at most")
