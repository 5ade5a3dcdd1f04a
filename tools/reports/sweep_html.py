"""Renders the result of `sgxprof sweep` as one HTML page that needs no network.

The page opens with the knees and the best point. Then come the curves, each point's time divided
among its causes, the points that failed, and a table of all the figures.
"""

from __future__ import annotations

import re
from collections import defaultdict

from ...analyzers.sweep.result import Sweep, SweepPoint
from ...core.units import counted, format_time
from . import sweep_wording
from .budget_wording import format_range
from .guide import guide
from .html_prose import prose
from .sweep_charts import SweepCurves, format_seconds
from .sweep_stacks import CauseStacks
from .templating import load_template

_NUMBER = re.compile(r"\d[\d.,]*")


def render(result: Sweep) -> bytes:
    """Returns the page."""
    curves = SweepCurves(result)
    names = sweep_wording.varying_names(result)
    first_parameters = result.points[0].parameters
    page = load_template("sweep.html", prose=prose).render(
        result=result,
        names=names,
        fixed={name: value for name, value in first_parameters.items() if name not in names},
        curves=curves,
        stacks=CauseStacks(result.points),
        warnings=_warnings(result.points, names),
        columns=_columns(result.points),
        best_summary=_summary(result.best) if result.best else "",
        guide=guide().causes,
        format_time=format_time,
        sweep_wording=sweep_wording,
    )
    return page.encode(errors="backslashreplace")


def _warnings(points: list[SweepPoint], names: list[str]) -> list[tuple[str, str]]:
    """Returns each kind of warning once, as the first point has it, after words that say which.

    Warnings are of one kind if they differ only in their numbers.
    """
    by_kind = defaultdict(list)
    for point in points:
        for warning in point.warnings:
            by_kind[_NUMBER.sub("", warning)].append((point, warning))
    warnings = []
    for (point, warning), *others in by_kind.values():
        which = sweep_wording.point_title(point, names)
        if others:
            which += f", and likewise {counted(len(others), 'other point')}"
        warnings.append((which, warning))
    return warnings


def _summary(point: SweepPoint) -> str:
    """Returns a point's main figures, with their uncertainty."""
    figures = []
    served = point.load.get("sgx")
    if served and served.requests_per_s:
        figures.append(f"{_number(served.requests_per_s)} requests a second")
    elif point.wall_s is not None:
        figures.append(format_time(point.wall_s))
    if point.slowdown is not None:
        baseline = "estimated native" if point.baseline == "estimated" else "native"
        figures.append(f"{_slowdown(point)} the {baseline} time")
    return ", and ".join(figures)


def _slowdown(point: SweepPoint) -> str:
    if point.slowdown is None:
        return ""
    if point.slowdown_low is None or point.slowdown_high is None:
        return f"{point.slowdown:,.2f}x"
    return f"{point.slowdown:,.2f}x ({point.slowdown_low:,.2f} to {point.slowdown_high:,.2f})"


def _columns(points: list[SweepPoint]) -> dict[str, list[str]]:
    """Returns the table's columns by their titles, without those that no point has a figure for."""
    rows = [_cells(point) for point in points]
    titles = dict.fromkeys(title for row in rows for title in row)
    columns = {title: [row.get(title, "") for row in rows] for title in titles}
    return {title: cells for title, cells in columns.items() if any(cells)}


def _cells(point: SweepPoint) -> dict[str, str]:
    cells = {"SGX": _time(point.wall_s), "interval": "", "native": _time(point.native_s)}
    if point.status is None:
        cells["SGX"] = "not run"
    elif point.status:
        cells["SGX"] = "failed"
    if point.low_s is not None and point.high_s is not None:
        cells["interval"] = format_range(point.low_s, point.high_s)
    if point.baseline == "estimated" and point.native_s is not None:
        cells["native"] += ", estimated"
    cells["slowdown"] = _slowdown(point)
    cells["runs"] = str(point.runs) if point.runs else ""
    for side, runner in (("sgx", "SGX"), ("native", "native")):
        if served := point.load.get(side):
            cells[f"requests/s, {runner}"] = _number(served.requests_per_s)
            if served.latency_s is not None:
                cells[f"latency, {runner}"] = format_seconds(served.latency_s)
    for name, figure in point.figures.items():
        cells[f"{name} in SGX"] = _number(figure.sgx)
        cells[f"{name} natively"] = _number(figure.native)
    return cells


def _time(seconds: float | None) -> str:
    return "" if seconds is None else format_time(seconds)


def _number(number: float | None) -> str:
    if number is None:
        return ""
    return f"{number:,.0f}" if abs(number) >= 1000 else f"{number:.4g}"
