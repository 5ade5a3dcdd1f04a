"""The timeline that a recording is explained by, and the clock on which it is reported."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from ...core.facts import EvidenceKind
from ...core.recording import Recording
from ...core.timeline import FINEST_S, NONE, RUNNING, Timeline, Track
from ..observations.samples import Samples

if TYPE_CHECKING:
    from numpy import float64
    from numpy.typing import NDArray

    Amounts = NDArray[float64]

# Long enough for a few ticks of each thread.
_PARALLEL_CELL_S, _MOST_CELLS = 0.05, 2000
# A thread with less of the time than this only waits for work.
IDLE_SHARE = 0.02


class AlignedTimeline:
    """That of the run with the stacks. Times are stretched to those of the run whose output the user
    saw, apart from a server's, whose runs need not be alike."""

    def __init__(self, recording: Recording, index: int, timeline: Timeline) -> None:
        self.recording, self.index, self.timeline = recording, index, timeline
        self.run = recording.facts.runs[index]
        self.built_s = min(timeline.builds[0][1], timeline.seconds) if timeline.builds else 0
        self.work = timeline.load or (self.built_s, timeline.seconds)
        shown = recording.timeline_of(recording.facts.timelines[0])
        self._own = self._reported = [0, self.built_s, timeline.seconds]
        if shown and shown.builds and not (timeline.load or self.run.stopped):
            self._reported = [0, min(shown.builds[0][1], shown.seconds), shown.seconds]

    @classmethod
    def of(cls, recording: Recording) -> AlignedTimeline | None:
        """An emulator's times mean nothing."""
        facts = recording.facts
        sources = facts.profiles.values()
        sampled = [one.run for kind in ("time", "calls") for one in sources if one.kind == kind]
        runs = [run for run in (*sampled, *facts.timelines) if run in facts.timelines]
        runs = [run for run in runs if facts.runs[run or 0].probe]
        timeline = recording.timeline_of(runs[0] or 0) if runs and not facts.forecast else None
        return cls(recording, runs[0] or 0, timeline) if timeline and timeline.seconds > 0 else None

    def reported(self, time_s: float) -> float:
        import numpy as np

        return float(np.interp(time_s, self._own, self._reported))

    def own(self, reported_s: float) -> float:
        import numpy as np

        return float(np.interp(reported_s, self._reported, self._own))

    def has(self, kind: EvidenceKind) -> bool:
        """Whether the recording's profile of that kind is this run's."""
        first = next(
            (one for one in self.recording.facts.profiles.values() if one.kind == kind), None
        )
        return first is not None and first.run == self.index

    def edges(
        self, start_s: float, end_s: float, cell_s: float, most: int = _MOST_CELLS
    ) -> Amounts:
        import numpy as np

        cells = min(max(int((end_s - start_s) / max(cell_s, FINEST_S)), 1), most)
        return np.linspace(start_s, max(end_s, start_s + 1e-9), cells + 1)

    def amounts(self, edges: Amounts, *names: str) -> Amounts:
        return self.timeline.summed(self.timeline.named(*names), edges)

    def within(self, track: Track, start_s: float, end_s: float) -> float:
        first_s, last_s = (step * track.step_s for step in (track.steps[0], track.steps[-1] + 1))
        if first_s >= end_s or last_s <= start_s:
            return 0
        if start_s <= first_s and min(last_s, self.timeline.seconds) <= end_s:
            return track.total
        return float(track.between(self.edges(start_s, end_s, 0, 1), self.timeline.seconds)[0])

    @cached_property
    def by_stack(self) -> dict[tuple[str, int], list[Track]]:
        found = defaultdict(list)
        for track in self.timeline.tracks:
            if track.stack != NONE and track.steps:
                found[track.name, track.stack].append(track)
        return dict(found)

    def tracks_of(self, name: str, row: Samples) -> list[Track]:
        return self.by_stack.get((name, row.index), [])

    def working(self, start_s: float, end_s: float) -> set[int]:
        """The threads that are not idle."""
        ran: dict[int, float] = defaultdict(float)
        for track in self.timeline.named(*RUNNING):
            ran[track.thread] += self.within(track, start_s, end_s)
        least_s = IDLE_SHARE * min(end_s - start_s, sum(ran.values()))
        return {thread for thread, seconds in ran.items() if seconds >= least_s}

    @cached_property
    def workers(self) -> set[int]:
        return self.working(*self.work)

    def at_once(self, edges: Amounts) -> Amounts:
        """How many threads ran at a time, in each cell in which any did."""
        import numpy as np

        return np.maximum(self.amounts(edges, *RUNNING) / np.diff(edges), 1)

    def note_parallelism(
        self, kinds: Iterable[tuple[EvidenceKind, Sequence[Samples]]]
    ) -> float | None:
        """Gives each row the threads that ran beside it. Returns their mean over the work."""
        import numpy as np

        if len(self.workers) < 2:
            return None
        edges = self.edges(0, self.timeline.seconds, _PARALLEL_CELL_S)
        at_once, cpu = self.at_once(edges), self.amounts(edges, *RUNNING)
        for kind, rows in kinds:
            for row in rows if self.has(kind) else ():
                pairs = [
                    ((step + 0.5) * track.step_s, amount)
                    for track in self.tracks_of(kind, row)
                    for step, amount in zip(track.steps, track.amounts, strict=True)
                ]
                if pairs:
                    times, amounts = np.array(pairs).T
                    cells = np.minimum(times / edges[1], len(at_once) - 1).astype(int)
                    row.at_once = float(amounts.sum() / (amounts / at_once[cells]).sum())
        cpu[(edges[1:] <= self.work[0]) | (edges[:-1] >= self.work[1])] = 0
        return float(cpu.sum() / (cpu / at_once).sum()) if cpu.any() else None
