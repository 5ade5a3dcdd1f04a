"""The one comparison of two sets of repeated timings.

`record`, `tune`, `bench`, `calibrate` and `diff` all ask it by how much one way of running a program
is slower than another, and how sure that is. Each answer is an `Estimate`: a value and its interval.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from . import statistics
from .statistics import CONFIDENCE, Estimate


@dataclass(frozen=True, kw_only=True)
class TimeComparison:
    """How the `after` timings differ from the `before` ones. Figures are computed when asked for."""

    before: Sequence[float]
    after: Sequence[float]
    confidence: float
    interleaved: bool

    @cached_property
    def ratio(self) -> Estimate | None:
        """The typical `after` over the typical `before`, or None unless each side has two runs.

        A few disturbed runs neither move it nor widen its interval.
        """
        if self.interleaved:
            return statistics.ratio(self.after, self.before, self.confidence)
        return statistics.shift(self.after, self.before, self.confidence)

    @cached_property
    def difference(self) -> Estimate:
        """The mean of `after` less that of `before`. Unlike ratios, differences can be added up."""
        return statistics.difference(self.after, self.before, self.confidence)

    def ratio_is_within(self, share: float) -> bool:
        """Says whether the ratio's interval reaches no further than this share above its value."""
        return self.ratio is not None and self.ratio.high <= (1 + share) * self.ratio.value

    def difference_is_within(self, seconds: float) -> bool:
        """Says whether the difference's interval reaches no further than this from its value."""
        has_interval = min(len(self.before), len(self.after)) >= 2
        return has_interval and self.difference.high - self.difference.value <= seconds


def compare_times(
    *,
    before: Sequence[float],
    after: Sequence[float],
    confidence: float = CONFIDENCE,
    interleaved: bool = True,
) -> TimeComparison:
    """Compares two sets of timings.

    Runs are `interleaved` if the two sides took turns, so that a slow spell of the machine fell on
    both. Where they did not, as in two recordings, the ratio needs a more cautious interval.
    """
    return TimeComparison(
        before=before, after=after, confidence=confidence, interleaved=interleaved
    )
