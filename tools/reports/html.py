"""Renders the result of `sgxprof explain` as one HTML page that needs no network.

The page opens with the slowdown, the largest cause and the first action. If the recording has a
timeline, the reader can choose a phase on it or drag over it, and the sections below then show that
part of the run. For dragging, the page holds the run cut into short slices of time, which
templates/selection.js adds up.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from ...analyzers.result import Explanation, Slice
from ...analyzers.tables import MIN_HOTSPOT_STACKS
from ...analyzers.timeline.picture import Picture
from ...analyzers.views import ALL_TITLES, Graph
from ...core.secrets import command_text
from ...core.stacks import short_name
from ...core.units import counted, format_latency, format_time, printable
from ...manifests.manifest import Manifest
from . import (
    advice_wording,
    budget_wording,
    counter_wording,
    detail_wording,
    failure_report,
    headline_wording,
    html_waterfall,
    proof_wording,
    request_wording,
    setting_edits,
    slow_request_wording,
    svg,
    time_wording,
)
from .guide import guide
from .html_memory import MemorySection
from .html_prose import TermExplainer, prose
from .html_requests import RequestChart
from .html_timeline import TimelineChart
from .templating import load_template, script_json

_MAX_BOXES = 5_000  # This limit on each flame graph keeps the page under 2 MB.
_MAX_ROWS = 12
_MAX_SLOW_REQUESTS = 5
_MAX_NAME_CHARACTERS = 200
# The text report lists these among its details. The page shows them in places of their own.
_SHOWN_ELSEWHERE = (
    "Requests",
    "Slowest 1%",
    "Phases",
    "OCALLs",
    "Hotspots",
    "Note",
    "Check failed",
    "Guide",
    "Not judged",
)
# A suggested next step may end in a command, after a few words that introduce it.
_FINAL_COMMAND = re.compile(r"(.*?[:,] |)(sgxprof [a-z]+ .*)", re.DOTALL)


def render(
    result: Explanation,
    graphs: dict[str, Graph | str],
    *,
    manifest: Manifest | None = None,
    picture: Picture | None = None,
    slices: Sequence[Slice] = (),
) -> bytes:
    """Returns the page.

    `graphs` has each view's flame graph, or the reason why there is none. `manifest` is the one that
    the program ran with. `picture` is the timeline, and every phase starts and ends where one of
    the `slices` does.
    """
    if result.failed:
        return failure_report.html(result, manifest)
    details = detail_wording.details(result, max_items=_MAX_ROWS)
    template = load_template("report.html", prose=prose, explained=TermExplainer())
    page = template.render(
        result=result,
        command=command_text(result.command),
        manifest=manifest,
        request_chart=RequestChart(result.requests) if result.requests.histogram else None,
        picture=picture,
        timeline=TimelineChart(picture) if picture else None,
        phases=result.phases if slices else [],
        selection_data=script_json(_selection_data(result, slices)) if slices else None,
        memory=MemorySection.of(result.memory),
        graphs=graphs,
        drawings=_drawings(graphs),
        view_titles=ALL_TITLES,
        guide={name: guide().causes[name] for name in budget_wording.causes_in_guide(result)},
        details={title: lines for title, lines in details.items() if title not in _SHOWN_ELSEWHERE},
        max_rows=_MAX_ROWS,
        counter_wording=counter_wording,
        max_name_characters=_MAX_NAME_CHARACTERS,
        max_slow_requests=_MAX_SLOW_REQUESTS,
        counted=counted,
        format_latency=format_latency,
        format_time=format_time,
        split_off_command=_split_off_command,
        waterfalls=html_waterfall,
        advice_wording=advice_wording,
        budget_wording=budget_wording,
        detail_wording=detail_wording,
        headline_wording=headline_wording,
        proof_wording=proof_wording,
        request_wording=request_wording,
        setting_edits=setting_edits,
        slow_request_wording=slow_request_wording,
        time_wording=time_wording,
    )
    return page.encode(errors="backslashreplace")


def _drawings(graphs: dict[str, Graph | str]) -> dict[str, object]:
    """Draws the flame graphs from the top down, so that what shows first is where stacks begin."""
    return {
        view: svg.drawing(replace(graph, inverted=True), max_boxes=_MAX_BOXES, with_header=False)
        for view, graph in graphs.items()
        if isinstance(graph, Graph)
    }


def _split_off_command(next_step: str) -> tuple[str, str]:
    """Returns the words of a suggested step, and its command for the Copy button if it has one."""
    match = _FINAL_COMMAND.fullmatch(next_step)
    if not match:
        return next_step, ""
    return match[1], match[2]


def _possible_hotspots(slices: Sequence[Slice]) -> list[tuple[str, str]]:
    """Returns the functions, each with its module, that are among the hottest in any slice."""
    hottest = (Counter(time_slice.hotspot_samples).most_common(_MAX_ROWS) for time_slice in slices)
    return list(dict.fromkeys(place for ranking in hottest for place, _ in ranking))


def _selection_data(result: Explanation, slices: Sequence[Slice]) -> dict[str, object]:
    """Returns the slices and the phases in the form that templates/selection.js reads."""
    edges_s = [time_slice.start_s for time_slice in slices] + [slices[-1].end_s]

    def nearest_edge(time_s: float) -> int:
        return min(range(len(edges_s)), key=lambda index: abs(edges_s[index] - time_s))

    hotspots = _possible_hotspots(slices)
    return {
        "edges": edges_s,
        "slices": [
            {
                "seconds": time_slice.wall_s,
                "causes": time_slice.causes,
                "ocalls": list(time_slice.ocalls_by_kind.items()),
                "samples": sum(time_slice.hotspot_samples.values()),
                "stacks": round(time_slice.effective_stacks, 3),
                "hotspots": [
                    (position, time_slice.hotspot_samples[place])
                    for position, place in enumerate(hotspots)
                    if place in time_slice.hotspot_samples
                ],
            }
            for time_slice in slices
        ],
        "phases": [
            {
                "title": phase.title,
                "first": nearest_edge(phase.start_s),
                "end": nearest_edge(phase.end_s),
            }
            for phase in result.phases
        ],
        "hotspots": [
            (printable(short_name(function))[:_MAX_NAME_CHARACTERS], printable(module))
            for function, module in hotspots
        ],
        "maxHotspots": len(result.hotspots),
        "minHotspotStacks": MIN_HOTSPOT_STACKS,
        "maxRows": _MAX_ROWS,
        "minCauseShare": html_waterfall.MIN_CAUSE_SHARE,
    }
