"""Chooses the timeline by which a recording is explained, and converts between its two clocks.

A timeline records what a run's threads did when. It consists of tracks, each of which holds the
amounts of one thing over time. A recording usually has two timelines:

- The *sampled* run is the one whose stacks were read. Its timeline is analysed, since only that
  says which function ran when.
- The first run is the one whose output the user saw. Reports give times on its clock, which is
  called the *reported* clock here.

The two are aligned at three points: the start, the moment when the enclave is built, and the end.
Times are on the sampled clock unless a name or a docstring says otherwise. numpy is slow to import,
so it is imported only where it is used.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from ...core.errors import SgxprofError, UsageError
from ...core.facts import EvidenceKind
from ...core.recording import Recording
from ...core.timeline import FINEST_S, NONE, RUNNING, TICKS, Timeline, TimeRange, Track
from ...core.units import format_time
from ..observations.samples import Samples

if TYPE_CHECKING:
    from numpy import float64
    from numpy.typing import NDArray

    Amounts = NDArray[float64]

# Threads are counted in cells of this length, which is enough for a few ticks of each.
_PARALLELISM_CELL_S = 0.05
_MOST_CELLS = 2000
# A thread that runs for less than this share of the time only waits for work.
IDLE_SHARE = 0.02
# Reports round times to hundredths of a second, so a bound that a user copies is off by up to this.
_ROUNDING_S = 0.005


class AlignedTimeline:
    """The timeline of the sampled run, with the conversion to the reported clock."""

    def __init__(self, recording: Recording, run_index: int, stored: Timeline) -> None:
        self.recording = recording
        self.run_index = run_index
        self.run = recording.facts.runs[run_index]
        self.stored = stored
        # The moment at which the first enclave was ready to run.
        self.built_s = _built_s(stored)
        # The period in which the program did its work: a server's load, or all after the building.
        self.work = stored.load or (self.built_s, stored.seconds)

        self._sampled_points = [0, self.built_s, stored.seconds]
        self._reported_points = self._sampled_points
        first = recording.timeline_of(recording.facts.timelines[0])
        # Two runs of a server, or of a program that was stopped, need not have done the same.
        if first and first.builds and not stored.load and not self.run.stopped:
            self._reported_points = [0, _built_s(first), first.seconds]

    @classmethod
    def of(cls, recording: Recording) -> AlignedTimeline | None:
        """Return the timeline of the run that sampled stacks, or else that of the first run.

        A forecast from the emulator has none, since emulated times are not real.
        """
        facts = recording.facts
        if facts.forecast:
            return None
        sources = facts.profiles.values()
        sampled = [s.run for kind in ("time", "calls") for s in sources if s.kind == kind]
        for index in (*sampled, *facts.timelines):
            if index is None or index not in facts.timelines:
                continue
            stored = recording.timeline_of(index)
            # What lies outside a server's load can be explained only with the probe's figures.
            if not stored or stored.seconds <= 0 or (stored.load and not facts.runs[index].probe):
                return None
            return cls(recording, index, stored)
        return None

    @classmethod
    def required(cls, recording: Recording) -> AlignedTimeline:
        """Return the timeline, or raise an error that tells the user how to get one."""
        if timeline := cls.of(recording):
            return timeline
        subject = "A forecast" if recording.facts.forecast else "This recording"
        raise SgxprofError(
            f"{subject} has no timeline. The passes probe and stacks of `sgxprof record` make one, "
            "on SGX, and so does --pid for an enclave of Gramine."
        )

    @property
    def length_s(self) -> float:
        """The length of the run on the reported clock."""
        return self._reported_points[-1]

    @property
    def is_attached(self) -> bool:
        """Whether the enclave was running already, as with `record --pid`, and so had no probe."""
        return not self.run.probe

    @property
    def has_ecalls(self) -> bool:
        """Whether calls into an enclave were counted, which have names such as `ecall add`."""
        return any("ecall " in track.name for track in self.stored.tracks)

    @cached_property
    def has_ticks(self) -> bool:
        """Whether timer ticks say where the running threads were. Only Gramine's probe has them."""
        return bool(self.stored.named(*TICKS))

    def to_reported(self, sampled_s: float) -> float:
        import numpy as np

        return float(np.interp(sampled_s, self._sampled_points, self._reported_points))

    def to_sampled(self, reported_s: float) -> float:
        import numpy as np

        return float(np.interp(reported_s, self._reported_points, self._sampled_points))

    def within_run(self, time_range: TimeRange) -> TimeRange:
        """Cut a range on the reported clock off at the end of the run. Refuse an empty one."""
        end_s = min(time_range.end_s, self.length_s)
        if self.to_sampled(time_range.start_s) >= self.to_sampled(end_s):
            raise UsageError(
                f"--from must come before --to, and within the run's {format_time(self.length_s)}."
            )
        return TimeRange(start_s=time_range.start_s, end_s=end_s)

    def reaches_beyond_load(self, time_range: TimeRange) -> bool:
        """Tell whether this is a server's run, and part of the range lies outside its load."""
        if not self.stored.load:
            return False
        start_s, end_s = self.stored.load
        if time_range.end_s <= start_s or time_range.start_s >= end_s:
            return True
        return time_range.start_s < start_s - _ROUNDING_S or time_range.end_s > end_s + _ROUNDING_S

    def covered(self, *, load_only: bool) -> tuple[float, float]:
        """Return the start and the end of the run, or those of a server's load."""
        if load_only and self.stored.load:
            return self.stored.load
        return 0, self.stored.seconds

    def overlap(self, time_range: TimeRange, period: tuple[float, float]) -> tuple[float, float]:
        """Return the part of a period that lies within a range on the reported clock."""
        start_s, end_s = period
        start_s = max(start_s, self.to_sampled(time_range.start_s))
        end_s = min(end_s, self.to_sampled(time_range.end_s))
        return start_s, max(start_s, end_s)

    def has_stacks(self, kind: EvidenceKind) -> bool:
        """Tell whether the recording's profile of this kind comes from this timeline's run."""
        for source in self.recording.facts.profiles.values():
            if source.kind == kind:
                return source.run == self.run_index
        return False

    def edges(
        self,
        start_s: float,
        end_s: float,
        *,
        cell_s: float = FINEST_S,
        most_cells: int = _MOST_CELLS,
    ) -> Amounts:
        """Return the bounds of equal cells that fill a period. Each is at least `cell_s` long."""
        import numpy as np

        cells = min(max(int((end_s - start_s) / cell_s), 1), most_cells)
        # An empty period gets one cell of almost no length, so that rates can be worked out.
        return np.linspace(start_s, max(end_s, start_s + 1e-9), cells + 1)

    def amounts(self, edges: Amounts, *names: str) -> Amounts:
        """Return the sum of the tracks with these names, from each edge to the next."""
        return self.stored.summed(self.stored.named(*names), edges)

    def idle_seconds(self, edges: Amounts) -> Amounts:
        """Return the length of each cell in which an enclave that was running already had no work.

        Such an enclave is observed whether or not it has any. The waits of a program that sgxprof
        started belong to the work around them.
        """
        import numpy as np

        lengths = np.diff(edges)
        if not self.is_attached:
            return np.zeros(len(lengths))
        is_idle = self.amounts(edges, *RUNNING, "runnable") < IDLE_SHARE * lengths
        return np.where(is_idle, lengths, 0)

    def amount_within(self, track: Track, period: tuple[float, float]) -> float:
        start_s, end_s = period
        first_s = track.steps[0] * track.step_s
        last_s = (track.steps[-1] + 1) * track.step_s
        if first_s >= end_s or last_s <= start_s or start_s >= end_s:
            return 0
        if start_s <= first_s and min(last_s, self.stored.seconds) <= end_s:
            return track.total
        edges = self.edges(start_s, end_s, most_cells=1)
        return float(track.between(edges, self.stored.seconds)[0])

    @cached_property
    def _tracks_by_stack(self) -> dict[tuple[str, int], list[Track]]:
        tracks = defaultdict(list)
        for track in self.stored.tracks:
            if track.stack != NONE:
                tracks[track.name, track.stack].append(track)
        return dict(tracks)

    def tracks_of(self, name: str, row: Samples) -> list[Track]:
        """Return a stack's tracks. `name` is the kind of its profile, or "waiting" for its waits."""
        return self._tracks_by_stack.get((name, row.index), [])

    def working_threads(self, period: tuple[float, float]) -> set[int]:
        """Return the indexes of the threads that were not idle in the period."""
        start_s, end_s = period
        running_s: dict[int, float] = defaultdict(float)
        for track in self.stored.named(*RUNNING):
            running_s[track.thread] += self.amount_within(track, period)
        least_s = IDLE_SHARE * min(end_s - start_s, sum(running_s.values()))
        return {thread for thread, seconds in running_s.items() if seconds >= least_s}

    @cached_property
    def workers(self) -> set[int]:
        """The indexes of the threads that were not idle during the work."""
        return self.working_threads(self.work)

    def threads_at_once(self, edges: Amounts) -> Amounts:
        """Return how many threads ran at a time in each cell. It is never less than 1."""
        import numpy as np

        return np.maximum(self.amounts(edges, *RUNNING) / np.diff(edges), 1)

    def note_parallelism(self, stacks: Mapping[EvidenceKind, Sequence[Samples]]) -> float | None:
        """Set each stack's `at_once` to the number of threads that ran when it was sampled.

        Return the mean of that number over the work, or None if only one thread worked.
        """
        import numpy as np

        if len(self.workers) < 2:
            return None
        edges = self.edges(0, self.stored.seconds, cell_s=_PARALLELISM_CELL_S)
        threads = self.threads_at_once(edges)
        for kind, rows in stacks.items():
            if not self.has_stacks(kind):
                continue
            for row in rows:
                samples_over_time = [
                    ((step + 0.5) * track.step_s, amount)
                    for track in self.tracks_of(kind, row)
                    for step, amount in zip(track.steps, track.amounts, strict=True)
                ]
                if samples_over_time:
                    times, amounts = np.array(samples_over_time).T
                    cells = np.minimum(times / edges[1], len(threads) - 1).astype(int)
                    row.at_once = float(amounts.sum() / (amounts / threads[cells]).sum())

        start_s, end_s = self.work
        cpu = self.amounts(edges, *RUNNING)
        cpu[(edges[1:] <= start_s) | (edges[:-1] >= end_s)] = 0
        if not cpu.any():
            return None
        return float(cpu.sum() / (cpu / threads).sum())


def _built_s(timeline: Timeline) -> float:
    if not timeline.builds:
        return 0
    _, end_s = timeline.builds[0]
    return min(end_s, timeline.seconds)
