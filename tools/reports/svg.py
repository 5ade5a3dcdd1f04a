"""A self-contained flame graph. It is drawn in the file, and redrawn by its script on zooming."""

from __future__ import annotations

import heapq
import itertools
import textwrap
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import jinja2

from ...analyzers.views import Graph
from ...core.stacks import Frame, short_name
from ...core.units import printable
from .folded import frame_label
from .guide import definitions

WIDTH, ROW, MARGIN, CHARACTER = 1200, 17, 10, 6.7
# Only the widest boxes are kept, so that any profile gives a file of under 5 MB.
_MOST_BOXES, _LONGEST_NAME = 50_000, 300
_DRAWN_SHARE, _NAME_BYTES_A_BOX = 0.05, 36  # those that show without the script, and their names
_NOTE_CHARACTERS = 185
# Hue and saturation, after the Okabe-Ito colours, which stay apart for colour-blind readers.
_OWNERS = {
    "application": ("application", 41, 95),
    "library": ("libraries", 164, 50),
    "libos": ("LibOS", 202, 75),
    "pal": ("PAL", 327, 50),
    "host": ("host", 20, 70),
    "unknown": ("other", 0, 0),
}
_GREW, _SHRANK, _UNCHANGED = 8, 215, "hsl(0,0%,88%)"
_LEAST_CHANGE = 0.02  # less cannot be seen as a colour

Stack = tuple[int, ...]


@dataclass
class _Box:
    frame: int
    depth: int
    start: float
    paths: list[Stack]
    width: float = 0
    after: float = 0
    before: float = 0


@dataclass
class _Layout:
    boxes: list[_Box] = field(default_factory=list)  # the widest first
    pruned: bool = False


def _lay_out(graph: Graph, names: list[str], most_boxes: int) -> _Layout:
    before = graph.before or {}
    # In a comparison a stack is as wide as it ever was, so that one that went away still shows.
    widths = {p: max(graph.paths.get(p, 0), before.get(p, 0)) for p in (*graph.paths, *before)}
    order = itertools.count()

    def entry(box: _Box) -> tuple[float, int, _Box]:
        box.width = sum(map(widths.__getitem__, box.paths))
        return -box.width, next(order), box

    layout, queue = _Layout(), [entry(_Box(-1, 0, 0, list(widths)))]
    named, name_bytes = set(), 0
    while queue and len(layout.boxes) < most_boxes and name_bytes < most_boxes * _NAME_BYTES_A_BOX:
        box = heapq.heappop(queue)[2]
        box.after = sum(graph.paths.get(path, 0) for path in box.paths) if before else box.width
        box.before = sum(before.get(path, 0) for path in box.paths) if before else 0
        layout.boxes.append(box)
        if box.frame not in named:
            named.add(box.frame)
            name_bytes += len(_as_json(_describe(graph, names, box.frame)))
        children: dict[int, list[Stack]] = {}
        for path in box.paths:
            if len(path) > box.depth:
                children.setdefault(path[box.depth], []).append(path)
        box.paths, start = [], box.start
        for frame in sorted(children, key=names.__getitem__):
            child = _Box(frame, box.depth + 1, start, children[frame])
            heapq.heappush(queue, entry(child))
            start += child.width
    layout.pruned = bool(queue)
    return layout


def _as_json(value: object) -> str:
    return jinja2.utils.htmlsafe_json_dumps(value, separators=(",", ":"))


def _describe(graph: Graph, names: list[str], frame: int) -> tuple[str, str, str]:
    """Name, place and colour."""
    if frame < 0:
        return "all", "", "hsl(0,0%,82%)"
    code = graph.frames[frame]
    _, hue, saturation = _OWNERS[code.owner]
    lightness = 64 + zlib.crc32(names[frame].encode()) % 14
    return names[frame], printable(code.module)[:80], f"hsl({hue},{saturation}%,{lightness}%)"


def _change_colour(box: _Box) -> str:
    change = (box.after - box.before) / max(box.after, box.before, 1e-9)
    if abs(change) < _LEAST_CHANGE:
        return _UNCHANGED
    return f"hsl({_GREW if change > 0 else _SHRANK},85%,{90 - round(26 * abs(change))}%)"


