"""Finds stalls: functions that take a thread over now and then, and are absent in between.

A periodic checkpoint is an example. Each time that such a function runs is an episode. A recording has
several runs, and all times here are those of the one whose stacks were sampled. A tick is one such
sample, and a track holds a function's ticks in each short step of time.
"""

from __future__ import annotations

import bisect
import itertools
import statistics
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ...core.timeline import FINEST_S, RUNNING, TICKS
from ..runtimes.aligned_timeline import AlignedTimeline
from .activity import FunctionActivity, TimedTrack, total_s

if TYPE_CHECKING:
    from ..runtimes.aligned_timeline import Amounts

_SHORTEST_EPISODE_S = 0.02
# Where stacks are read seldom, a few samples in a row could fall on one function by chance.
_FEWEST_STACKS_OF_EPISODE = 4
# An episode that does not recur must last this long to be a stall.
_SHORTEST_SINGLE_EPISODE_S = 0.1
# A tick or two may be missed within an episode, so a gap up to this length does not end it.
_LONGEST_GAP_S = 2.5 * FINEST_S
# The function must hold a thread for this share of an episode. The same share of a gap, or of all
# gaps, counts as most of it.
_HELD_SHARE = 0.5
# The function must spend this share of its time in episodes.
_SHARE_IN_EPISODES = 0.75
# A function that takes a larger share of the work is the work itself, or a phase of it.
_LARGEST_SHARE = 0.35
_LARGEST_SHARE_OF_SINGLE_EPISODE = 0.04


class Episode(NamedTuple):
    start_s: float
    length_s: float

    @property
    def end_s(self) -> float:
        return self.start_s + self.length_s


@dataclass(frozen=True, kw_only=True)
class StallingFunction:
    function: str
    episodes: list[Episode]

    @property
    def length_s(self) -> float:
        """The median length of an episode."""
        return statistics.median(episode.length_s for episode in self.episodes)

    @property
    def period_s(self) -> float | None:
        """The median time from the start of an episode to that of the next, if there are several."""
        pairs = itertools.pairwise(self.episodes)
        gaps = [later.start_s - earlier.start_s for earlier, later in pairs]
        return statistics.median(gaps) if gaps else None

    def between(self, start_s: float, end_s: float) -> StallingFunction:
        """Return the same function with only the episodes that reach into this period."""
        episodes = [e for e in self.episodes if start_s <= e.end_s and e.start_s < end_s]
        return StallingFunction(function=self.function, episodes=episodes)


class _TimeWithoutCore:
    """Measures the time in which the program had work to do, and the machine ran none of it."""

    def __init__(self, timeline: AlignedTimeline) -> None:
        self._edges = timeline.edges(0, timeline.stored.seconds)
        wanted = timeline.amounts(self._edges, *RUNNING, "runnable")
        wanted = np.minimum(wanted, np.diff(self._edges))
        signs_of_running = TICKS if timeline.has_ticks else RUNNING
        lost = np.where(timeline.amounts(self._edges, *signs_of_running) == 0, wanted, 0)
        self._lost_so_far = _running_total(lost)
        running = timeline.amounts(self._edges, *RUNNING)
        self._denied_so_far = _running_total(np.maximum(wanted - running, 0))

    def between(self, start_s: float, end_s: float) -> float:
        return self._gain(self._lost_so_far, start_s=start_s, end_s=end_s)

    def denied_between(self, start_s: float, end_s: float) -> float:
        """Also count the cells in which the program had a core for only a part of the time."""
        return self._gain(self._denied_so_far, start_s=start_s, end_s=end_s)

    def crowds_out(self, episodes: list[Episode]) -> bool:
        """Tell whether the program waited for a core during most of these episodes.

        A crowded machine runs steady work in slices, which would pass for the episodes of a stall.
        """
        denied_s = sum(self.denied_between(episode.start_s, episode.end_s) for episode in episodes)
        return denied_s > _HELD_SHARE * sum(episode.length_s for episode in episodes)

    def _gain(self, so_far: Amounts, *, start_s: float, end_s: float) -> float:
        at_start, at_end = np.interp([start_s, end_s], self._edges, so_far)
        return float(at_end - at_start)


def _running_total(amounts: Amounts) -> Amounts:
    """Return the sum of the cells' amounts up to each of their edges."""
    return np.concatenate([[0], amounts.cumsum()])


@dataclass(kw_only=True)
class _Burst:
    """Neighbouring steps of the timeline in which a function ran."""

    start_s: float
    end_s: float
    # The function's own seconds within the burst.
    seconds: float
    # The length of the longest step, by which the burst's bounds may be off.
    longest_step_s: float


