"""Turns the times of a server's requests into the shapes that templates/requests.html draws.

Both axes of the histogram are logarithmic. The slowest requests can take a thousand times as long
as the others and be a thousand times as rare, and they are what the reader looks for.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from ...analyzers.result import LatencyBucket, RequestTimes
from ...core.units import counted, format_latency
from . import request_wording

_MAX_TIME_TICKS = 6  # More labels would not fit on a phone.
_MAX_COUNT_TICKS = 5
# The axis of counts starts here, so that the bar of a single request has a height.
_LOWEST_COUNT = 0.5
_UNITS = (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6), ("ns", 1e-9))
# The time axis reaches this many times beyond the quickest and the slowest request.
_MARGIN = 1.5


@dataclass(frozen=True, kw_only=True)
class BucketBar:
    """One bar of the histogram. Its place and size are percentages of the chart."""

    left: float
    width: float
    height: float
    label: str
    is_slow: bool  # Its requests are slower than the 99th percentile.


class RequestChart:
    """The positions for the histogram of requests that were timed."""

    def __init__(self, requests: RequestTimes) -> None:
        self._requests = requests
        self._start_s = _start_of(requests.histogram[0]) / _MARGIN
        self._end_s = requests.histogram[-1].high_s * _MARGIN
        self._highest_count = max(bucket.count for bucket in requests.histogram)

    def percent(self, seconds: float) -> float:
        """Returns a time as a percentage of the chart's width."""
        seconds = min(max(seconds, self._start_s), self._end_s)
        share = math.log(seconds / self._start_s) / math.log(self._end_s / self._start_s)
        return round(100 * share, 2)

    def _height(self, count: int) -> float:
        share = math.log(count / _LOWEST_COUNT) / math.log(self._highest_count / _LOWEST_COUNT)
        return round(100 * share, 1)

    def bars(self) -> list[BucketBar]:
        p99_s = self._requests.p99_s or math.inf
        unit = request_wording.unit(self._requests)
        bars = []
        for bucket in self._requests.histogram:
            left = self.percent(_start_of(bucket))
            times = f"{format_latency(bucket.low_s)} to {format_latency(bucket.high_s)}"
            bars.append(
                BucketBar(
                    left=left,
                    width=round(self.percent(bucket.high_s) - left, 2),
                    height=self._height(bucket.count),
                    label=f"{times}: {counted(bucket.count, unit)}",
                    is_slow=bucket.low_s >= p99_s,
                )
            )
        return bars

    def time_ticks(self) -> list[tuple[float, str]]:
        """Returns round times for the axis, each as its position in percent and its label."""
        powers = range(math.floor(math.log10(self._start_s)), math.ceil(math.log10(self._end_s)))
        for factors in ((1, 2, 5), (1, 3), (1,)):
            round_times_s = (factor * 10.0**power for power in powers for factor in factors)
            times_s = [time_s for time_s in round_times_s if self._start_s <= time_s <= self._end_s]
            if len(times_s) <= _MAX_TIME_TICKS:
                break
        stride = max(math.ceil(len(times_s) / _MAX_TIME_TICKS), 1)
        return [(self.percent(time_s), _round_time(time_s)) for time_s in times_s[::stride]]

    def count_ticks(self) -> list[tuple[float, str]]:
        """Returns powers of ten for the other axis, each as its height in percent and its label."""
        digits = len(str(self._highest_count))
        counts = (10**power for power in range(0, digits, math.ceil(digits / _MAX_COUNT_TICKS)))
        return [(self._height(count), f"{count:,}") for count in counts]


def _start_of(bucket: LatencyBucket) -> float:
    """A logarithmic axis has no zero, so a bucket that starts there is drawn from its middle."""
    return bucket.low_s or bucket.high_s / 2


def _round_time(seconds: float) -> str:
    name, unit_s = next((unit for unit in _UNITS if round(seconds / unit[1], 6) >= 1), _UNITS[-1])
    return f"{seconds / unit_s:,g} {name}"
