"""Makes totals that never go down out of counters that come and go.

A runtime counts for each thread, and a thread's counters vanish with it. Prometheus takes any fall
of a counter for a restart from zero, so a plain sum would show a huge rate whenever a thread ends.
An odometer adds up only what each source has gained since it was last read, and an estimate
of what threads did between their last reading and their end.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from msgspec import Struct, field

from ...core.monitoring import EventTotals
from ..running.outside_counters import ThreadReading
from .ended_threads import Coverage, CoverageHistory, LastMoments, RecentCoverage


class Odometer(Struct, kw_only=True):
    """The totals of one pid, with the last reading of each of their sources."""

    # The process began so long after the boot. This tells it from a later one with the same pid.
    started_s: float
    totals: dict[str, int] = {}
    uncounted_cpu_ns: int = 0
    last_of_process: dict[str, int] = {}
    last_by_slot: dict[int, ThreadReading] = {}
    last_cpu_ns_by_tid: dict[int, int] = {}
    last_moments: LastMoments = field(default_factory=LastMoments)
    coverage: CoverageHistory = field(default_factory=CoverageHistory)
    recent_coverage: RecentCoverage = field(default_factory=RecentCoverage)

    def _add_gains(self, now: Mapping[str, int], before: Mapping[str, int]) -> dict[str, int]:
        gains = {}
        for name, value in now.items():
            gain = value - before.get(name, 0)
            if gain < 0:
                # The counter began again from zero, as Gramine's do when it prints statistics.
                gain = value
            self.totals[name] = self.totals.get(name, 0) + gain
            gains[name] = gain
        return gains

    def note_process(self, *, started_s: float, faults: int) -> None:
        """Takes a reading of the process. If it is another than before, the totals go on."""
        if started_s != self.started_s:
            self.started_s = started_s
            self.last_of_process = {}
            self.last_by_slot = {}
            self.last_cpu_ns_by_tid = {}
            self.coverage = CoverageHistory()
            self.recent_coverage = RecentCoverage()
        self._note_of_process("faults", faults)

    def note_cpu(self, cpu_ns: int) -> None:
        """Takes the CPU time of the whole process, which includes the threads that have ended."""
        self._note_of_process("cpu_ns", cpu_ns)

    def _note_of_process(self, name: str, value: int) -> None:
        # The kernel never resets these, but one can dip while a thread ends.
        value = max(value, self.last_of_process.get(name, 0))
        self._add_gains({name: value}, self.last_of_process)
        self.last_of_process[name] = value

    def note_threads(self, readings: Iterable[ThreadReading], *, now_s: float) -> None:
        """Takes the runtime's counters. A thread that one reading misses is not counted twice,
        since its last reading stays until another thread has its slot."""
        gains_by_tid = {}
        for reading in readings:
            last = self.last_by_slot.get(reading.slot)
            before = last.counts if last and last.tid == reading.tid else {}
            gains_by_tid[reading.tid] = self._add_gains(reading.counts, before)
            self.last_by_slot[reading.slot] = reading
        self.last_moments.note(gains_by_tid, now_s=now_s)

    def note_cpu_of_threads(self, cpu_ns_by_tid: dict[int, int]) -> None:
        """Takes the CPU time of each living thread, read just after that of the process.

        What the process has used beyond all that was ever read of its threads is the time of
        threads that ended unread.
        """
        for tid, cpu_ns in cpu_ns_by_tid.items():
            before = {"threads_cpu_ns": self.last_cpu_ns_by_tid.get(tid, 0)}
            self._add_gains({"threads_cpu_ns": cpu_ns}, before)
        self.last_cpu_ns_by_tid = cpu_ns_by_tid
        unread_ns = self.totals.get("cpu_ns", 0) - self.totals.get("threads_cpu_ns", 0)
        self.uncounted_cpu_ns = max(self.uncounted_cpu_ns, unread_ns)

    def note_coverage(self, *, now_s: float) -> None:
        """Ends a reading, once the process and its threads have been noted."""
        totals = Coverage(
            cpu_ns=self.totals["cpu_ns"],
            unread_cpu_ns=self.uncounted_cpu_ns,
            ocalls=self._count("ocalls"),
            estimated_ocalls=self.last_moments.count("ocalls"),
        )
        self.coverage.note(totals, now_s=now_s)
        self.recent_coverage.note(totals, now_s=now_s)

    @property
    def lacks_much(self) -> bool:
        """Tells whether the counts have lately missed too much to be of use."""
        return self.coverage.stays_poor or self.recent_coverage.has_burst

    def zero(self) -> None:
        """Makes the totals of the threads count from their last readings on.

        Those of the process stay, since the kernel keeps them whole for any later reader.
        """
        cpu_ns = self.totals["cpu_ns"]
        faults = self.totals.get("faults", 0)
        self.totals = {"faults": faults, "cpu_ns": cpu_ns, "threads_cpu_ns": cpu_ns}
        self.uncounted_cpu_ns = 0
        self.last_moments = LastMoments()
        self.coverage = CoverageHistory()
        self.recent_coverage = RecentCoverage()

    def _count(self, name: str) -> int:
        return self.totals.get(name, 0) + self.last_moments.count(name)

    def read(self) -> EventTotals:
        return EventTotals(
            cpu_s=self.totals.get("cpu_ns", 0) / 1e9,
            faults=self.totals.get("faults", 0),
            ocalls=self._count("ocalls"),
            aexs=self._count("aexs"),
            traps=self._count("traps"),
            uncounted_cpu_s=self.uncounted_cpu_ns / 1e9,
        )
