"""Functions that take a thread over now and then, and are absent in between."""

from __future__ import annotations

import bisect
import itertools
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from ...core.timeline import FINEST_S, RUNNING, TICKS
from ..runtimes.course import AlignedTimeline
from .activity import FunctionActivity, Weighted, total_s

_SHORTEST_S, _SHORTEST_ALONE_S = 0.02, 0.1
_GAP_S = 2.5 * FINEST_S  # a tick or two may be missed within one
# It holds a thread for this share of an episode, and has this share of its time in such episodes.
_HOLDS, _MOSTLY = 0.5, 0.75
# What takes more of the run is the work itself, or a phase of it.
_MOST_SHARE, _MOST_SHARE_ALONE = 0.35, 0.04


@dataclass(frozen=True)
class Episodes:
    function: str
    spans: list[tuple[float, float]]  # each one's start, and its length

    @property
    def length_s(self) -> float:
        return statistics.median(length_s for _, length_s in self.spans)

    @property
    def period_s(self) -> float | None:
        gaps = [later[0] - one[0] for one, later in itertools.pairwise(self.spans)]
        return statistics.median(gaps) if gaps else None


def _lost(course: AlignedTimeline) -> Callable[[float, float], float]:
    """The time between two moments in which the program had work, and the machine ran none of it."""
    import numpy as np

    edges = course.edges(0, course.timeline.seconds, 0)
    wanted = np.minimum(course.amounts(edges, *RUNNING, "runnable"), np.diff(edges))
    ticks = course.amounts(edges, *TICKS)
    so_far = np.concatenate([[0], (wanted * (ticks == 0)).cumsum()])
    return lambda *moments_s: float(np.diff(np.interp(moments_s, edges, so_far))[0])


def _spans(
    weighted: Weighted, lost_s: Callable[[float, float], float]
) -> list[tuple[float, float]]:
    def follows(last_s: float, start_s: float) -> bool:
        gap_s = start_s - last_s  # most are 0, and need no looking up
        return gap_s < _GAP_S or gap_s - lost_s(last_s, start_s) < _GAP_S

    cells: dict[tuple[float, float], float] = defaultdict(float)
    for track, each in weighted:
        for step, amount in zip(track.steps, track.amounts, strict=True):
            cells[step * track.step_s, (step + 1) * track.step_s] += amount * each
    runs: list[list[float]] = []  # start, end, seconds, and the coarsest step
    for (start_s, end_s), seconds in sorted(cells.items()):
        if runs and follows(runs[-1][1], start_s):
            first_s, last_s, so_far_s, step_s = runs[-1]
            runs[-1] = [
                first_s,
                max(last_s, end_s),
                so_far_s + seconds,
                max(step_s, end_s - start_s),
            ]
        else:
            runs.append([start_s, end_s, seconds, end_s - start_s])
    return [
        (start_s, min(seconds, end_s - start_s))
        for start_s, end_s, seconds, step_s in runs
        if seconds >= _SHORTEST_S
        and seconds >= _HOLDS * (end_s - start_s - step_s - lost_s(start_s, end_s))
    ]


def _is_only_interrupted(one: Episodes, stalls: Iterable[Episodes]) -> bool:
    """If mostly stalls lie between its episodes, it is the work that they interrupt."""
    taken = sorted(span for stall in stalls for span in stall.spans)
    starts, gaps = [start_s for start_s, _ in taken], list(itertools.pairwise(one.spans))
    filled = 0
    for (start_s, length_s), (next_s, _) in gaps:
        end_s = start_s + length_s
        first, last = (bisect.bisect(starts, at_s - FINEST_S) for at_s in (end_s, next_s))
        filled += any(seconds >= _HOLDS * (next_s - end_s) for _, seconds in taken[first:last])
    return filled > _HOLDS * len(gaps)


def find(activity: FunctionActivity, start_s: float, end_s: float) -> list[Episodes]:
    """The longest first. Of a function and those that only it calls, the function is named."""
    found: dict[str, Episodes] = {}
    work_s, lost_s = end_s - start_s, _lost(activity.course)
    seconds = {name: total_s(weighted) for name, weighted in activity.functions.items()}
    for name, whole_s in sorted(seconds.items(), key=lambda pair: pair[1]):
        if not _SHORTEST_S <= whole_s <= _MOST_SHARE * work_s:
            continue
        spans = _spans(activity.functions[name], lost_s)
        spans = [span for span in spans if start_s <= span[0] + span[1] and span[0] < end_s]
        if sum(length_s for _, length_s in spans) < _MOSTLY * whole_s:
            continue
        (first_s, length_s), margin_s = spans[0], _MOST_SHARE_ALONE * work_s
        # What happens once at either end is setting up, or tidying up.
        is_midway = start_s + margin_s < first_s < end_s - margin_s - length_s
        is_alone = is_midway and _SHORTEST_ALONE_S <= length_s <= margin_s
        one = Episodes(name, spans)
        if (len(spans) > 1 or is_alone) and not _is_only_interrupted(one, found.values()):
            found[name] = one
    outermost = (
        one
        for name, one in found.items()
        if not (callers := activity.callers[name] - {name}) or not callers <= found.keys()
    )
    return sorted(outermost, key=lambda one: -one.length_s * len(one.spans))
