"""Gathers what the HTML report shows beside the explanation: its flame graphs and its timeline.

So that the reader can drag over the timeline, the run is cut into short slices of time. The page
gets the figures and the stacks of each slice, and adds up those that the reader chooses.
"""

from __future__ import annotations

import contextlib
import itertools
from dataclasses import dataclass

from ...analyzers import explanation, views, weights
from ...analyzers.result import Explanation, Phase, Slice
from ...analyzers.runtimes.aligned_timeline import AlignedTimeline
from ...analyzers.timeline import picture
from ...analyzers.timeline.picture import Picture
from ...analyzers.views import Folder, Graph, Style
from ...core.costs import Costs
from ...core.errors import SgxprofError
from ...core.recording import Recording
from ...core.timeline import TimeRange
from . import draw_memory
from .draw import unit_of

_TIMELINE_CELLS = 600
_MAX_THREADS = 24
# With this many slices, one is about as wide on a phone as a finger can aim.
_MAX_SLICES = 60
_MIN_SLICES = 10
# The page may need a weight for each stack in each slice, at about ten bytes each. A recording with
# many stacks gets fewer slices, so that it needs no more weights than this.
_MAX_WEIGHTS = 200_000


@dataclass(frozen=True, kw_only=True)
class ReportParts:
    """The flame graphs by view, each replaced by the reason if there is none, and the timeline."""

    graphs: dict[str, Graph | str]
    picture: Picture | None
    slices: list[Slice]


def gather(
    recording: Recording, result: Explanation, *, costs: Costs, time_range: TimeRange | None
) -> ReportParts:
    """Returns the parts for the explanation `result`, which was made with these costs and range."""
    if result.failed:
        return ReportParts(graphs={}, picture=None, slices=[])
    stacks_by_view: dict[str, weights.WeightedStacks] = {}
    graphs: dict[str, Graph | str] = {}
    for view in views.TITLES:
        try:
            stacks_by_view[view] = weights.for_view(recording, view, time_range=time_range)
        except SgxprofError as error:
            graphs[view] = str(error)

    timeline = None if time_range else AlignedTimeline.of(recording)
    edges_s: list[float] = []
    drawn_timeline = None
    if timeline:
        stack_count = sum(len(stacks.profile.stacks) for stacks in stacks_by_view.values())
        edges_s = _slice_edges(result.phases, stack_count)
        thread_names = [thread.name for thread in result.threads]
        drawn_timeline = picture.draw(
            timeline, names=thread_names, cells=_TIMELINE_CELLS, most_threads=_MAX_THREADS
        )

    for view, stacks in stacks_by_view.items():
        graphs[view] = _graph(view, stacks, result, edges_s)
    if result.memory.owners and result.memory.peak_bytes:
        title = views.ALL_TITLES["memory"]
        graphs["memory"] = draw_memory.graph_of(recording, title=title, style=Style())
    return ReportParts(
        graphs={view: graphs[view] for view in views.ALL_TITLES if view in graphs},
        picture=drawn_timeline,
        slices=explanation.slices(recording, edges_s, costs) if edges_s else [],
    )


def _slice_edges(phases: list[Phase], stack_count: int) -> list[float]:
    """Cuts each phase into equal slices, and returns the times at which slices start and end."""
    if not phases:
        return []
    slice_count = max(min(_MAX_WEIGHTS // max(stack_count, 1), _MAX_SLICES), _MIN_SLICES)
    slice_s = (phases[-1].end_s - phases[0].start_s) / slice_count
    edges_s = []
    for start_s, end_s in itertools.pairwise(_phase_edges(phases)):
        parts = max(round((end_s - start_s) / slice_s), 1)
        edges_s += [start_s + (end_s - start_s) * part / parts for part in range(parts)]
    return [*edges_s, phases[-1].end_s]


def _phase_edges(phases: list[Phase]) -> list[float]:
    return [phase.start_s for phase in phases] + [phases[-1].end_s]


def _graph(
    view: str, stacks: weights.WeightedStacks, result: Explanation, edges_s: list[float]
) -> Graph | str:
    """Returns a view's graph with its weights in each slice, or the reason why it is empty."""
    folder = Folder(view, Style())
    graph = Graph(title=views.TITLES[view], unit=unit_of(view), notes=stacks.notes_within_report)
    graph.paths = folder.fold(stacks.profile, stacks.weights)
    if not graph.paths:
        return stacks.why_empty(trap_count=result.counts.traps)
    if note := weights.note_on_count(stacks, result):
        graph.notes.insert(0, note)
        graph.whole_run_notes.append(note)
    graph.whole_run_notes += views.why_callers_are_missing(stacks.profile)
    if edges_s:
        # Stacks from a run without a timeline cannot be divided, and stay those of the whole run.
        with contextlib.suppress(SgxprofError):
            by_slice = stacks.divided(edges_s)
            by_phase = stacks.divided(_phase_edges(result.phases))
            graph.paths_by_slice = [folder.fold(part.profile, part.weights) for part in by_slice]
            graph.why_empty_by_phase = [
                part.why_empty(trap_count=phase.counts.traps)
                for phase, part in zip(result.phases, by_phase, strict=True)
            ]
    graph.frames = folder.frames
    graph.source_files = folder.source_files
    return graph