def find(activity: FunctionActivity, work: tuple[float, float]) -> list[StallingFunction]:
    """Return the stalls within the period of work, with the one that takes most time first.

    A function that is called only by other stalls is left out, since it is part of them.
    """
    start_s, end_s = work
    timeline = activity.timeline
    without_core = _TimeWithoutCore(timeline)
    idle_s = float(timeline.idle_seconds(timeline.edges(start_s, end_s)).sum())
    work_s = end_s - start_s - idle_s - without_core.denied_between(start_s, end_s)
    seconds = {name: total_s(tracks) for name, tracks in activity.functions.items()}

    stalls: dict[str, StallingFunction] = {}
    # The shortest come first, so that they are known when the work that they interrupt is judged.
    for name in sorted(seconds, key=lambda name: seconds[name]):
        shortest_s = max(_SHORTEST_EPISODE_S, _FEWEST_STACKS_OF_EPISODE * activity.stack_s(name))
        if not shortest_s <= seconds[name] <= _LARGEST_SHARE * work_s:
            continue
        episodes = _episodes(activity.functions[name], without_core, shortest_s=shortest_s)
        candidate = StallingFunction(function=name, episodes=episodes).between(start_s, end_s)
        in_episodes_s = sum(episode.length_s for episode in candidate.episodes)
        if in_episodes_s < _SHARE_IN_EPISODES * seconds[name]:
            continue
        if len(candidate.episodes) == 1 and not _is_single_stall(candidate.episodes[0], work):
            continue
        if without_core.crowds_out(candidate.episodes):
            continue
        if not _is_interrupted_work(candidate, stalls.values()):
            stalls[name] = candidate

    outermost = []
    for name, stall in stalls.items():
        callers = activity.callers[name] - {name}
        if not callers or not callers <= stalls.keys():
            outermost.append(stall)
    return sorted(outermost, key=lambda stall: -stall.length_s * len(stall.episodes))


def _episodes(
    tracks: list[TimedTrack], without_core: _TimeWithoutCore, *, shortest_s: float
) -> list[Episode]:
    """Return the periods in which the function with these tracks held a thread."""
    episodes = []
    for burst in _bursts(tracks, without_core):
        if burst.seconds < shortest_s:
            continue
        length_s = burst.end_s - burst.start_s
        lost_s = without_core.between(burst.start_s, burst.end_s)
        if burst.seconds >= _HELD_SHARE * (length_s - burst.longest_step_s - lost_s):
            episodes.append(Episode(start_s=burst.start_s, length_s=min(burst.seconds, length_s)))
    return episodes


def _bursts(tracks: list[TimedTrack], without_core: _TimeWithoutCore) -> list[_Burst]:
    seconds_by_step: dict[tuple[float, float], float] = defaultdict(float)
    for track, unit_s in tracks:
        for step, amount in zip(track.steps, track.amounts, strict=True):
            seconds_by_step[step * track.step_s, (step + 1) * track.step_s] += amount * unit_s

    def continues(burst: _Burst, start_s: float) -> bool:
        gap_s = start_s - burst.end_s
        # Most gaps are 0, and need no look at the time without a core.
        if gap_s < _LONGEST_GAP_S:
            return True
        return gap_s - without_core.between(burst.end_s, start_s) < _LONGEST_GAP_S

    bursts: list[_Burst] = []
    for (start_s, end_s), seconds in sorted(seconds_by_step.items()):
        step_s = end_s - start_s
        if bursts and continues(bursts[-1], start_s):
            burst = bursts[-1]
            burst.end_s = max(burst.end_s, end_s)
            burst.seconds += seconds
            burst.longest_step_s = max(burst.longest_step_s, step_s)
        else:
            bursts.append(
                _Burst(start_s=start_s, end_s=end_s, seconds=seconds, longest_step_s=step_s)
            )
    return bursts


def _is_single_stall(episode: Episode, work: tuple[float, float]) -> bool:
    """Tell whether an episode that does not recur is a stall.

    What happens once at either end of the work is setting up, or tidying up.
    """
    start_s, end_s = work
    margin_s = _LARGEST_SHARE_OF_SINGLE_EPISODE * (end_s - start_s)
    is_midway = start_s + margin_s < episode.start_s and episode.end_s < end_s - margin_s
    return is_midway and _SHORTEST_SINGLE_EPISODE_S <= episode.length_s <= margin_s


def _is_interrupted_work(candidate: StallingFunction, stalls: Iterable[StallingFunction]) -> bool:
    """Tell whether other stalls fill most gaps between the episodes, and so merely interrupt it."""
    others = sorted(episode for stall in stalls for episode in stall.episodes)
    starts = [episode.start_s for episode in others]
    gaps = list(itertools.pairwise(candidate.episodes))
    filled = 0
    for before, after in gaps:
        first = bisect.bisect(starts, before.end_s - FINEST_S)
        last = bisect.bisect(starts, after.start_s - FINEST_S)
        gap_s = after.start_s - before.end_s
        if any(other.length_s >= _HELD_SHARE * gap_s for other in others[first:last]):
            filled += 1
    return filled > _HELD_SHARE * len(gaps)
