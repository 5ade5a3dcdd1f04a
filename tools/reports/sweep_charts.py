"""Lays out the curves of a sweep's HTML page.

One parameter runs along the horizontal axis. Each choice of values for the others is a *series*,
which has a colour, a solid line for SGX and a dashed one for the native runs. Positions are
percentages of the chart's width and height, from its top left corner.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from ...analyzers.sweep.curves import number_of
from ...analyzers.sweep.result import Sweep, SweepPoint
from .chart_axes import AxisTick, NumberAxis, ParameterAxis, short_label
from .sweep_wording import point_title, varying_names

_MAX_SERIES = 6  # sweep.css has this many colours. Further series go into further charts.
_SIDES = ("native", "sgx")  # SGX comes last, so that it is drawn on top.
_MAX_INTERVAL_FACTOR = 2  # An interval may be cut off beyond this many times the highest figure.
_MIN_LABEL_DISTANCE = 6  # Labels of points that are closer than this, in percent, would overlap.


@dataclass(frozen=True, kw_only=True)
class Series:
    """The points that differ only in the parameter on the axis, from left to right."""

    title: str
    where: dict[str, str]
    colour: int
    points: list[SweepPoint]


@dataclass(frozen=True, kw_only=True)
class _Reading:
    """A figure of one point, with its interval. `across` is set if the parameter is not the x."""

    value: float
    low: float | None = None
    high: float | None = None
    across: float | None = None


@dataclass(frozen=True, kw_only=True)
class ChartMark:
    x: float
    y: float
    interval_y: tuple[float, float] | None
    tooltip: str
    label: str


@dataclass(frozen=True, kw_only=True)
class ChartLine:
    side: str
    colour: int
    marks: list[ChartMark]
    segments: list[tuple[ChartMark, ChartMark]]


@dataclass(frozen=True, kw_only=True)
class KneeBand:
    left: float
    right: float
    colour: int
    label: str


@dataclass(frozen=True, kw_only=True)
class SweepChart:
    title: str
    x_title: str
    x_ticks: list[AxisTick]
    y_ticks: list[AxisTick]
    series: list[Series]
    lines: list[ChartLine]
    knees: list[KneeBand]
    # Each failed point is given by its x and its series' colour.
    failures: list[tuple[float, int]]


# A reader takes a point and a side, "sgx" or "native", and returns its figure if that is known.
_Reader = Callable[[SweepPoint, str], _Reading | None]


def _time(point: SweepPoint, side: str) -> _Reading | None:
    if side == "sgx" and point.wall_s is not None:
        return _Reading(value=point.wall_s, low=point.low_s, high=point.high_s)
    if side == "native" and point.native_s is not None:
        return _Reading(value=point.native_s)
    return None


def _slowdown(point: SweepPoint, side: str) -> _Reading | None:
    if side == "native" or point.slowdown is None:
        return None
    return _Reading(value=point.slowdown, low=point.slowdown_low, high=point.slowdown_high)


def _throughput(point: SweepPoint, side: str) -> _Reading | None:
    served = point.load.get(side)
    if served is None or served.requests_per_s is None:
        return None
    return _Reading(value=served.requests_per_s)


def _latency_at_throughput(point: SweepPoint, side: str) -> _Reading | None:
    served = point.load.get(side)
    if served is None or served.requests_per_s is None or served.latency_s is None:
        return None
    return _Reading(value=served.latency_s, across=served.requests_per_s)


def _printed_figure(name: str, point: SweepPoint, side: str) -> _Reading | None:
    figure = point.figures.get(name)
    if figure is None:
        return None
    value = figure.sgx if side == "sgx" else figure.native
    return None if value is None else _Reading(value=value)


def _format_number(number: float) -> str:
    """Formats a number briefly, with three significant digits: `0.25`, `12.3k` or `4M`."""
    for suffix, unit in (("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if abs(number) >= 0.9995 * unit:
            return f"{number / unit:.3g}{suffix}"
    return f"{number:.3g}"


def format_seconds(seconds: float) -> str:
    """Formats a time with three significant digits, so that latencies stay apart."""
    if 0 < abs(seconds) < 1e-3:
        return f"{_format_number(seconds * 1e6)} µs"
    if 0 < abs(seconds) < 0.1:
        return f"{_format_number(seconds * 1e3)} ms"
    return f"{_format_number(seconds)} s"


def _format_factor(factor: float) -> str:
    return f"{_format_number(factor)}x"


def _scaled_title(title: str, axis: NumberAxis | ParameterAxis) -> str:
    return f"{title} (logarithmic)" if axis.is_logarithmic else title


def _vertical_axis(readings: list[_Reading]) -> NumberAxis:
    """Returns an axis for the figures, with room for their intervals unless that flattens the curve."""
    values = [reading.value for reading in readings]
    limit = _MAX_INTERVAL_FACTOR * max(values)
    highs = [min(reading.high, limit) for reading in readings if reading.high is not None]
    return NumberAxis(values + highs)


class SweepCurves:
    """The series of one sweep, and its charts."""

    def __init__(self, result: Sweep) -> None:
        self._result = result
        names = varying_names(result)
        axes = {name: self._axis_of(name) for name in names}
        # The axis goes to the numeric parameter with the most values, and of those to the first.
        self.parameter = max(
            names, key=lambda name: (axes[name].is_numeric, len(axes[name].percents))
        )
        self._axis = axes[self.parameter]
        self._names = names
        self.series = self._group([name for name in names if name != self.parameter])

    def charts(self) -> list[SweepChart]:
        """Returns the charts of all the figures that the sweep has."""
        points = self._result.points
        is_server = any(point.load for point in points)
        charts = [
            *self._charts("Latency", _latency_at_throughput, format_seconds),
            *self._charts("Requests a second", _throughput, _format_number),
            *self._charts("Time of the load" if is_server else "Time", _time, format_seconds),
            *self._charts("Slowdown", _slowdown, _format_factor),
        ]
        for name in dict.fromkeys(name for point in points for name in point.figures):
            charts += self._charts(name, partial(_printed_figure, name), _format_number)
        return charts

    def _axis_of(self, name: str) -> ParameterAxis:
        values = [point.parameters[name] for point in self._result.points]
        return ParameterAxis({value: number_of(value) for value in values})

    def _x(self, point: SweepPoint) -> float:
        return self._axis.percents[point.parameters[self.parameter]]

    def _group(self, other_names: list[str]) -> list[Series]:
        groups: dict[tuple[str, ...], list[SweepPoint]] = defaultdict(list)
        for point in self._result.points:
            groups[tuple(point.parameters[name] for name in other_names)].append(point)
        return [
            Series(
                title=point_title(points[0], other_names) if other_names else "",
                where=dict(zip(other_names, values, strict=True)),
                colour=index % _MAX_SERIES,
                points=sorted(points, key=self._x),
            )
            for index, (values, points) in enumerate(groups.items())
        ]

    def _charts(
        self, title: str, read: _Reader, label: Callable[[float], str]
    ) -> Iterator[SweepChart]:
        """Yields the charts of one figure, which share their axes. There is none if no point has it."""
        readings = [read(point, side) for point in self._result.points for side in _SIDES]
        known = [reading for reading in readings if reading]
        if not known:
            return
        y_axis = _vertical_axis(known)
        acrosses = [reading.across for reading in known if reading.across is not None]
        x_axis = NumberAxis(acrosses) if acrosses else None
        if x_axis:
            x_title = _scaled_title("requests a second", x_axis)
            x_title += f"; each dot is a value of {self.parameter}"
            x_ticks = x_axis.ticks(_format_number)
        else:
            x_title = _scaled_title(self.parameter, self._axis)
            x_ticks = self._axis.ticks()

        for first in range(0, len(self.series), _MAX_SERIES):
            shown = self.series[first : first + _MAX_SERIES]
            lines = [
                self._line(series, side, read, label, x_axis=x_axis, y_axis=y_axis)
                for side in _SIDES
                for series in shown
            ]
            yield SweepChart(
                title=_scaled_title(title, y_axis),
                x_title=x_title,
                x_ticks=x_ticks,
                y_ticks=y_axis.ticks(label),
                series=shown,
                lines=[line for line in lines if line.marks],
                knees=self._knees(shown) if read is _time else [],
                failures=[] if x_axis else self._failures(shown),
            )

    def _line(
        self,
        series: Series,
        side: str,
        read: _Reader,
        label: Callable[[float], str],
        *,
        x_axis: NumberAxis | None,
        y_axis: NumberAxis,
    ) -> ChartLine:
        """Returns a series' line, which has a gap wherever a point has no figure."""
        marks: list[ChartMark | None] = []
        labelled: list[tuple[float, float]] = []
        for point in series.points:
            reading = read(point, side)
            if reading is None:
                marks.append(None)
                continue
            x, y = self._x(point), 100 - y_axis.percent(reading.value)
            runner = "SGX" if side == "sgx" else "native"
            tooltip = f"{point_title(point, self._names)}, {runner}: {label(reading.value)}"
            interval_y = None
            if reading.low is not None and reading.high is not None:
                interval_y = 100 - y_axis.percent(reading.low), 100 - y_axis.percent(reading.high)
                tooltip += f" ({label(reading.low)} to {label(reading.high)})"
            text = ""
            if x_axis and reading.across is not None:
                x = x_axis.percent(reading.across)
                tooltip += f" at {reading.across:,.0f} requests a second"
                if _has_room(x, y, labelled):
                    text = short_label(point.parameters[self.parameter])
                    labelled.append((x, y))
            marks.append(ChartMark(x=x, y=y, interval_y=interval_y, tooltip=tooltip, label=text))
        # Nothing lies between two values that are not numbers, so they are not joined.
        neighbours = itertools.pairwise(marks) if self._axis.is_numeric else ()
        return ChartLine(
            side=side,
            colour=series.colour,
            marks=[mark for mark in marks if mark],
            segments=[(left, right) for left, right in neighbours if left and right],
        )

    def _knees(self, shown: list[Series]) -> list[KneeBand]:
        bands = []
        for series, knee in itertools.product(shown, self._result.knees):
            if knee.parameter == self.parameter and series.where.items() <= knee.where.items():
                left, right = sorted(self._axis.percents[end] for end in (knee.last, knee.first))
                label = knee.cause or "knee"
                bands.append(KneeBand(left=left, right=right, colour=series.colour, label=label))
        return bands

    def _failures(self, shown: list[Series]) -> list[tuple[float, int]]:
        return [
            (self._x(point), series.colour)
            for series in shown
            for point in series.points
            if point.status
        ]


def _has_room(x: float, y: float, labelled: list[tuple[float, float]]) -> bool:
    return all(
        max(abs(x - other_x), abs(y - other_y)) >= _MIN_LABEL_DISTANCE
        for other_x, other_y in labelled
    )
