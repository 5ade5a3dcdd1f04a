"""Divides a run into phases, which are periods in which the program behaves alike, and names them.

A run begins with its start-up: the enclave is built, and then code is loaded. The work that follows
is split where the functions' shares of the time change. Without stacks, the shares of computing,
trapping and making OCALLs (calls from the enclave to the host) are used instead. A stall, which is a
function that takes a thread over now and then, is part of the phase that it interrupts.

All times are on the clock of the run whose stacks were sampled.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from ...core.stacks import short_name
from ...core.timeline import OCALL_PREFIX
from ..result import Stage
from ..runtimes.aligned_timeline import AlignedTimeline
from . import change_points, work_kinds
from .activity import FunctionActivity, total_s
from .stalls import StallingFunction

if TYPE_CHECKING:
    from ..runtimes.aligned_timeline import Amounts

_BUILDING = "building the enclave"
_LOADING = "loading"
_SHUTTING_DOWN = "shutting down"
_WAITING = "waiting"
# This names a phase in which no function has most of the time.
_MIXED_WORK = "work"

_CELLS = 400
_CELLS_FOR_LOADING = 4000
_MOST_FUNCTIONS = 60
# A phase of the work lasts at least this long, and at least this share of the work.
_SHORTEST_WORK_S = 0.1
_SMALLEST_SHARE = 0.04
# It also has this many samples, since the shares among fewer vary too much by chance.
# Idleness is known without samples, so a phase of waiting needs none.
_FEWEST_SAMPLES = 20
# A phase of the start-up that is shorter than this is joined to the next.
_SHORTEST_S = 1e-3
# Two phases differ at least this much in the share of some function, or else of some state.
_FUNCTION_DIFFERENCE = 0.55
_STATE_DIFFERENCE = 0.3
# A phase can be named after any function that has this part of the largest function's share.
_NEARLY_LARGEST = 0.75
# A name that comes back this often is part of a cycle.
_REPEATS_IN_A_CYCLE = 3
# A cell of which stalls take this share says nothing about its phase.
_STALLED_SHARE = 0.3
# The search for a stall among a function's callers ends at this depth, in case they recurse.
_MOST_CALLER_DEPTH = 8
# A phase is named for its waiting if it has less work than this for each second of that.
_BUSY_PER_IDLE = 0.1


@dataclass(frozen=True, kw_only=True)
class NamedPeriod:
    name: str
    start_s: float
    end_s: float
    stage: Stage = "work"


def period_of_work(activity: FunctionActivity) -> tuple[float, float]:
    """Return the start and the end of what follows the start-up, or of a server's load."""
    timeline = activity.timeline
    start_s, end_s = timeline.work
    if timeline.stored.load:
        return start_s, end_s
    # Loading ends where its time so far is furthest ahead of that of everything else.
    edges = timeline.edges(start_s, end_s, most_cells=_CELLS_FOR_LOADING)
    loading = activity.seconds_between(activity.startup_tracks, edges)
    lead = (2 * loading - activity.seconds_between(activity.all_tracks, edges)).cumsum()
    if lead.max() > 0:
        start_s = float(edges[lead.argmax() + 1])
    return start_s, end_s


def divide(
    activity: FunctionActivity,
    *,
    work: tuple[float, float],
    stalls: list[StallingFunction],
    load_only: bool,
) -> list[NamedPeriod]:
    """Return the phases. They follow each other without a gap, and cover the run or its load."""
    timeline = activity.timeline
    start_s, end_s = timeline.covered(load_only=load_only)
    work_start_s, work_end_s = work
    built_s = min(max(timeline.built_s, start_s), work_start_s)
    periods = [
        NamedPeriod(name=_BUILDING, start_s=start_s, end_s=built_s, stage="startup"),
        NamedPeriod(name=_LOADING, start_s=built_s, end_s=work_start_s, stage="startup"),
        *_with_shutdown(activity, list(_merge_cycles(_split_work(activity, work, stalls)))),
        # A server goes on after its load.
        NamedPeriod(name=_SHUTTING_DOWN, start_s=work_end_s, end_s=end_s, stage="shutdown"),
    ]
    kept = [period for period in periods if period.end_s - period.start_s >= _SHORTEST_S]
    if not kept:
        kept = [max(periods, key=lambda period: period.end_s - period.start_s)]
    edges_s = [start_s, *(period.end_s for period in kept[:-1]), end_s]
    return [
        replace(period, start_s=edges_s[index], end_s=edges_s[index + 1])
        for index, period in enumerate(kept)
    ]


