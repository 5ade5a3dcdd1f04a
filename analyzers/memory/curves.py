"""Prepares a process's memory over time for drawing, by cutting it into cells of equal length."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Sequence

from ...core.memory import Point

RESERVED = "memory reserved"
ALLOCATED = "given out by malloc"


def in_cells(points: Sequence[Point], *, cells: int) -> dict[str, list[int]]:
    """Returns the most bytes in each cell from the start of the run to the last point, by curve.

    A point has the most memory since the point before it, so it counts for all of that time.
    """
    if len(points) < 2 or points[-1].at_s <= 0:
        return {}
    times_s = [point.at_s for point in points]
    edges_s = [times_s[-1] * number / cells for number in range(cells + 1)]
    curves: dict[str, list[int]] = {RESERVED: [], ALLOCATED: []}
    for start_s, end_s in itertools.pairwise(edges_s):
        covering = points[
            bisect.bisect_right(times_s, start_s) : bisect.bisect_left(times_s, end_s) + 1
        ]
        if end_s < times_s[0]:
            covering = []
        curves[RESERVED].append(max((point.total_bytes for point in covering), default=0))
        curves[ALLOCATED].append(max((point.malloc_bytes or 0 for point in covering), default=0))
    return {name: sizes for name, sizes in curves.items() if any(sizes)}
