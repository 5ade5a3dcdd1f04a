"""Says which of the user's functions the working threads were in, over time.

The timeline has a track for each sampled stack, which holds that stack's samples over time. This
module regroups those tracks by function, and converts their amounts to seconds.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from ...core.stacks import Frame
from ...core.timeline import Track
from ..observations.observed import Observations
from ..observations.samples import Samples
from ..runtimes.aligned_timeline import AlignedTimeline
from . import waits

if TYPE_CHECKING:
    from ..runtimes.aligned_timeline import Amounts

# A stack with one of these functions belongs to the end of the program.
_SHUTDOWN_FUNCTIONS = frozenset(
    {
        "exit",
        "__run_exit_handlers",
        "libos_syscall_exit_group",
        "Py_Finalize",
        "Py_FinalizeEx",
        "jni_DestroyJavaVM",
    }
)


class TimedTrack(NamedTuple):
    """A track, with the seconds that one unit of its amounts stands for."""

    track: Track
    unit_s: float


def total_s(tracks: Iterable[TimedTrack]) -> float:
    return sum(track.total * unit_s for track, unit_s in tracks)


class FunctionActivity:
    """The tracks of each function. Its time includes its callees, its OCALLs and its waits."""

    def __init__(self, timeline: AlignedTimeline, observations: Observations) -> None:
        self.timeline = timeline
        self.costs = observations.costs
        # One sample of time stands for this long.
        self.sample_s = observations.stacks.period_s if timeline.has_stacks("time") else 0
        self.all_tracks: list[TimedTrack] = []
        self.startup_tracks: list[TimedTrack] = []
        self.shutdown_tracks: list[TimedTrack] = []
        # The next three are by the name of a function of the user's, and leave the start-up out.
        self.functions: dict[str, list[TimedTrack]] = defaultdict(list)
        self.frames: dict[str, Frame] = {}
        self.callers: dict[str, set[str]] = defaultdict(set)
        # By function, this sums each tick's seconds times the seconds that its stack stood for.
        self._squares_s2: dict[str, float] = defaultdict(float)

        for row, tracks in self._stacks(observations):
            self.all_tracks += tracks
            if row.is_starting:
                self.startup_tracks += tracks
                continue
            if not _SHUTDOWN_FUNCTIONS.isdisjoint(frame.function for frame in row.frames):
                self.shutdown_tracks += tracks
            frames = row.users_frames
            for depth, frame in enumerate(frames):
                self.frames.setdefault(frame.function, frame)
                if depth > 0:
                    self.callers[frame.function].add(frames[depth - 1].function)
            for name in {frame.function for frame in frames}:
                self.functions[name] += tracks
                if (support := row.stack.support) and not row.is_ocall:
                    weight = support.weight_squares / support.weight
                    self._squares_s2[name] += total_s(tracks) * weight * self.sample_s

    def stack_s(self, function: str) -> float:
        """Return how long one stack that was read stands for, on average over a function's time.

        On a busy machine stacks are read seldom, and each then stands for many samples.
        """
        seconds = total_s(self.functions[function])
        return max(self._squares_s2[function] / seconds if seconds else 0, self.sample_s)

    def _stacks(self, observations: Observations) -> Iterator[tuple[Samples, list[TimedTrack]]]:
        """Yield each stack with its tracks.

        The time in OCALLs comes from their count, which shows a short burst better than ticks do.
        An enclave that was running already gives no stacks of OCALLs, so there the ticks stand in.
        """
        timeline = self.timeline
        has_calls = timeline.has_stacks("calls") and bool(observations.stacks.calls)
        if timeline.has_stacks("time"):
            for row in observations.stacks.time:
                if not (row.crossing and has_calls):
                    ticks = timeline.tracks_of("time", row)
                    yield row, [TimedTrack(track, self.sample_s) for track in ticks]
        if has_calls:
            ocall_s = observations.costs["ocall"].seconds.value
            for row in observations.stacks.calls:
                tracks = [TimedTrack(track, ocall_s) for track in timeline.tracks_of("calls", row)]
                tracks += [TimedTrack(track, 1) for track in waits.tracks_of_workers(timeline, row)]
                yield row, tracks

    def seconds_between(self, tracks: Iterable[TimedTrack], edges: Amounts) -> Amounts:
        """Return the seconds of these tracks from each edge to the next."""
        import numpy as np

        seconds = np.zeros(len(edges) - 1)
        for track, unit_s in tracks:
            seconds += unit_s * track.between(edges, self.timeline.stored.seconds)
        return seconds
