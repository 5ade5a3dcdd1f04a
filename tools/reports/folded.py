"""Renders a flame graph as folded stacks, the text that flamegraph.pl and inferno read.

Each line is a stack, outermost function first, and its weight: `main;parse;read 42`. A comparison
has two weights, the earlier one first.
"""

import re
from pathlib import PurePath

from ...analyzers.views import Graph
from ...core.stacks import Frame
from ...core.units import printable

# Readers would take a number after the last space of a name for a weight.
_SPACE_BEFORE_FINAL_NUMBER = re.compile(r"\s(?=[\d.]+$)")


def frame_label(frame: Frame) -> str:
    """Returns a frame's function, with its file and line if it has them."""
    place = f" ({PurePath(frame.file).name}:{frame.line})" if frame.file else ""
    return printable(frame.function + place)


def _folded_name(frame: Frame) -> bytes:
    return _SPACE_BEFORE_FINAL_NUMBER.sub("_", frame_label(frame).replace(";", ":")).encode()


def render(graph: Graph) -> bytes:
    """Returns the lines in sorted order. Functions of one name in different modules are merged."""
    names = [_folded_name(frame) for frame in graph.frames]
    columns = [graph.paths] if graph.before is None else [graph.before, graph.paths]
    weights_by_stack: dict[bytes, list[float]] = {}
    for column, paths in enumerate(columns):
        for path, weight in paths.items():
            stack = b";".join(map(names.__getitem__, path))
            weights_by_stack.setdefault(stack, [0.0] * len(columns))[column] += weight
    output = bytearray()
    for stack in sorted(weights_by_stack):
        counts = [round(weight) for weight in weights_by_stack.pop(stack)]
        if any(counts):
            output += b"%b %b\n" % (stack, b" ".join(b"%d" % count for count in counts))
    # The bytearray is returned as it is, because a copy would double the peak memory.
    return output  # type: ignore[return-value]
