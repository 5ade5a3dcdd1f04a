"""Which of the user's functions the working threads were in, over time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING

from ...core.stacks import Frame
from ...core.timeline import Track
from ..observations.observed import Observations
from ..observations.samples import Samples
from ..runtimes.course import AlignedTimeline
from . import waits

if TYPE_CHECKING:
    from ..runtimes.course import Amounts

Weighted = list[tuple[Track, float]]  # with the seconds that a unit of each stands for


class FunctionActivity:
    """A function's time includes its callees, its OCALLs, and its waits."""

    def __init__(self, course: AlignedTimeline, seen: Observations) -> None:
        self.course = course
        self.every: Weighted = []
        self.starting: Weighted = []
        self.functions: dict[str, Weighted] = defaultdict(list)
        self.frames: dict[str, Frame] = {}
        self.callers: dict[str, set[str]] = defaultdict(set)
        for row, weighted in self._rows(seen):
            self.every += weighted
            if row.is_starting:
                self.starting += weighted
                continue
            frames = row.users_frames
            for depth, frame in enumerate(frames):
                if frame.function not in self.frames:
                    self.frames[frame.function] = frame
                self.callers[frame.function].update(
                    one.function for one in frames[max(depth - 1, 0) : depth]
                )
            for name in {frame.function for frame in frames}:
                self.functions[name] += weighted

    def _rows(self, seen: Observations) -> Iterator[tuple[Samples, Weighted]]:
        """OCALLs are counted, which shows a short burst of them better than ticks do."""
        course, ocall_s = self.course, seen.costs["ocall"].seconds.value
        for row in seen.stacks.time if course.has("time") else ():
            if not row.crossing:
                yield (
                    row,
                    [(track, seen.stacks.period_s) for track in course.tracks_of("time", row)],
                )
        for row in seen.stacks.calls if course.has("calls") else ():
            found = [(track, ocall_s) for track in course.tracks_of("calls", row)]
            yield row, found + [(track, 1.0) for track in waits.of_workers(course, row)]

    def over(self, weighted: Weighted, edges: Amounts) -> Amounts:
        end_s = self.course.timeline.seconds
        return sum((each * track.between(edges, end_s) for track, each in weighted), edges[1:] * 0)


def total_s(weighted: Weighted) -> float:
    return sum(track.total * each for track, each in weighted)
