"""Says which part of the time under SGX each period of a run takes.

A period's length on the timeline does not answer that. The timeline shows one run, while the time
under SGX is the mean of all timed runs. In Intel's simulation mode it is a forecast, and much longer
than the timeline. So a period takes the seconds of its causes of overhead, plus a share of the
*rest*, which is the time that no cause accounts for. That way the periods add up to the time under
SGX, and each has room for its causes.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from .periods import DividedRun
from .runtimes.aligned_timeline import AlignedTimeline

if TYPE_CHECKING:
    from .runtimes.aligned_timeline import Amounts

# Within the phases, the rest is placed to this many cells of the run.
_CELLS = 100


def of_phases(phases: DividedRun, timeline: AlignedTimeline) -> list[float]:
    """Return the seconds of each period of a run that is divided into its phases."""
    seconds: list[float] = (phases.explained_s + _rest_of_phases(phases, timeline)).tolist()
    return seconds


def of_periods(run: DividedRun, *, phases: DividedRun, timeline: AlignedTimeline) -> list[float]:
    """Return the seconds of each period of `run`. They agree with those of the same run's phases."""
    phase_edges = np.array(phases.edges_s)
    edges = np.union1d(phase_edges, np.linspace(phase_edges[0], phase_edges[-1], _CELLS + 1))
    cells = DividedRun(run.priced, whole=run.whole, timeline=timeline, edges_s=edges.tolist())
    phase_of_cell = np.searchsorted(phase_edges, edges[:-1], side="right") - 1

    phase_rests = _rest_of_phases(phases, timeline)
    paces = (phases.explained_s + phase_rests) / np.diff(phase_edges)
    cell_rests = np.zeros(len(edges) - 1)
    for phase, rest_s in enumerate(phase_rests):
        within = phase_of_cell == phase
        cell_rests[within] = _share_out(
            rest_s,
            lengths=np.diff(edges)[within] * paces[phase],
            explained=cells.explained_s[within],
            is_forecast=run.priced.model.is_forecast,
        )

    rest_so_far = np.interp(run.edges_s, edges, np.concatenate(([0], cell_rests.cumsum())))
    seconds: list[float] = (run.explained_s + np.diff(rest_so_far)).tolist()
    return seconds


def _rest_of_phases(phases: DividedRun, timeline: AlignedTimeline) -> Amounts:
    explained_s = float(phases.explained_s.sum())
    if phases.whole.wall:
        wall_s = phases.whole.wall.value
    else:
        wall_s = max(phases.edges_s[-1] - phases.edges_s[0], explained_s)
    is_forecast = phases.priced.model.is_forecast
    lengths = np.diff(phases.edges_s)
    if not is_forecast:
        lengths = _stretched(phases.edges_s, wall_s, timeline)
    return _share_out(
        wall_s - explained_s, lengths=lengths, explained=phases.explained_s, is_forecast=is_forecast
    )


def _stretched(edges_s: Sequence[float], wall_s: float, timeline: AlignedTimeline) -> Amounts:
    """Return the lengths that the phases would have on a timeline of `wall_s` seconds."""
    lengths: Amounts = np.diff(edges_s)
    missing_s = wall_s - lengths.sum()
    if not lengths.any() or (timeline.run.stopped and missing_s > 0):
        # The sampled run got less far before it was stopped, so the time is missing at its end.
        # Phases without any length, as of a load that never ended, give no proportions either.
        lengths[-1] += missing_s
        return lengths
    # Building the enclave takes about as long in every run, so the difference lies in the others.
    after_building = np.where(
        np.array(edges_s[1:]) > timeline.to_reported(timeline.built_s), lengths, 0
    )
    if after_building.sum() + missing_s <= 0 or not after_building.any():
        after_building = lengths
    stretched: Amounts = lengths + missing_s * after_building / after_building.sum()
    return stretched


def _share_out(
    rest_s: float, *, lengths: Amounts, explained: Amounts, is_forecast: bool
) -> Amounts:
    """Divide the rest among periods, by the time that the causes leave free in each."""
    if rest_s < 0:
        # The causes exceed the time, so each period falls short in proportion to its causes.
        weights = explained
    elif is_forecast:
        # A forecast's causes come on top of the time that was measured.
        weights = lengths
    else:
        weights = np.maximum(lengths - explained, 0)
    if weights.sum() <= 0:
        weights = np.ones(len(lengths))
    shares: Amounts = weights / weights.sum()
    return rest_s * shares