def _number(value: float) -> float:
    return round(value) if value >= 100 or value == int(value) else round(value, 2)


def _legend(frames: list[Frame]) -> list[tuple[str, str]]:
    present = {frame.owner for frame in frames}
    # Where there is no PAL, its colour marks the boxes that stand for a call or a crossing.
    has_pal = any(frame.owner == "pal" and frame.module for frame in frames)
    return [
        ("transitions" if owner == "pal" and not has_pal else title, f"hsl({hue},{strength}%,70%)")
        for owner, (title, hue, strength) in _OWNERS.items()
        if owner in present
    ]


def render(graph: Graph) -> bytes:
    return template("flame.svg").render(drawing(graph, _MOST_BOXES, headed=True)).encode()


def drawing(graph: Graph, most_boxes: int, headed: bool) -> dict[str, object]:
    """What a template needs. Unless `headed`, the title and the notes are outside the picture."""
    names = [short_name(frame_label(frame))[:_LONGEST_NAME] for frame in graph.frames]
    layout = _lay_out(graph, names, most_boxes)
    boxes, compared = layout.boxes, graph.before is not None
    index = {frame: number for number, frame in enumerate(dict.fromkeys(b.frame for b in boxes))}
    frames = [_describe(graph, names, frame) for frame in index]

    notes = list(graph.notes)
    if layout.pruned:
        notes.append(
            f"Only the {len(boxes):,} widest boxes are in this file; --format folded has all."
        )
    legend = _legend([graph.frames[frame] for frame in index if frame >= 0])
    if compared:
        legend = [("grew", f"hsl({_GREW},85%,70%)"), ("shrank", f"hsl({_SHRANK},85%,70%)")]
        legend.append(("unchanged", _UNCHANGED))
    if headed:
        notes += definitions(" ".join([graph.title.partition(":")[0], *dict(legend)]))
    lines = [line for note in notes for line in textwrap.wrap(printable(note), _NOTE_CHARACTERS)]
    top = 62 + 14 * len(lines) if headed else 0
    whole = boxes[0].width or 1
    scale = (WIDTH - 2 * MARGIN) / whole
    drawn = [
        box
        for box in boxes[: int(most_boxes * _DRAWN_SHARE)]
        if box.width * scale >= 1 or not box.depth
    ]
    depth = max(box.depth for box in drawn)

    def draw(box: _Box) -> dict[str, object]:
        name, _, colour = frames[index[box.frame]]
        room = int((box.width * scale - 6) / CHARACTER)
        return {
            "x": round(MARGIN + box.start * scale, 1),
            "y": top + ROW * (box.depth if graph.inverted else depth - box.depth),
            "width": round(box.width * scale, 1),
            "colour": _change_colour(box) if compared else colour,
            "title": f"{name[:80]}: {f'{box.before:,.0f} → ' * compared}{box.after:,.0f} {graph.unit}",
            "text": "" if room < 3 else name if len(name) <= room else name[: room - 1] + "…",
        }

    data = {
        "frames": frames,
        "boxes": [
            [index[b.frame], b.depth, _number(b.start), _number(b.width)]
            + ([_number(b.before), _number(b.after), _change_colour(b)] if compared else [])
            for b in boxes
        ],
        "unit": graph.unit,
        "pruned": layout.pruned,
        "inverted": graph.inverted,
        "geometry": [WIDTH, ROW, MARGIN, CHARACTER],
    }
    return {
        "title": printable(graph.title)[:110],
        "notes": notes,
        "lines": lines,
        "legend": legend,
        "boxes": list(map(draw, drawn)),
        "data": _as_json(data),
        "width": WIDTH,
        "height": top + ROW * (depth + 1) + MARGIN * headed,
        "row": ROW,
    }


def _as_text(value: object) -> object:
    """Escaping leaves control characters alone. What is already markup is a subclass."""
    return printable(value) if type(value) is str else value


def template(name: str, **filters: Callable[[str], str]) -> jinja2.Template:
    loader = jinja2.FileSystemLoader(Path(__file__).with_name("templates"))
    options = jinja2.Environment(
        loader=loader, autoescape=True, finalize=_as_text, trim_blocks=True, lstrip_blocks=True
    )
    options.filters.update(filters)
    return options.get_template(name)
