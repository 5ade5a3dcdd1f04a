"""Lays out the stacked bars of a sweep's HTML page.

Each point has one bar, on a scale that all share: its native time, then each cause of overhead,
and last what is unexplained. A cause has the same colour and the same place in every bar.
"""

from __future__ import annotations

from collections import defaultdict

from ...analyzers.sweep.result import SweepPoint
from .html_waterfall import Bar, Waterfall

_COLOURS = 7  # sweep.css has this many. Smaller causes share the one after them.


class CauseStacks:
    """The bars of all the points of one sweep."""

    def __init__(self, points: list[SweepPoint]) -> None:
        totals_s: dict[str, float] = defaultdict(float)
        for point in points:
            for cause in point.causes:
                totals_s[cause.id] += cause.seconds
        self.causes = sorted(totals_s, key=totals_s.__getitem__, reverse=True)
        totals = [
            Bar(name="SGX", kind="total", seconds=point.wall_s, high_s=point.high_s)
            for point in points
            if point.wall_s is not None
        ]
        self.scale = Waterfall(totals + [bar for point in points for bar in self.bars(point)])

    def css_class(self, bar: Bar) -> str:
        return self.cause_class(bar.name) if bar.kind == "cause" else bar.kind

    def cause_class(self, cause: str) -> str:
        return f"cause-{min(self.causes.index(cause), _COLOURS)}"

    def bars(self, point: SweepPoint) -> list[Bar]:
        """Returns the pieces of a point's bar. The unexplained one may have a negative length."""
        bars = []
        start_s = point.native_s or 0
        if point.native_s:
            name = "native, estimated" if point.baseline == "estimated" else "native"
            bars.append(Bar(name=name, kind="native", seconds=point.native_s))
        for cause in sorted(point.causes, key=lambda cause: self.causes.index(cause.id)):
            bars.append(Bar(name=cause.id, kind="cause", start_s=start_s, seconds=cause.seconds))
            start_s += cause.seconds
        if point.unexplained_s is not None:
            bars.append(
                Bar(name="unexplained", kind="rest", start_s=start_s, seconds=point.unexplained_s)
            )
        return bars
