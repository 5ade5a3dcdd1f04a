"""The explanation as one page that needs no network."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from ...analyzers.result import Cause, Explanation, Phase
from ...analyzers.timeline.picture import Picture
from ...analyzers.views import TITLES, Graph
from ...core.secrets import command_text
from ...core.units import format_time
from . import (
    advice_wording,
    budget_wording,
    detail_wording,
    headline_wording,
    setting_edits,
    svg,
    time_wording,
)
from .guide import guide
from .html_prose import Explainer, prose

Graphs = dict[str, Graph | str]

_MOST_BOXES = 5_000  # in each graph, which keeps the page under 2 MB
_SHOWN_ROWS = 12
_OWN_SECTIONS = ("Phases", "OCALLs", "Hotspots", "Note", "Check failed", "Guide")


@dataclass
class _Step:
    """A bar of the waterfall. Its range is that of its end."""

    name: str
    kind: str
    start_s: float
    seconds: float
    low_s: float | None = None
    high_s: float | None = None
    reasons: tuple[str, ...] = ()
    blame: tuple[str, ...] = ()


def _causes(causes: list[Cause], at_s: float) -> Iterator[_Step]:
    for one in causes:
        texts = (tuple(one.evidence), tuple(budget_wording.main_culprits(one)))
        yield _Step(one.id, "cause", at_s, one.seconds, one.low_s, one.high_s, *texts)
        at_s += one.seconds


def _steps(result: Explanation) -> list[_Step]:
    native, sgx, steps = result.wall_s.native, result.wall_s.sgx, []

    def ends(side: str) -> tuple[float | None, float | None]:
        interval = result.intervals.get(side)
        return (interval.low_s, interval.high_s) if interval else (None, None)

    if native:
        name = "native" if result.baseline == "native" else "native, estimated"
        steps.append(_Step(name, "native", 0, native, *ends("native")))
    at_s = native or 0
    steps += _causes(result.causes, at_s)
    at_s += sum(cause.seconds for cause in result.causes)
    if result.unexplained_s is not None:
        why = tuple(budget_wording.unexplained_reasons(result))
        steps.append(_Step("unexplained", "rest", at_s, result.unexplained_s, reasons=why))
    if sgx and result.kind == "forecast":
        base_s = sgx - (result.overhead_s or 0)
        low_s, high_s = (base_s + (s or 0) for s in (result.overhead_low_s, result.overhead_high_s))
        steps.append(_Step("SGX, forecast", "total", 0, sgx, low_s, high_s))
    elif sgx:
        steps.append(_Step("SGX", "total", 0, sgx, *ends("sgx")))
    return steps


@dataclass(frozen=True)
class _Timeline:
    """A picture as paths of SVG."""

    picture: Picture

    @property
    def length_s(self) -> float:
        return self.picture.edges_s[-1]

    @property
    def cells(self) -> int:
        return len(self.picture.edges_s) - 1

    @property
    def hidden(self) -> int:
        return self.picture.hidden

    def x(self, time_s: float) -> float:
        return round(1000 * time_s / self.length_s, 1)

    @property
    def lanes(self) -> Iterator[tuple[str, dict[str, str]]]:
        for lane in self.picture.lanes:
            paths, at = defaultdict[str, str](str), 0
            for state, cells in itertools.groupby(lane.cells):
                width = len(list(cells))
                paths[state] += f"M{at} 0h{width}v1h-{width}z"
                at += width
            yield lane.name, {state: path for state, path in paths.items() if state}

    @property
    def rates(self) -> Iterator[tuple[str, str]]:
        for rate in (rate for rate in self.picture.rates if any(rate.values)):
            most = max(rate.values)
            steps = "".join(f"V{99 - round(99 * value / most)}h1" for value in rate.values)
            yield f"{rate.name}, up to {time_wording.peak(rate)}", f"M0 99{steps}V99z"


def _phase_steps(phase: Phase) -> list[_Step]:
    length_s = phase.wall_s
    own_s = max(length_s - sum(cause.seconds for cause in phase.causes), 0)
    steps = [_Step("all else", "native", 0, own_s), *_causes(phase.causes, own_s)]
    return [*steps, _Step("the phase", "total", 0, length_s)]


def _placer(steps: list[_Step]) -> Callable[[float, float], str]:
    axis_s = max((s.start_s + max(s.high_s or 0, s.seconds, 0) for s in steps), default=0) or 1

    def place(from_s: float, to_s: float) -> str:
        left, right = sorted(100 * max(seconds, 0) / axis_s for seconds in (from_s, to_s))
        return f"left:{left:.2f}%;width:{right - left:.2f}%"

    return place


def _drawn(graphs: Graphs, most_boxes: int) -> dict[str, object]:
    """Downwards, so that the part that shows first is where stacks begin."""
    return {
        TITLES[view]: svg.drawing(replace(graph, inverted=True), most_boxes, headed=False)
        if isinstance(graph, Graph)
        else graph
        for view, graph in graphs.items()
    }


def render(
    result: Explanation, graphs: Graphs, in_time: tuple[Picture, list[Graphs]] | None = None
) -> bytes:
    """`graphs` has each view, or the reason why there is none. `in_time` has those of each phase."""
    picture, by_phase = in_time or (None, [])
    budgets = [_steps(result), *map(_phase_steps, result.phases if picture else ())]
    drawn = [_drawn(one, _MOST_BOXES // 2 // len(by_phase)) for one in by_phase]
    details = detail_wording.details(result, max_items=_SHOWN_ROWS)
    page = svg.template("report.html", prose=prose, explained=Explainer()).render(
        result=result,
        command=command_text(result.command),
        budgets=[(steps, _placer(steps)) for steps in budgets],
        timeline=picture and _Timeline(picture),
        time_wording=time_wording,
        time=format_time,
        advice_wording=advice_wording,
        budget_wording=budget_wording,
        detail_wording=detail_wording,
        headline_wording=headline_wording,
        setting_edits=setting_edits,
        shown=_SHOWN_ROWS,
        guide={name: guide().causes[name] for name in budget_wording.causes_in_guide(result)},
        details={title: lines for title, lines in details.items() if title not in _OWN_SECTIONS},
        views=[
            _drawn(graphs, _MOST_BOXES * 3 // 4 if picture else _MOST_BOXES),
            *drawn,
        ],
    )
    return page.encode(errors="backslashreplace")
