"""Finds the knees of a curve: the places where a time leaves the trend that it had.

A *curve* has a time for each value of one parameter. Its *trend* continues the points so far, as a
straight line or as a power, whichever gives more. So a time that is flat, or that grows in proportion
to the parameter or to its square, has no knee. A curve is also read from its far end, with the
reciprocal of each value. That finds an enclave that is too small, and passes over a time that merely
falls as threads are added.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import median, quantiles
from typing import Literal

from ...core.errors import SgxprofError
from ...core.units import parse_size

FEWEST_POINTS = 3
# A smaller step is not worth the name, and caches and the clock frequency cause as much.
_STEP_FACTOR = 1.2
# A point vouches for the one before it only if it is this far above a trend, which reaches further.
_CLEAR_FACTOR = 2
# The spread that is assumed for runs which were not repeated, as a share of their time.
_ASSUMED_SPREAD = 0.1
# A trend grows at most with this power of the parameter, as the product of two matrices does.
_HIGHEST_POWER = 3
# A cause is named if it grew by this share of the excess. A published unit cost can be several
# times lower than the machine's own.
_SHARE_OF_CAUSE = 0.2
_SHARE_OF_NATIVE = 0.5
_NUMBER = re.compile(r"[+-]?(?:\d{1,20}(?:\.\d{0,20})?|\.\d{1,20})(?:[eE][+-]?\d{1,2})?")


def number_of(text: str) -> float | None:
    """Reads a value such as `8`, `0.5`, `1e6` or `64M`. Returns None for any other text."""
    if _NUMBER.fullmatch(text):
        return float(text)
    try:
        return parse_size(text)
    except SgxprofError:
        return None


@dataclass(frozen=True, kw_only=True)
class CurvePoint:
    label: str
    position: float  # the parameter's value as a number
    runs_s: Sequence[float]
    native_s: float | None
    causes_s: Mapping[str, float]
    has_stacks: bool  # Without them, the time of some causes is charged to others.

    @property
    def median_s(self) -> float:
        return median(self.runs_s)


@dataclass(frozen=True, kw_only=True)
class Bend:
    """The curve follows its trend as far as `last`, and is above it from `first` on."""

    last: CurvePoint
    first: CurvePoint
    side: Literal["above", "below"]
    trend_s: float  # what the trend gives at `first`

    @property
    def excess_s(self) -> float:
        return self.first.median_s - self.trend_s

    def _growth_s(self, *, before_s: float, after_s: float) -> float:
        """Returns by how much a part of the time grew, beyond what the parameter's step explains."""
        return after_s - before_s * max(self.trend_s / self.last.median_s, self._step)

    @property
    def _step(self) -> float:
        return self.first.position / self.last.position if self.last.position > 0 else 1

    @property
    def is_only_scaling(self) -> bool:
        """Says whether the time merely falls in proportion up to here, as more threads make it."""
        is_proportional = min(self.first.runs_s) <= self.last.median_s * self._step * _STEP_FACTOR
        return self.side == "below" and is_proportional and not self.cause

    @property
    def cause(self) -> str | None:
        if self.first.has_stacks != self.last.has_stacks:
            return None
        growth_s = {
            cause: self._growth_s(before_s=self.last.causes_s.get(cause, 0), after_s=seconds)
            for cause, seconds in self.first.causes_s.items()
        }
        largest = max(growth_s, key=lambda cause: growth_s[cause], default=None)
        if largest is None or growth_s[largest] < _SHARE_OF_CAUSE * self.excess_s:
            return None
        return largest

    @property
    def is_native_too(self) -> bool:
        if self.last.native_s is None or self.first.native_s is None:
            return False
        growth_s = self._growth_s(before_s=self.last.native_s, after_s=self.first.native_s)
        return growth_s >= _SHARE_OF_NATIVE * self.excess_s


def bends(points: Sequence[CurvePoint]) -> list[Bend]:
    """Returns the knees of a curve, whose points may come in any order."""
    rising = sorted(points, key=lambda point: point.position)
    if len({point.position for point in rising}) < max(len(rising), FEWEST_POINTS):
        return []
    spread = _spread(rising)
    falling = [
        replace(point, position=1 / point.position)
        for point in reversed(rising)
        if point.position > 0
    ]
    return [
        *_bends_along(falling, side="below", overall_spread=spread),
        *_bends_along(rising, side="above", overall_spread=spread),
    ]


