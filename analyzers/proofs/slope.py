"""Finds how the time of a run rises with a delay that is added to each of some events.

The slope is the seconds that the run gains for one second more in each event. So it is also the
number of events that lie on the *critical path*, the chain of work that the end of the run waits for.
Each round has a run with no delay, one with half and one with the full delay, and gives a slope of its
own. A machine whose speed drifts from round to round therefore does not tilt the result.
"""

from __future__ import annotations

from dataclasses import dataclass
from statistics import median

from ...core.delays import DelayedRun, DelaySeries
from ...core.statistics import Estimate, trimmed_mean

# Fewer rounds than this give no useful interval.
FEWEST_ROUNDS = 3
# The line bends if its two halves differ beyond their noise, and by this share of the steeper one.
_NOTABLE_BEND = 0.25


@dataclass(frozen=True, kw_only=True)
class DelaySlope:
    critical_events: Estimate
    # The second half of the delay cost more, or less, than the first. Only the first then counts.
    bends: bool
    # These are the medians of the runs without a delay.
    events: float
    wall_s: float
    rounds: int


def _each_s(run: DelayedRun) -> float:
    """Returns the delay that an event really got."""
    return run.spent_s / run.events if run.events else 0


def _slope_between(lower: DelayedRun, upper: DelayedRun, *, work: float) -> float:
    """A load of fixed length does less when it is slowed, so times are scaled to the same `work`."""

    def time_s(run: DelayedRun) -> float:
        scale = work / run.work if work and run.work else 1
        return (run.wall_s - run.fixed_s) * scale

    return (time_s(upper) - time_s(lower)) / (_each_s(upper) - _each_s(lower))


def fit(series: DelaySeries) -> DelaySlope | None:
    """Returns the slope, or None if too few rounds had any event to delay."""
    rounds = [
        (plain, half, full)
        for plain, half, full in series.rounds
        if plain.events and _each_s(plain) < _each_s(half) < _each_s(full)
    ]
    if len(rounds) < FEWEST_ROUNDS:
        return None
    plain_runs = [plain for plain, _, _ in rounds]
    work = median(run.work or 0 for run in plain_runs)
    whole = [_slope_between(plain, full, work=work) for plain, _, full in rounds]
    first = [_slope_between(plain, half, work=work) for plain, half, _ in rounds]
    second = [_slope_between(half, full, work=work) for _, half, full in rounds]

    bend = trimmed_mean([upper - lower for lower, upper in zip(first, second, strict=True)])
    steeper = max(trimmed_mean(first).value, trimmed_mean(second).value)
    bends = not bend.low <= 0 <= bend.high and abs(bend.value) >= _NOTABLE_BEND * steeper
    return DelaySlope(
        critical_events=trimmed_mean(first if bends else whole),
        bends=bends,
        events=median(run.events for run in plain_runs),
        wall_s=median(run.wall_s for run in plain_runs),
        rounds=len(rounds),
    )