def _split_work(
    activity: FunctionActivity, work: tuple[float, float], stalls: list[StallingFunction]
) -> list[NamedPeriod]:
    timeline = activity.timeline
    start_s, end_s = work
    edges = timeline.edges(start_s, end_s, most_cells=_CELLS)

    columns = _seconds_by_function(activity, edges, {stall.function for stall in stalls})
    has_functions = bool(columns)
    if has_functions:
        amounts = np.column_stack(list(columns.values()))
        totals = activity.seconds_between(activity.all_tracks, edges)
        # A tail call can hide that a stall is part of its phase, so stalled cells are left out.
        stall_tracks = [track for stall in stalls for track in activity.functions[stall.function]]
        is_stalled = activity.seconds_between(stall_tracks, edges) > _STALLED_SHARE * totals
        amounts[is_stalled] = 0
        totals[is_stalled] = 0
    else:
        columns = work_kinds.by_cell(timeline, edges, costs=activity.costs)
        amounts = np.column_stack(list(columns.values()))
        totals = amounts.sum(axis=1)
    idle = timeline.idle_seconds(edges)
    amounts = np.column_stack([amounts, idle])
    totals = totals + idle

    shortest_idle_s = max(_SHORTEST_WORK_S, _SMALLEST_SHARE * (end_s - start_s))
    shortest_busy_s = max(shortest_idle_s, _FEWEST_SAMPLES * activity.sample_s)
    shortest_s = np.where(idle > 0, shortest_idle_s, shortest_busy_s)
    cuts = change_points.find(
        amounts,
        totals=totals,
        fewest_cells=np.floor(shortest_s / (edges[1] - edges[0])) + 1,
        least_difference=_FUNCTION_DIFFERENCE if has_functions else _STATE_DIFFERENCE,
    )
    periods: list[NamedPeriod] = []
    for first, last in itertools.pairwise(cuts):
        *seconds, idle_s = amounts[first:last].sum(axis=0).tolist()
        busy_s = float(totals[first:last].sum()) - idle_s
        shares = {name: part / (busy_s or 1) for name, part in zip(columns, seconds, strict=True)}
        if busy_s < _BUSY_PER_IDLE * idle_s:
            name = _WAITING
        elif has_functions:
            name = _main_function(activity, shares)
        else:
            name = _main_state(shares)
        period = NamedPeriod(name=name, start_s=float(edges[first]), end_s=float(edges[last]))
        # More or less idleness between the same work makes no new phase.
        if idle.any() and periods and periods[-1].name == name:
            period = replace(period, start_s=periods.pop().start_s)
        periods.append(period)
    return periods


def _seconds_by_function(
    activity: FunctionActivity, edges: Amounts, stalling: Collection[str]
) -> dict[str, Amounts]:
    """Return each large function's seconds in each cell, without stalls and what only they call."""

    def belongs_to_stall(name: str, depth: int = 0) -> bool:
        if name in stalling:
            return True
        callers = activity.callers[name] - {name}
        if not callers or depth >= _MOST_CALLER_DEPTH:
            return False
        return all(belongs_to_stall(caller, depth + 1) for caller in callers)

    names = sorted(activity.functions, key=lambda name: -total_s(activity.functions[name]))
    return {
        name: activity.seconds_between(activity.functions[name], edges)
        for name in names[:_MOST_FUNCTIONS]
        if not belongs_to_stall(name)
    }


def _main_function(activity: FunctionActivity, shares: dict[str, float]) -> str:
    """Return the name of the innermost function that has most of a phase's time."""
    least_share = max(_FUNCTION_DIFFERENCE, _NEARLY_LARGEST * max(shares.values()))
    candidates = {name for name, share in shares.items() if share >= least_share}
    if not candidates:
        return _MIXED_WORK
    # An inlined helper makes a poor name, so it is used only in place of `main`.
    called = {
        name for name in candidates if activity.callers[name] and not activity.frames[name].inlined
    }
    if called:
        candidates = called
    callers = {caller for name in candidates for caller in activity.callers[name] - {name}}
    innermost = candidates - callers
    return short_name(max(innermost or candidates, key=lambda name: shares[name]))


def _main_state(shares: dict[str, float]) -> str:
    """Return the state in which a phase spent most of its time.

    The way back into the enclave counts as computing, so a third outside means most of the time.
    """
    others = [state for state in shares if state != work_kinds.COMPUTING]
    outside = max(others, key=lambda state: shares[state])
    if shares[outside] >= _STATE_DIFFERENCE:
        return outside
    if any(shares.values()):
        return work_kinds.COMPUTING
    return _WAITING


def _merge_cycles(periods: list[NamedPeriod]) -> Iterator[NamedPeriod]:
    """Make one phase of periods that take turns. It gets the name that has the most time."""
    names = [period.name for period in periods]
    first = 0
    while first < len(periods):
        repeats = [index for index in range(first, len(periods)) if names[index] == names[first]]
        last = repeats[-1] if len(repeats) >= _REPEATS_IN_A_CYCLE else first
        while last + 1 < len(periods) and names[last + 1] in names[first + 1 : last]:
            last += 1
        seconds: dict[str, float] = defaultdict(float)
        for period in periods[first : last + 1]:
            seconds[period.name] += period.end_s - period.start_s
        yield NamedPeriod(
            name=max(seconds, key=lambda name: seconds[name]),
            start_s=periods[first].start_s,
            end_s=periods[last].end_s,
        )
        first = last + 1


def _with_shutdown(activity: FunctionActivity, periods: list[NamedPeriod]) -> list[NamedPeriod]:
    """Call the last period the shutdown, if the program spent most of it on ending."""
    timeline = activity.timeline
    last = periods[-1]
    if last.name != _MIXED_WORK or timeline.stored.load:
        return periods
    edges = timeline.edges(last.start_s, last.end_s)
    ending = activity.seconds_between(activity.shutdown_tracks, edges)
    everything = activity.seconds_between(activity.all_tracks, edges)
    if 2 * ending.sum() <= everything.sum() and not _threads_ended_early(timeline, edges):
        return periods
    shutdown = replace(last, name=_SHUTTING_DOWN, stage="shutdown")
    if len(periods) == 1 or not ending.any():
        return [*periods[:-1], shutdown]
    # The last OCALLs of the work get no stack, so the work goes on until the shutdown is first seen.
    start_s = float(edges[np.flatnonzero(ending)[0]])
    return [*periods[:-2], replace(periods[-2], end_s=start_s), replace(shutdown, start_s=start_s)]


def _threads_ended_early(timeline: AlignedTimeline, edges: Amounts) -> bool:
    """Tell whether the last thread exited in the first half of a period, and left the host to tidy up."""
    exits = np.flatnonzero(timeline.amounts(edges, f"{OCALL_PREFIX}exit"))
    return not timeline.run.stopped and len(exits) > 0 and exits[-1] < len(edges) / 2