def _spread(points: Sequence[CurvePoint]) -> float:
    """Returns how far the repeats of a run lie apart, typically, as a share of their time."""
    shares = []
    for point in points:
        if len(point.runs_s) > 1:
            lower, middle, upper = quantiles(point.runs_s, n=4, method="inclusive")
            shares.append((upper - lower) / middle)
    return median(shares) if shares else _ASSUMED_SPREAD


def _bends_along(
    points: Sequence[CurvePoint], *, side: Literal["above", "below"], overall_spread: float
) -> Iterator[Bend]:
    start, earlier = 0, None
    for index in range(1, len(points)):
        so_far, point = points[start:index], points[index]
        # The first point after a knee may be only part of the way up, so it sets no trend alone.
        if len(so_far) == 1 and (earlier or so_far[0].position <= 0):
            continue
        # The runs past a knee can vary far more than those before it, which make the trend.
        spread = min(overall_spread, max(_spread(so_far), _ASSUMED_SPREAD))
        following = points[index + 1 : index + 2]
        highest_s = _trend_s(so_far, position=point.position, spread=spread)
        if len(so_far) == 1 and following:  # Only the next step can show that this one is usual.
            growth = math.pow(point.position / so_far[0].position, _power(point, following[0]))
            highest_s = max(highest_s, so_far[0].median_s * (1 + spread) * growth)
        if point.median_s <= highest_s * _STEP_FACTOR:
            continue
        trend_s = _trend_s(so_far, position=point.position, spread=0)
        bend = Bend(last=so_far[-1], first=point, side=side, trend_s=trend_s)
        # Other work on the machine only adds time, so a fastest run must be above the trend too.
        is_confirmed = min(point.runs_s) > highest_s * _STEP_FACTOR
        if following and len(so_far) > 1:
            later_trend_s = _trend_s(so_far, position=following[0].position, spread=spread)
            is_confirmed |= _vouches_for(bend, later=following[0], later_trend_s=later_trend_s)
        if not is_confirmed:
            continue
        # One slow point between two that follow the trend is no knee.
        if following and following[0].median_s <= highest_s:
            continue
        is_new = not earlier or bend.cause not in (None, earlier.cause)
        if is_new and not bend.is_only_scaling:
            yield bend
            earlier = bend
        start = index


def _vouches_for(bend: Bend, *, later: CurvePoint, later_trend_s: float) -> bool:
    """Says whether the next point shows that a bend is real, although some of its runs were fast.

    At the very limit some runs still fit. With address randomisation a few fit well beyond it too.
    The typical runs then have to do, provided that a cause accounts for their time at both points.
    """
    clear_s = later_trend_s * _CLEAR_FACTOR
    if min(later.runs_s) > clear_s:
        return True
    later_bend = replace(bend, first=later, trend_s=later_trend_s)
    has_one_cause = bend.cause is not None and bend.cause == later_bend.cause
    return has_one_cause and later.median_s > clear_s


def _trend_s(so_far: Sequence[CurvePoint], *, position: float, spread: float) -> float:
    """Continues a curve to a position, with each of its times off by `spread` for the worse."""
    last = so_far[-1]
    last_s = last.median_s * (1 + spread)
    if len(so_far) == 1:
        return last_s * position / last.position
    first, previous = so_far[0], so_far[-2]
    slope = (last_s - first.median_s / (1 + spread)) / (last.position - first.position)
    along_line_s = last_s + max(slope, 0) * (position - last.position)
    if previous.position <= 0:
        return along_line_s
    along_power_s = last_s * math.pow(position / last.position, _power(previous, last))
    return max(along_line_s, along_power_s)


def _power(start: CurvePoint, end: CurvePoint) -> float:
    """Returns the power of the parameter with which the time grows between two points."""
    power = math.log(end.median_s / start.median_s) / math.log(end.position / start.position)
    return min(power, _HIGHEST_POWER)
