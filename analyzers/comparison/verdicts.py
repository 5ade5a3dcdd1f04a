"""When a difference is a change, and when a change trips a gate."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from statistics import median

from msgspec.structs import replace

from ...core.compare import compare_times
from ...core.statistics import Estimate
from .result import Change, Gate

# Two recordings are not interleaved, so the machine's drift between them is in no interval.
DRIFT = 0.05
CONFIDENCE = 0.9  # each end is a one-sided test at 5%
_USELESS = 1  # an interval that holds both no change and this growth says nothing
Limits = Mapping[str, float]  # the growth that each gate allows, in percent


def sensitivity(limits: Limits, metric: str, usual: float) -> float:
    """The smallest share that counts. A gate can ask for a smaller one."""
    return min(usual, limits[metric] / 100) if metric in limits else usual


def of_times(
    name: str,
    before: Sequence[float],
    after: Sequence[float],
    smallest: float,
    confidence: float = CONFIDENCE,
) -> Change:
    then, now = (median(side) if side else None for side in (before, after))
    if not (then and now):
        return Change(name, then, now, "unknown", note=f"one side has no {name}")
    comparison = compare_times(before=before, after=after, confidence=confidence, interleaved=False)
    if not (found := comparison.ratio):
        note = "a single run has no interval; record with --repeat 10"
        return Change(name, then, now, "unknown", now / then - 1, note=note)
    low, change, high = found.low - 1, found.value - 1, found.high - 1
    if low <= 0 and high > _USELESS:
        note = "the runs are too few, or vary too much, to rule out a doubling"
        return Change(name, then, now, "unknown", change, note=note)
    measured = Change(name, then, now, "same", change, low, high)
    return measured if low <= 0 <= high else _real(measured, change, smallest)


def of_ranges(
    name: str, before: Estimate | None, after: Estimate | None, noise: float, margin: float
) -> Change:
    """A difference is real if the ranges are apart and it exceeds `noise`. Up to `margin` it is
    small."""
    if not (before and after):
        then, now = (side.value if side else None for side in (before, after))
        return Change(name, then, now, "unknown", note="a recording lacks the evidence for it")
    growth = after.value - before.value
    change = growth / before.value if before.value else None
    measured = Change(name, before.value, after.value, "same", change)
    apart = after.low > before.high or after.high < before.low
    if not apart and abs(growth) > max(noise, margin):
        return replace(measured, note="cannot tell: the two ranges overlap")
    return _real(measured, growth, margin) if apart and abs(growth) > noise else measured


def _real(measured: Change, growth: float, margin: float) -> Change:
    if abs(growth) <= margin:
        return replace(measured, small=True)
    return replace(measured, verdict="grew" if growth > 0 else "shrank")


def gate(metric: str, percent: float, changes: Sequence[Change]) -> Gate:
    """A gate that cannot be judged must not pass for one that held."""
    for one in changes:
        if one.verdict == "grew" and (one.change is None or one.change > percent / 100):
            growth = "is new" if one.change is None else f"grew by {one.change:.1%}"
            return Gate(metric, percent, "tripped", f"{one.name} {growth}")
    if unknown := next((one for one in changes if one.verdict == "unknown"), None):
        return Gate(metric, percent, "unjudged", unknown.note)
    for one in changes:
        if one.low is not None and one.change and one.change > max(percent / 100, DRIFT):
            reason = (
                f"{one.name} seems to have grown by {one.change:.1%}, but the runs are too few, or "
                "vary too much, to be sure; repeat them more often"
            )
            return Gate(metric, percent, "unjudged", reason)
    for one in changes:
        grew = one.change is None or one.change > percent / 100
        if grew and (one.small or one.note):
            reason = f"{one.name} grew, but {one.note or 'by too little of the run to count'}"
            return Gate(metric, percent, "passed", reason)
    return Gate(metric, percent, "passed", "no such growth was detected")
