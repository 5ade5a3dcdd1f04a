"""Makes up for threads that ended between two readings, and says when that is too much of a guess.

A thread's counters vanish with it, but the kernel keeps its CPU time in that of the process. So it
is known how much CPU time went unread, though not which events happened in it.
"""

from __future__ import annotations

import itertools
from typing import NamedTuple

from msgspec import Struct

# What a thread did says little about what it did more than this much later.
_LONGEST_ESTIMATED_S = 0.05
# The counts are given up when a greater share of the work goes unread. The events in unread CPU
# time cannot have cost more than that time, which bounds the error of the share of overhead.
_MOST_UNREAD_SHARE = 0.1
# A period lasts until it has this much of both times, so that a quiet enclave is judged too.
_PERIOD_S = 2
_PERIOD_CPU_NS = 10_000_000
_KEPT_PERIODS = 30
# Small losses are a reason to give up the counts only if they go on.
_FEWEST_POOR_PERIODS = 3
# A burst shows for this long, which is Prometheus's default interval between scrapes.
_BURST_SHOWS_S = 60
# A burst counts from this much unread CPU time on, so that an idle enclave can lose a little.
_BURST_CPU_NS = 250_000_000


class LastMoments(Struct, kw_only=True):
    """Estimates the events of threads between their last reading and their end.

    A thread that is gone has on average lived for half the time since its last reading, and is taken
    to have kept the pace that it had just before. The unread CPU time would be a worse measure,
    since much of it is the cost of ending a thread.
    """

    estimated: dict[str, float] = {}
    # The threads had these events in the interval that ended with the previous reading.
    gains_by_tid: dict[int, dict[str, int]] = {}
    interval_s: float = 0
    read_s: float = 0  # This is a monotonic time.

    def note(self, gains_by_tid: dict[int, dict[str, int]], *, now_s: float) -> None:
        """Takes the events of each living thread since the previous reading."""
        interval_s = now_s - self.read_s
        if max(interval_s, self.interval_s) <= _LONGEST_ESTIMATED_S and self.interval_s > 0:
            # Two readings in quick succession must not turn a few events into many.
            scale = min(interval_s / 2 / self.interval_s, 2)
            for tid in self.gains_by_tid.keys() - gains_by_tid.keys():
                for name, gain in self.gains_by_tid[tid].items():
                    self.estimated[name] = self.estimated.get(name, 0) + gain * scale
        self.gains_by_tid = gains_by_tid
        self.interval_s = interval_s
        self.read_s = now_s

    def count(self, name: str) -> int:
        return int(self.estimated.get(name, 0))


class Coverage(NamedTuple):
    """What an enclave did in some time, and the parts of that which were not read."""

    cpu_ns: int
    unread_cpu_ns: int
    ocalls: int
    estimated_ocalls: int

    def minus(self, other: Coverage) -> Coverage:
        return Coverage(*(own - less for own, less in zip(self, other, strict=True)))

    @property
    def is_poor(self) -> bool:
        """Threads that save their OCALLs for their end can hide most of them in little time. That
        shows in the estimate, since some of those threads are read in the middle of it."""
        return (
            self.unread_cpu_ns > _MOST_UNREAD_SHARE * self.cpu_ns
            or self.estimated_ocalls > _MOST_UNREAD_SHARE * self.ocalls
        )


class CoverageHistory(Struct, kw_only=True):
    """An enclave's totals at the ends of the latest periods."""

    totals: list[Coverage] = []
    latest_end_s: float = 0  # This is a monotonic time.

    def note(self, totals: Coverage, *, now_s: float) -> None:
        if self.totals:
            used_ns = totals.cpu_ns - self.totals[-1].cpu_ns
            if now_s - self.latest_end_s < _PERIOD_S or used_ns < _PERIOD_CPU_NS:
                return
        self.totals = [*self.totals[-_KEPT_PERIODS:], totals]
        self.latest_end_s = now_s

    @property
    def stays_poor(self) -> bool:
        """Tells whether the coverage was poor in several periods, and in all of them together.

        The worst period is left out of that sum. It is usually the one in which the losses began,
        when the enclave was still read seldom.
        """
        periods = [end.minus(start) for start, end in itertools.pairwise(self.totals)]
        if sum(period.is_poor for period in periods) < _FEWEST_POOR_PERIODS:
            return False
        worst = max(periods, key=lambda period: period.unread_cpu_ns)
        return self.totals[-1].minus(self.totals[0]).minus(worst).is_poor


class RecentCoverage(Struct, kw_only=True):
    """An enclave's totals over about the last minute, which show a burst of losses at once."""

    # These are a period apart, and each has its monotonic time.
    marks: list[tuple[float, Coverage]] = []
    latest: Coverage | None = None
    first_read_s: float | None = None

    def note(self, totals: Coverage, *, now_s: float) -> None:
        if self.first_read_s is None:
            self.first_read_s = now_s
        # The first period is left out. An enclave whose threads always come and go loses much in
        # it, until the monitor has learnt to read it often.
        latest_mark_s = self.marks[-1][0] if self.marks else self.first_read_s
        if now_s - latest_mark_s >= _PERIOD_S:
            self.marks.append((now_s, totals))
        while len(self.marks) > 1 and now_s - self.marks[1][0] >= _BURST_SHOWS_S:
            del self.marks[0]
        self.latest = totals

    @property
    def has_burst(self) -> bool:
        """Tells whether much went unread, both in itself and as a share of the recent work."""
        if not self.marks or not self.latest:
            return False
        _, earliest = self.marks[0]
        recent = self.latest.minus(earliest)
        return recent.unread_cpu_ns >= _BURST_CPU_NS and recent.is_poor
