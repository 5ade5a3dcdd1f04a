"""Folded stacks, as flamegraph.pl and inferno read them. A comparison has two columns."""

import re
from pathlib import PurePath

from ...analyzers.views import Graph
from ...core.stacks import Frame
from ...core.units import printable

_ENDS_LIKE_A_COUNT = re.compile(r"\s(?=[\d.]+$)")


def label(frame: Frame) -> str:
    where = f" ({PurePath(frame.file).name}:{frame.line})" if frame.file else ""
    return printable(frame.function + where)


def render(graph: Graph) -> bytes:
    names = [_ENDS_LIKE_A_COUNT.sub("_", label(f).replace(";", ":")).encode() for f in graph.frames]
    sides = [graph.paths] if graph.before is None else [graph.before, graph.paths]
    # Functions of the same name in different modules share a line.
    lines: dict[bytes, list[float]] = {}
    for column, paths in enumerate(sides):
        for path, weight in paths.items():
            text = b";".join(map(names.__getitem__, path))
            lines.setdefault(text, [0.0] * len(sides))[column] += weight
    output = bytearray()
    for text in sorted(lines):
        if any(counts := [round(weight) for weight in lines.pop(text)]):
            output += b"%b %b\n" % (text, b" ".join(b"%d" % count for count in counts))
    return output  # type: ignore[return-value]  # a copy would double the peak memory
