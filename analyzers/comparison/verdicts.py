"""Judges, for `sgxprof diff`, whether a figure has really changed, and whether that fails a gate.

A *gate* is the user's limit on a figure's growth, as in `--fail-over time=5`. A change that is real
but under the smallest size that counts is marked `small`, and its verdict stays "same".
"""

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
# An interval that allows both no change and this growth, which is a doubling, says nothing.
_USELESS_GROWTH = 1
Limits = Mapping[str, float]  # the growth that each gate allows, in percent


def sensitivity(limits: Limits, metric: str, usual: float) -> float:
    """Returns the smallest growth that counts, as a share. A gate can ask for less than usual."""
    return min(usual, limits[metric] / 100) if metric in limits else usual


def of_times(
    name: str,
    before: Sequence[float],
    after: Sequence[float],
    smallest: float,
    confidence: float = CONFIDENCE,
) -> Change:
    """Judges two sets of repeated timings. A change of up to `smallest`, a share, is small."""
    before_value, after_value = (median(side) if side else None for side in (before, after))
    if not (before_value and after_value):
        return Change(name, before_value, after_value, "unknown", note=f"one side has no {name}")
    comparison = compare_times(before=before, after=after, confidence=confidence, interleaved=False)
    return of_ratio(
        name, before=before_value, after=after_value, ratio=comparison.ratio, smallest=smallest
    )


def of_ratio(
    name: str, *, before: float, after: float, ratio: Estimate | None, smallest: float
) -> Change:
    """Judges a figure by the ratio of its repeated timings, which is None after a single run.

    The change is always that from `before` to `after`, which a reader sees beside it. The ratio's
    own value is steadier, so it decides whether a change is small, but it can have the other sign.
    """
    change = after / before - 1
    if not ratio:
        note = "a single run has no interval; record with --repeat 10"
        return Change(name, before, after, "unknown", change, note=note)
    low = min(ratio.low - 1, change)
    high = max(ratio.high - 1, change)
    if low <= 0 and high > _USELESS_GROWTH:
        note = "the runs are too few, or vary too much, to rule out a doubling"
        return Change(name, before, after, "unknown", change, note=note)
    measured = Change(name, before, after, "same", change, low, high)
    if low <= 0 <= high:
        return measured
    return _with_verdict(measured, ratio.value - 1, smallest)


def of_ranges(
    name: str, before: Estimate | None, after: Estimate | None, noise: float, margin: float
) -> Change:
    """Judges two figures with ranges.

    A difference is real if the ranges are apart and it exceeds `noise`. Up to `margin` it is small.
    """
    if not (before and after):
        before_value, after_value = (side.value if side else None for side in (before, after))
        return Change(
            name, before_value, after_value, "unknown", note="a recording lacks the evidence for it"
        )
    growth = after.value - before.value
    change = growth / before.value if before.value else None
    measured = Change(name, before.value, after.value, "same", change)
    apart = after.low > before.high or after.high < before.low
    if not apart and abs(growth) > max(noise, margin):
        return replace(measured, note="cannot tell: the two ranges overlap")
    return _with_verdict(measured, growth, margin) if apart and abs(growth) > noise else measured


def _with_verdict(measured: Change, growth: float, margin: float) -> Change:
    if abs(growth) <= margin:
        return replace(measured, small=True)
    return replace(measured, verdict="grew" if growth > 0 else "shrank")


def gate(metric: str, percent: float, changes: Sequence[Change]) -> Gate:
    """Holds changes against a limit on their growth. Where that cannot be told, it does not pass."""
    for figure in changes:
        if figure.verdict == "grew" and (figure.change is None or figure.change > percent / 100):
            growth = "is new" if figure.change is None else f"grew by {figure.change:.1%}"
            return Gate(metric, percent, "tripped", f"{figure.name} {growth}")
    if unknown := next((figure for figure in changes if figure.verdict == "unknown"), None):
        return Gate(metric, percent, "unjudged", unknown.note)
    for figure in changes:
        if figure.low is not None and figure.change and figure.change > max(percent / 100, DRIFT):
            reason = (
                f"{figure.name} seems to have grown by {figure.change:.1%}, but the runs are too few, or "
                "vary too much, to be sure; repeat them more often"
            )
            return Gate(metric, percent, "unjudged", reason)
    for figure in changes:
        grew = figure.change is None or figure.change > percent / 100
        if grew and (figure.small or figure.note):
            reason = f"{figure.name} grew, but {figure.note or 'by too little of the run to count'}"
            return Gate(metric, percent, "passed", reason)
    return Gate(metric, percent, "passed", "no such growth was detected")
