"""Divides a run where its behaviour changes."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, NamedTuple

from ...core.stacks import short_name
from ...core.timeline import RUNNING
from ..runtimes.course import AlignedTimeline
from .activity import FunctionActivity, total_s
from .stalls import Episodes

if TYPE_CHECKING:
    from pandas import DataFrame

    from ..runtimes.course import Amounts

BUILDING, LOADING = "building the enclave", "loading"
_CELLS, _MOST_FUNCTIONS, _MOST_SPLITS = 400, 60, 7
# A phase lasts for this long, and for this share of the work.
_SHORTEST_S, _SMALLEST_SHARE = 0.1, 0.04
# Two phases differ by this much in the share of a function; without stacks, in that of a state.
_APART, _STATES_APART = 0.55, 0.3
_TURNS = 3  # a stretch that comes so often is part of a cycle
_STALLED = 0.3  # of a cell, which then says nothing about its phase


class Stretch(NamedTuple):
    name: str
    start_s: float
    end_s: float


def _end_of_loading(activity: FunctionActivity) -> float:
    """Up to there, loading is most ahead of all else."""
    start_s, end_s = activity.course.work
    edges = activity.course.edges(start_s, end_s, 0, 10 * _CELLS)
    lead = (
        2 * activity.over(activity.starting, edges) - activity.over(activity.every, edges)
    ).cumsum()
    return float(edges[lead.argmax() + 1]) if lead.max() > 0 else start_s


def work_of(activity: FunctionActivity) -> tuple[float, float]:
    course = activity.course
    return course.work if course.timeline.load else (_end_of_loading(activity), course.work[1])


def _best_split(
    shares: DataFrame, weights: Amounts, shortest: int, apart: float
) -> tuple[float, int]:
    """What it takes from the squared error, and where it is. Nothing, unless the sides are apart."""
    import numpy as np

    if len(shares) < 2 * shortest:
        return 0, 0
    sums, mass = (shares.to_numpy() * weights[:, None]).cumsum(axis=0), weights.cumsum()
    left, right = mass[:-1], mass[-1] - mass[:-1]
    gaps = (
        sums[:-1] / np.maximum(left, 1e-9)[:, None]
        - (sums[-1] - sums[:-1]) / np.maximum(right, 1e-9)[:, None]
    )
    gains = (gaps**2).sum(axis=1) * left * right / max(mass[-1], 1e-9)
    gains[np.minimum(left, right) < shortest] = 0
    at = int(gains.argmax())
    return (float(gains[at]), at + 1) if abs(gaps[at]).max() >= apart else (0, 0)


def _cuts(amounts: DataFrame, whole: Amounts, shortest: int, apart: float) -> list[int]:
    """A phase between two that are alike shows only as a small difference to both together, so
    splits are first made freely, and those between sides that are alike are then undone."""
    import numpy as np

    shares, weights = amounts.div(np.maximum(whole, 1e-9), axis=0), (whole > 0).astype(np.float64)
    cuts = [0, len(shares)]
    for _ in range(2 * _MOST_SPLITS):
        pairs = itertools.pairwise(cuts)
        found = [
            (*_best_split(shares[a:b], weights[a:b], shortest, apart / 4), a) for a, b in pairs
        ]
        gain, at, start = max(found)
        if not gain:
            break
        cuts = sorted([*cuts, start + at])
    while len(cuts) > 2:
        means = np.array(
            [amounts[a:b].sum() / (whole[a:b].sum() or 1) for a, b in itertools.pairwise(cuts)]
        )
        gaps = abs(np.diff(means, axis=0)).max(axis=1)
        if gaps.min() >= apart and len(gaps) <= _MOST_SPLITS:
            break
        del cuts[int(gaps.argmin()) + 1]
    return cuts


def _by_function(activity: FunctionActivity, edges: Amounts, stalled: Collection[str]) -> DataFrame:
    """A stall is a part of the phase that it interrupts."""
    import pandas

    def is_stall(name: str, depth: int = 0) -> bool:
        callers = activity.callers[name] - {name}
        return name in stalled or (
            bool(callers) and depth < 8 and all(is_stall(c, depth + 1) for c in callers)
        )

    names = sorted(activity.functions, key=lambda name: -total_s(activity.functions[name]))
    kept = (name for name in names[:_MOST_FUNCTIONS] if not is_stall(name))
    return pandas.DataFrame({name: activity.over(activity.functions[name], edges) for name in kept})


def _by_state(course: AlignedTimeline, edges: Amounts) -> DataFrame:
    import pandas

    places = {
        "computing": ("inside",),
        "trapping": ("trapping",),
        "making OCALLs": ("crossing", "host"),
    }
    ticks = {name: [f"ticks {place}" for place in own] for name, own in places.items()}
    return pandas.DataFrame({name: course.amounts(edges, *own) for name, own in ticks.items()})


def _function(activity: FunctionActivity, shares: dict[str, float]) -> str:
    """The innermost one that has most of the time. An inlined helper is named only in place of `main`."""
    least = max(_APART, 0.75 * max(shares.values()))
    most = {name for name, share in shares.items() if share >= least}
    called = {name for name in most if activity.callers[name] and not activity.frames[name].inlined}
    most = called or most
    callers = set().union(*(activity.callers[name] - {name} for name in most))
    return short_name(max(most - callers or most, key=shares.__getitem__)) if most else "work"


def _state(shares: dict[str, float]) -> str:
    """The way back in counts as inside, so a third outside is most of the time."""
    outside = {name: share for name, share in shares.items() if name != "computing"}
    name = max(outside, key=outside.__getitem__)
    return (
        name
        if outside[name] >= _STATES_APART
        else "computing"
        if any(shares.values())
        else "waiting"
    )


def _without_cycles(found: list[Stretch]) -> Iterator[Stretch]:
    """Stretches that take turns are one phase, named after that with the most time."""
    names, first = [one.name for one in found], 0
    while first < len(found):
        places = [at for at in range(first, len(found)) if names[at] == names[first]]
        last = places[-1] if len(places) >= _TURNS else first
        while last + 1 < len(found) and names[last + 1] in names[first + 1 : last]:
            last += 1
        seconds: dict[str, float] = defaultdict(float)
        for one in found[first : last + 1]:
            seconds[one.name] += one.end_s - one.start_s
        yield Stretch(
            max(seconds, key=seconds.__getitem__), found[first].start_s, found[last].end_s
        )
        first = last + 1


def divide(
    activity: FunctionActivity, work: tuple[float, float], stalls: list[Episodes]
) -> Iterator[Stretch]:
    course, (start_s, end_s) = activity.course, work
    if not course.timeline.load:
        yield Stretch(BUILDING, 0, course.built_s)
        yield Stretch(LOADING, course.built_s, start_s)
    edges = course.edges(start_s, end_s, 0, _CELLS)
    amounts = _by_function(activity, edges, {one.function for one in stalls})
    whole, has_names = activity.over(activity.every, edges), not amounts.empty
    stalled = activity.over([one for s in stalls for one in activity.functions[s.function]], edges)
    if has_names:  # a tail call hides that a stall is part of its phase
        amounts[stalled > _STALLED * whole] = 0
        whole[stalled > _STALLED * whole] = 0
    else:
        amounts = _by_state(course, edges)
        whole = amounts.sum(axis=1).to_numpy() * (course.amounts(edges, *RUNNING) > 0)
    shortest = (
        int(max(_SHORTEST_S, _SMALLEST_SHARE * (end_s - start_s)) / (edges[1] - edges[0])) + 1
    )
    cuts = _cuts(amounts, whole, shortest, _APART if has_names else _STATES_APART)
    found = []
    for first, last in itertools.pairwise(cuts):
        sums = amounts[first:last].sum() / (whole[first:last].sum() or 1)
        shares = {str(name): float(share) for name, share in sums.items()}
        name = _function(activity, shares) if has_names else _state(shares)
        found.append(Stretch(name, float(edges[first]), float(edges[last])))
    yield from _without_cycles(found)
