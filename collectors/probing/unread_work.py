"""Measures how much of an observed program's work was done by threads after their last reading.

A thread's counters vanish when it ends, so the counts that are read from outside lack that work.
"""

from __future__ import annotations

import contextlib

from ...core.facts import UnreadWork
from ..running import usage
from .odometer import Odometer

# Less than this is not called much, even of an idle program. Gramine's own short-lived threads use less.
_NOTABLE_CPU_NS = 10_000_000
# A greater share of unread CPU time is called much. It is low because the start and the end of a
# thread are full of OCALLs, so the counts can lack several times this share.
_MUCH_CPU_SHARE = 0.02


class UnreadWorkMeter:
    """Follows the processes of one program."""

    def __init__(self) -> None:
        self._odometers: dict[int, Odometer] = {}
        self._earlier_cpu_ns = 0

    def read_cpu(self, pid: int) -> None:
        """Call this just before the counters are read. Raises OSError if the process has ended."""
        cpu_ns = usage.process_cpu_ns(pid)
        odometer = self._odometers.setdefault(pid, Odometer(started_s=0))
        odometer.note_cpu(cpu_ns)
        cpu_ns_by_tid = usage.cpu_ns_by_tid(pid, known_tids=set(odometer.last_cpu_ns_by_tid))
        odometer.note_cpu_of_threads(cpu_ns_by_tid)

    def zero(self) -> None:
        """Leaves out all that happened before the latest readings."""
        for pid, odometer in self._odometers.items():
            # What the threads used while they were being read must not seem to have gone unread.
            with contextlib.suppress(OSError):
                odometer.note_cpu(usage.process_cpu_ns(pid))
            odometer.zero()
        self._earlier_cpu_ns = self._cpu_ns()

    def _cpu_ns(self) -> int:
        return sum(odometer.totals["cpu_ns"] for odometer in self._odometers.values())

    def read(self) -> UnreadWork:
        unread_ns = sum(odometer.uncounted_cpu_ns for odometer in self._odometers.values())
        share = unread_ns / max(self._cpu_ns() - self._earlier_cpu_ns, 1)
        return UnreadWork(
            cpu_s=unread_ns / 1e9,
            cpu_share=share,
            is_much=share > _MUCH_CPU_SHARE and unread_ns >= _NOTABLE_CPU_NS,
        )
