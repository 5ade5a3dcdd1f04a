"""Figures with ranges, and the statistical intervals of repeated runs and of samples.

To compare two sets of timings, use compare.py, which chooses among the estimators here.
"""

from __future__ import annotations

import bisect
import math
import warnings
from collections.abc import Iterable, Sequence

from msgspec import Struct

CONFIDENCE = 0.95
_TRIMMED = 0.2  # This share is left out at each end, as Yuen's test usually has it.
_LARGEST_LOG = 700  # The exponential of a larger number would overflow a float.
# `shift` pairs each value with every value of the other side, so it takes no more than this many.
_MOST_PAIRED = 1000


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
        """Returns this value, with the smallest range that holds it and the others."""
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
        """Returns the estimate with its value and both ends moved to within these bounds."""
        return Estimate(
            low=max(low, min(self.low, high)),
            value=max(low, min(self.value, high)),
            high=max(low, min(self.high, high)),
        )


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
    """Returns the mean with Student's interval. One value has no interval, and is returned as it is."""
    if len(values) < 2:
        return Estimate.exact(values[0])
    return _t_interval(average(values), _variance_of_mean(values), len(values) - 1, CONFIDENCE)


def trimmed_mean(values: Sequence[float]) -> Estimate:
    """Returns the mean without the smallest and largest fifth, with Tukey and McLaughlin's interval.

    A few disturbed runs neither move it nor widen its interval. It needs two values.
    """
    cut = int(_TRIMMED * len(values))
    kept = sorted(values)[cut : len(values) - cut]
    winsorized = [kept[0]] * cut + kept + [kept[-1]] * cut
    scale = len(values) * (len(values) - 1) / (len(kept) * (len(kept) - 1))
    variance = _variance_of_mean(winsorized) * scale
    return _t_interval(average(kept), variance, len(kept) - 1, CONFIDENCE)


def difference(
    after: Sequence[float], before: Sequence[float], confidence: float = CONFIDENCE
) -> Estimate:
    """Returns the difference of means with Welch's interval, which needs two values on each side."""
    centre = average(after) - average(before)
    if min(len(after), len(before)) < 2:
        return Estimate.exact(centre)
    a, b = _variance_of_mean(after), _variance_of_mean(before)
    freedom = (a + b) ** 2 / (a**2 / (len(after) - 1) + b**2 / (len(before) - 1)) if a + b else 1
    return _t_interval(centre, a + b, freedom, confidence)


def share(part: float, whole: float) -> Estimate:
    """Returns a share of samples, with the exact (Clopper-Pearson) interval."""
    if not part or not whole:
        return ZERO
    from scipy.special import betaincinv

    tail = (1 - CONFIDENCE) / 2
    low = float(betaincinv(part, whole - part + 1, tail))
    high = float(betaincinv(part + 1, whole - part, 1 - tail)) if part < whole else 1.0
    return Estimate(low, part / whole, high)


def poisson(events: int) -> Estimate:
    """Returns a count of events that come by chance, with Garwood's exact interval."""
    from scipy.special import gammaincinv

    tail = (1 - CONFIDENCE) / 2
    low = float(gammaincinv(events, tail)) if events else 0.0
    return Estimate(low, events, float(gammaincinv(events + 1, 1 - tail)))


def typical(values: Sequence[float]) -> float:
    """Returns the geometric mean of the values, without the smallest and largest fifth."""
    from scipy.stats import trim_mean

    return math.exp(trim_mean([math.log(value) for value in values], _TRIMMED))


def ratio(
    after: Sequence[float], before: Sequence[float], confidence: float = CONFIDENCE
) -> Estimate | None:
    """Returns the ratio of the typical values, or None unless each side has two values.

    The interval is Yuen's, which a run that was disturbed does not widen.
    """
    if min(len(after), len(before)) < 2:
        return None
    from scipy.stats import ttest_ind

    centre = typical(after) / typical(before)
    after_logs = [math.log(value) for value in after]
    before_logs = [math.log(value) for value in before]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # of values that do not vary
        test = ttest_ind(after_logs, before_logs, equal_var=False, trim=_TRIMMED)
        low, high = test.confidence_interval(confidence)
    if math.isnan(low):
        return Estimate.exact(centre)
    return Estimate(math.exp(low), centre, math.exp(min(high, _LARGEST_LOG)))


def shift(
    after: Sequence[float], before: Sequence[float], confidence: float = CONFIDENCE
) -> Estimate | None:
    """Returns the ratio for runs that were not interleaved. A machine can change its speed for several
    runs in a row, which moves a mean or a sum of ranks, but not the other runs' distribution.

    The value is Hodges and Lehmann's: the median ratio over all pairs. The interval has the ratios
    that the two-sample Kolmogorov-Smirnov test does not reject. Where the runs are too few for
    that test to reject any, the result is `ratio`'s."""
    after, before = (sorted(side)[:: len(side) // _MOST_PAIRED + 1] for side in (after, before))
    tail, fewest = (1 - confidence) / 2, min(len(after), len(before))
    if fewest < 2 or 1 / math.comb(len(after) + len(before), fewest) >= tail:
        return ratio(after, before, confidence)
    import numpy

    centre = math.exp(numpy.median(numpy.log(numpy.divide.outer(after, before))))
    # The ends cross if the two sides differ in shape, so that no one ratio fits.
    low = _least_ratio(after, before, tail)
    high = 1 / _least_ratio(before, after, tail)
    return Estimate.spanning(centre, low, high)


def _least_ratio(after: Sequence[float], before: Sequence[float], tail: float) -> float:
    """Returns what `after` must be divided by, to be no longer significantly above `before`."""
    import numpy
    from scipy.stats import ks_2samp

    # The test's result changes only where two values swap places.
    steps = numpy.unique(numpy.divide.outer(after, before))

    def fits_above(index: int) -> bool:
        divided = numpy.divide(after, (steps[index] + steps[index + 1]) / 2)
        return bool(ks_2samp(before, divided, alternative="greater").pvalue > tail)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # of too many values for an exact result
        return float(steps[bisect.bisect_left(range(len(steps) - 1), True, key=fits_above)])
