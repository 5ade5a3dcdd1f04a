"""Keeps a process's memory over time in a bounded number of points, however long it runs."""

from __future__ import annotations

from ...core.memory import MOST_POINTS, Point

_FIRST_INTERVAL_S = 0.001


class Points:
    """Has a point for each interval of time. When there are too many, the intervals double."""

    def __init__(self) -> None:
        self.points: list[Point] = []
        self._interval_s = _FIRST_INTERVAL_S

    def add(self, at_s: float, total_bytes: int, malloc_bytes: int | None = None) -> None:
        self._merge(Point(at_s, total_bytes, malloc_bytes))
        while len(self.points) > MOST_POINTS:
            self._interval_s *= 2
            finer, self.points = self.points, []
            for point in finer:
                self._merge(point)

    def _merge(self, point: Point) -> None:
        last = self.points[-1] if self.points else None
        if not last or last.at_s // self._interval_s != point.at_s // self._interval_s:
            self.points.append(point)
            return
        last.at_s = point.at_s
        last.total_bytes = max(last.total_bytes, point.total_bytes)
        if point.malloc_bytes is not None:
            last.malloc_bytes = max(last.malloc_bytes or 0, point.malloc_bytes)
