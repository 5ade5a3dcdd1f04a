"""Figures with ranges, and intervals from repeated runs."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterable, Sequence
from typing import Literal

from msgspec import Struct

End = Literal["fastest", "slowest"]

CONFIDENCE = 0.95
_TRIMMED = 0.2  # at each end, as Yuen's test usually has it
_LARGEST_LOG = 700  # whose exponential is still a float


class Estimate(Struct, frozen=True):
    """A figure and its range. Arithmetic carries the worst cases along."""

    low: float
    value: float
    high: float

    @classmethod
    def exact(cls, value: float) -> Estimate:
        return cls(value, value, value)

    @classmethod
    def spanning(cls, value: float, *others: float) -> Estimate:
        return cls(min((value, *others)), value, max((value, *others)))

    def __add__(self, other: Estimate) -> Estimate:
        return Estimate(self.low + other.low, self.value + other.value, self.high + other.high)

    def __sub__(self, other: Estimate) -> Estimate:
        return Estimate(self.low - other.high, self.value - other.value, self.high - other.low)

    def __mul__(self, other: Estimate | float) -> Estimate:
        factor = other if isinstance(other, Estimate) else Estimate.exact(other)
        ends = (a * b for a in (self.low, self.high) for b in (factor.low, factor.high))
        return Estimate.spanning(self.value * factor.value, *ends)

    def clipped(self, low: float = 0.0, high: float = math.inf) -> Estimate:
        return Estimate(*(max(low, min(end, high)) for end in (self.low, self.value, self.high)))


ZERO = Estimate.exact(0.0)


def total(estimates: Iterable[Estimate]) -> Estimate:
    return sum(estimates, ZERO)


def average(values: Sequence[float]) -> float:
    return math.fsum(values) / len(values)


def _variance_of_mean(values: Sequence[float]) -> float:
    centre = average(values)
    return math.fsum((value - centre) ** 2 for value in values) / (len(values) - 1) / len(values)


def _t_interval(centre: float, variance: float, freedom: float, confidence: float) -> Estimate:
    if variance == 0:
        return Estimate.exact(centre)
    # scipy.stats takes several times as long to import as this module does.
    from scipy.special import stdtrit

    margin = float(stdtrit(freedom, (1 + confidence) / 2)) * math.sqrt(variance)
    return Estimate(centre - margin, centre, centre + margin)


def mean(values: Sequence[float]) -> Estimate:
    """The mean with Student's interval. One value has no interval, and is returned as it is."""
    if len(values) < 2:
        return Estimate.exact(values[0])
    return _t_interval(average(values), _variance_of_mean(values), len(values) - 1, CONFIDENCE)


def difference(
    after: Sequence[float], before: Sequence[float], confidence: float = CONFIDENCE
) -> Estimate:
    """The difference of means with Welch's interval, which needs two values on each side."""
    centre = average(after) - average(before)
    if min(len(after), len(before)) < 2:
        return Estimate.exact(centre)
    a, b = _variance_of_mean(after), _variance_of_mean(before)
    freedom = (a + b) ** 2 / (a**2 / (len(after) - 1) + b**2 / (len(before) - 1)) if a + b else 1
    return _t_interval(centre, a + b, freedom, confidence)


def share(part: float, whole: float) -> Estimate:
    """A share of samples, with the exact (Clopper-Pearson) interval."""
    if not part or not whole:
        return ZERO
    from scipy.special import betaincinv

    tail = (1 - CONFIDENCE) / 2
    low = float(betaincinv(part, whole - part + 1, tail))
    high = float(betaincinv(part + 1, whole - part, 1 - tail)) if part < whole else 1.0
    return Estimate(low, part / whole, high)


def typical(values: Sequence[float]) -> float:
    """The geometric mean without the extremes, to which `ratio` refers."""
    from scipy.stats import trim_mean

    return math.exp(trim_mean([math.log(value) for value in values], _TRIMMED))


def ratio(
    after: Sequence[float], before: Sequence[float], confidence: float = CONFIDENCE
) -> Estimate | None:
    """With Yuen's interval, which a run that was disturbed does not widen. Both sides need two."""
    if min(len(after), len(before)) < 2:
        return None
    from scipy.stats import ttest_ind

    centre = typical(after) / typical(before)
    logs = ([math.log(value) for value in side] for side in (after, before))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # of values that do not vary
        test = ttest_ind(*logs, equal_var=False, trim=_TRIMMED)
        low, high = test.confidence_interval(confidence)
    if math.isnan(low):
        return Estimate.exact(centre)
    return Estimate(math.exp(low), centre, math.exp(min(high, _LARGEST_LOG)))


def steadier_end(*sides: Sequence[float]) -> End:
    """The end of their range at which runs crowd. A quiet machine has busy spells, so there it is
    the fastest; a shared one is usually busy and has lucky spells, so there it is the slowest."""
    from statistics import median  # too slow an import for `flame`

    skew = math.prod(min(side) * max(side) / median(side) ** 2 for side in sides)
    return "fastest" if skew >= 1 or min(map(len, sides)) < 3 else "slowest"


def ratio_at_end(
    after: Sequence[float], before: Sequence[float], end: End, confidence: float = CONFIDENCE
) -> Estimate | None:
    """For runs that were not interleaved. A spell can last for many runs, and so shifts a mean,
    but it leaves the other end of the range where it was.

    The interval is Rosenbaum's, from how many runs of one side beat all of the other. Where there
    are too few runs for that, it has the width of `ratio`'s."""
    if end == "slowest":
        rates = ([1 / value for value in side] for side in (before, after))
        return ratio_at_end(next(rates), next(rates), "fastest", confidence)
    centre = min(after) / min(before)

    def unlikely(own: Sequence[float], other: Sequence[float]) -> float | None:
        """The first of `own` that would hardly be among the fastest of both by chance."""
        for count, value in enumerate(sorted(own), 1):
            chance = math.comb(len(own), count) / math.comb(len(own) + len(other), count)
            if chance <= (1 - confidence) / 4:  # either direction, at either end
                return value
        return None

    if (then := unlikely(before, after)) and (now := unlikely(after, before)):
        return Estimate(min(after) / then, centre, now / min(before))
    found = ratio(after, before, confidence)
    return found and found * (centre / found.value)
