"""Renders the points of a sweep as CSV, with a row for each. An empty cell means unknown."""

import csv
import io
import re

from ...analyzers.sweep.result import Sweep, SweepPoint
from ...core.units import printable

_FIELDS = (
    "status",
    "runs",
    "wall_s",
    "low_s",
    "high_s",
    "native_s",
    "baseline",
    "slowdown",
    "slowdown_low",
    "slowdown_high",
    "unexplained_s",
    "is_forecast",
    "recording",
    "reason",
)
# A spreadsheet takes a cell that begins so for a formula. Some locales end a cell at a semicolon.
_FORMULA = re.compile(r"(?:^|(?<=;))(?=[\s\"]*[=+@-])")
_NUMBER = re.compile(r"[+-]?\d+(?:\.\d+)?")


def render(result: Sweep) -> bytes:
    rows = [_row(point) for point in result.points]
    columns = list(dict.fromkeys(column for row in rows for column in row))
    text = io.StringIO()
    writer = csv.DictWriter(text, columns, lineterminator="\n")
    writer.writeheader()
    writer.writerows({column: _cell(value) for column, value in row.items()} for row in rows)
    return text.getvalue().encode()


def _row(point: SweepPoint) -> dict[str, object]:
    row: dict[str, object] = {f"parameter_{name}": text for name, text in point.parameters.items()}
    row |= {field: getattr(point, field) for field in _FIELDS}
    for side, prefix in (("sgx", ""), ("native", "native_")):
        if served := point.load.get(side):
            row[f"{prefix}requests_per_s"] = served.requests_per_s
            row[f"{prefix}latency_s"] = served.latency_s
        for name, figure in point.figures.items():
            row[f"{prefix}figure_{name}"] = getattr(figure, side)
    return row | {f"cause_{cause.id}_s": cause.seconds for cause in point.causes}


def _cell(value: object) -> object:
    if not isinstance(value, str) or _NUMBER.fullmatch(value):
        return value
    return _FORMULA.sub("'", printable(value))
