"""Renders a flame graph as a self-contained SVG, and prepares the same drawing for the HTML report.

The file holds the graph twice. Its widest boxes are plain SVG, for viewers that run no script.
All its boxes are JSON, from which templates/flame.js draws them again to zoom and to search.
"""

from __future__ import annotations

import functools
import textwrap
import zlib
from collections import defaultdict
from typing import NamedTuple

from ...analyzers.views import Graph
from ...core.stacks import Frame, short_name
from ...core.units import format_size, printable
from .flame_layout import ROOT_FRAME, Box, FlameLayout, lay_out
from .folded import frame_label
from .guide import definitions
from .templating import load_template, script_json

# These sizes are in pixels.
_WIDTH = 1200
_ROW_HEIGHT = 17
_MARGIN = 10
_CHARACTER_WIDTH = 6.7
_HEADER_HEIGHT = 62
_NOTE_LINE_HEIGHT = 14

# Only the widest boxes are kept, so that any profile gives a file of under 5 MB.
_MAX_BOXES = 50_000
_PLAIN_SVG_SHARE = 0.05  # Only this share of the allowed boxes shows without the script.
_MAX_NAME_CHARACTERS = 300
_MAX_PLACE_CHARACTERS = 80
_MAX_TITLE_CHARACTERS = 110
_NOTE_LINE_CHARACTERS = 185


class _OwnerStyle(NamedTuple):
    label: str
    hue: int
    saturation: int


# A box is coloured by whose code it is. LibOS and PAL are the two layers of Gramine. The hues follow
# Okabe and Ito's colours, which stay apart for colour-blind readers.
_OWNER_STYLES = {
    "application": _OwnerStyle("application", hue=41, saturation=95),
    "library": _OwnerStyle("libraries", hue=164, saturation=50),
    "libos": _OwnerStyle("LibOS", hue=202, saturation=75),
    "pal": _OwnerStyle("PAL", hue=327, saturation=50),
    "host": _OwnerStyle("host", hue=20, saturation=70),
    "unknown": _OwnerStyle("other", hue=0, saturation=0),
}
_GREW_HUE = 8
_SHRANK_HUE = 215
_UNCHANGED_COLOUR = "hsl(0,0%,88%)"
_MIN_VISIBLE_CHANGE = 0.02  # A smaller relative change cannot be seen as a colour.


class _FrameDescription(NamedTuple):
    """What the script knows of a frame. It is written as a JSON array."""

    name: str
    module: str
    colour: str
    source_file: str


def render(graph: Graph) -> bytes:
    """Returns the graph as an SVG file of its own."""
    values = drawing(graph, max_boxes=_MAX_BOXES, with_header=True)
    return load_template("flame.svg").render(values).encode()


def drawing(graph: Graph, *, max_boxes: int, with_header: bool) -> dict[str, object]:
    """Returns the values from which a template draws the graph.

    `with_header` leaves room above the boxes for the title, the legend and the notes.
    """
    names = [short_name(frame_label(frame))[:_MAX_NAME_CHARACTERS] for frame in graph.frames]
    describe = functools.partial(_describe_frame, graph, names)
    layout = lay_out(
        graph,
        names,
        max_boxes=max_boxes,
        frame_bytes=lambda frame: len(script_json(describe(frame))),
    )
    frames = {frame: describe(frame) for frame in dict.fromkeys(box.frame for box in layout.boxes)}
    if graph.before is None:
        legend = _owner_legend([graph.frames[frame] for frame in frames if frame != ROOT_FRAME])
    else:
        legend = {
            "grew": f"hsl({_GREW_HUE},85%,70%)",
            "shrank": f"hsl({_SHRANK_HUE},85%,70%)",
            "unchanged": _UNCHANGED_COLOUR,
        }

    notes = list(graph.notes)
    if layout.is_pruned:
        notes.append(
            f"Only the {len(layout.boxes):,} widest boxes are in this file; --format folded has all."
        )
    if with_header:
        view_name = graph.title.partition(":")[0]
        notes += definitions(" ".join([view_name, *legend]))
    note_lines = [
        line for note in notes for line in textwrap.wrap(printable(note), _NOTE_LINE_CHARACTERS)
    ]
    top = _HEADER_HEIGHT + _NOTE_LINE_HEIGHT * len(note_lines) if with_header else 0
    widest = layout.boxes[: int(max_boxes * _PLAIN_SVG_SHARE)]
    rectangles = _rectangles(graph, widest, frames, top=top)
    bottom = max(rectangle.y for rectangle in rectangles) + _ROW_HEIGHT
    return {
        "title": printable(graph.title)[:_MAX_TITLE_CHARACTERS],
        "notes": notes,
        "note_lines": note_lines,
        "legend": legend,
        "boxes": rectangles,
        "data": script_json(_script_data(graph, layout, frames)),
        "width": _WIDTH,
        "height": bottom + _MARGIN if with_header else bottom,
        "row_height": _ROW_HEIGHT,
    }


def _describe_frame(graph: Graph, names: list[str], number: int) -> _FrameDescription:
    if number == ROOT_FRAME:
        return _FrameDescription(name="all", module="", colour="hsl(0,0%,82%)", source_file="")
    frame = graph.frames[number]
    style = _OWNER_STYLES[frame.owner]
    # The lightness varies with the name, so that neighbours of one owner can be told apart.
    lightness = 64 + zlib.crc32(names[number].encode()) % 14
    return _FrameDescription(
        name=names[number],
        module=printable(frame.module)[:_MAX_PLACE_CHARACTERS],
        colour=f"hsl({style.hue},{style.saturation}%,{lightness}%)",
        source_file=printable(graph.source_files.get(number, ""))[:_MAX_PLACE_CHARACTERS],
    )


