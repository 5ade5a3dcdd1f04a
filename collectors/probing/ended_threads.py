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
# One loss, such as that which makes the monitor read often, is no reason to give up the counts.
_FEWEST_POOR_PERIODS = 3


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
