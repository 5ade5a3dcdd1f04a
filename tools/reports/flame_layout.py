"""Lays a flame graph's stacks out as boxes.

A path is a stack as a tuple of frame numbers, outermost first. Paths that begin alike share their
boxes, and a box is as wide as the weights of all the paths through it.
"""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Callable
from dataclasses import dataclass

from ...analyzers.views import Graph

Path = tuple[int, ...]

ROOT_FRAME = -1  # This is the frame number of the box that spans the whole graph.
# A file may spend this much on names for each box that it is allowed, so long names mean fewer boxes.
_NAME_BYTES_PER_BOX = 36


@dataclass(kw_only=True)
class Box:
    """One function at one place in the graph. Its start and its width are in the graph's unit."""

    frame: int
    depth: int
    parent: int  # This is the caller's position in the list of boxes, or -1 for the root.
    start: float
    width: float
    # In a comparison, these are the box's weights in the earlier and in the later recording.
    before: float = 0
    after: float = 0


@dataclass(frozen=True, kw_only=True)
class FlameLayout:
    """The boxes, widest first, so that each comes after its caller."""

    boxes: list[Box]
    is_pruned: bool  # This is true if narrow boxes were left out.

    def innermost_box_finder(self) -> Callable[[Path], int]:
        """Returns a function that gives the position of the last box that a path goes through."""
        positions = {(box.parent, box.frame): index for index, box in enumerate(self.boxes)}

        def find(path: Path) -> int:
            position = 0
            for frame in path:
                if (position, frame) not in positions:
                    break
                position = positions[position, frame]
            return position

        return find


def lay_out(
    graph: Graph, names: list[str], *, max_boxes: int, frame_bytes: Callable[[int], int]
) -> FlameLayout:
    """Returns the widest boxes of the graph, with the callees of each sorted by their `names`.

    `frame_bytes` says how much room a frame's description takes in the file.
    """
    before = graph.before or {}
    # In a comparison a path is as wide as it ever was, so that one that went away still shows.
    widths = {
        path: max(graph.paths.get(path, 0), before.get(path, 0)) for path in (*graph.paths, *before)
    }
    tie_breaker = itertools.count()
    root = Box(frame=ROOT_FRAME, depth=0, parent=-1, start=0, width=sum(widths.values()))
    queue = [(-root.width, next(tie_breaker), root, list(widths))]

    boxes: list[Box] = []
    described_frames = set()
    bytes_left = max_boxes * _NAME_BYTES_PER_BOX
    while queue and len(boxes) < max_boxes and bytes_left > 0:
        _, _, box, paths = heapq.heappop(queue)
        box.after = box.width
        if before:
            box.before = sum(before.get(path, 0) for path in paths)
            box.after = sum(graph.paths.get(path, 0) for path in paths)
        boxes.append(box)
        if box.frame not in described_frames:
            described_frames.add(box.frame)
            bytes_left -= frame_bytes(box.frame)

        paths_by_callee: dict[int, list[Path]] = {}
        for path in paths:
            if len(path) > box.depth:
                paths_by_callee.setdefault(path[box.depth], []).append(path)
        start = box.start
        for frame in sorted(paths_by_callee, key=names.__getitem__):
            callee_paths = paths_by_callee[frame]
            width = sum(map(widths.__getitem__, callee_paths))
            callee = Box(
                frame=frame, depth=box.depth + 1, parent=len(boxes) - 1, start=start, width=width
            )
            heapq.heappush(queue, (-width, next(tie_breaker), callee, callee_paths))
            start += width
    return FlameLayout(boxes=boxes, is_pruned=bool(queue))