def _owner_legend(frames: list[Frame]) -> dict[str, str]:
    """Returns the colour of each kind of code in the graph, by its label."""
    owners = {frame.owner for frame in frames}
    # A runtime without a PAL uses that colour for the boxes that stand for a call across the boundary.
    has_pal = any(frame.owner == "pal" and frame.module for frame in frames)
    legend = {}
    for owner, style in _OWNER_STYLES.items():
        if owner in owners:
            label = "transitions" if owner == "pal" and not has_pal else style.label
            legend[label] = f"hsl({style.hue},{style.saturation}%,70%)"
    return legend


def _change_colour(box: Box) -> str:
    """Returns a box's colour in a comparison, which is darker the more it changed."""
    change = (box.after - box.before) / max(box.after, box.before, 1e-9)
    if abs(change) < _MIN_VISIBLE_CHANGE:
        return _UNCHANGED_COLOUR
    hue = _GREW_HUE if change > 0 else _SHRANK_HUE
    return f"hsl({hue},85%,{90 - round(26 * abs(change))}%)"


class _Rectangle(NamedTuple):
    """A box as plain SVG shows it, in pixels."""

    x: float
    y: int
    width: float
    colour: str
    tooltip: str
    label: str


def _rectangles(
    graph: Graph, boxes: list[Box], frames: dict[int, _FrameDescription], *, top: int
) -> list[_Rectangle]:
    """Places the root, which is the first of the boxes, and those that are at least a pixel wide."""
    pixels_per_unit = (_WIDTH - 2 * _MARGIN) / (boxes[0].width or 1)
    visible = [box for box in boxes if box.width * pixels_per_unit >= 1 or box.depth == 0]
    max_depth = max(box.depth for box in visible)
    rectangles = []
    for box in visible:
        frame = frames[box.frame]
        row = box.depth if graph.inverted else max_depth - box.depth
        rectangles.append(
            _Rectangle(
                x=round(_MARGIN + box.start * pixels_per_unit, 1),
                y=top + _ROW_HEIGHT * row,
                width=round(box.width * pixels_per_unit, 1),
                colour=frame.colour if graph.before is None else _change_colour(box),
                tooltip=f"{frame.name[:_MAX_PLACE_CHARACTERS]}: {_amount(graph, box)}",
                label=_fitted(frame.name, pixels=box.width * pixels_per_unit),
            )
        )
    return rectangles


def _amount(graph: Graph, box: Box) -> str:
    """Writes a box's weight with its unit, and in a comparison the earlier weight before it."""
    if graph.unit == "bytes":
        before, after = format_size(box.before), format_size(box.after)
    else:
        is_one_event = graph.unit != "µs" and round(box.after) == 1
        unit = graph.unit.removesuffix("s") if is_one_event else graph.unit
        before, after = f"{box.before:,.0f}", f"{box.after:,.0f} {unit}"
    return after if graph.before is None else f"{before} → {after}"


def _fitted(name: str, *, pixels: float) -> str:
    """Shortens a name to the width of its box."""
    characters = int((pixels - 6) / _CHARACTER_WIDTH)
    if characters < 3:
        return ""
    return name if len(name) <= characters else name[: characters - 1] + "…"


def _short_number(value: float) -> float:
    """Rounds a weight to two decimals, and drops a `.0`, to keep the JSON small."""
    rounded = round(value, 2)
    return int(rounded) if rounded == int(rounded) else rounded


def _script_data(
    graph: Graph, layout: FlameLayout, frames: dict[int, _FrameDescription]
) -> dict[str, object]:
    """Returns the graph in the form that templates/flame.js reads."""
    positions = {frame: position for position, frame in enumerate(frames)}
    rows = []
    for box in layout.boxes:
        row: list[float | str] = [positions[box.frame], box.depth]
        row += [_short_number(box.start), _short_number(box.width)]
        if graph.before is not None:
            row += [_short_number(box.before), _short_number(box.after), _change_colour(box)]
        rows.append(row)
    data: dict[str, object] = {
        "frames": list(frames.values()),
        "boxes": rows,
        "unit": graph.unit,
        "pruned": layout.is_pruned,
        "inverted": graph.inverted,
        "geometry": [_WIDTH, _ROW_HEIGHT, _MARGIN, _CHARACTER_WIDTH],
    }
    if graph.paths_by_slice:
        data["parents"] = [box.parent for box in layout.boxes]
        data["slices"] = _own_weights_by_slice(graph, layout)
    return data


def _own_weights_by_slice(graph: Graph, layout: FlameLayout) -> list[list[float]]:
    """Returns for each slice of time the weight of the paths that end in each box.

    A slice is a flat list in which a box's position and its weight alternate. From these the script
    works out the graph of any range of slices.
    """
    find_box = functools.cache(layout.innermost_box_finder())
    slices = []
    for paths in graph.paths_by_slice:
        weights: dict[int, float] = defaultdict(float)
        for path, weight in paths.items():
            weights[find_box(path)] += weight
        flat: list[float] = []
        for position, weight in weights.items():
            if rounded := _short_number(weight):
                flat += [position, rounded]
        slices.append(flat)
    return slices
