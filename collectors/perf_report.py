"""Rows of `perf report`, as they are pasted into bug reports. They have no whole stacks."""

import re

from ..core.stacks import Frame, Profile, ProfileBuilder, Stack, owner_of
from . import numbers

_PERCENT = r"\d+[.,]\d\d"
# With two percentages the second is the function's own.
_ROW = re.compile(
    rf"^[\s>+-]*(?:{_PERCENT}%\s+)?({_PERCENT})%\s+(?:\S+\s+)?(\S+)\s+\[([.k])\]\s+(\S.*?)\s*$",
    re.MULTILINE,
)
_TREE_ROW = re.compile(rf"^[\s>]*[-+]\s+({_PERCENT})%\s+([A-Za-z_]\w*)\s*$", re.MULTILINE)
_WHOLE = 10_000  # a sample stands for a hundredth of a percent
REST = "[not shown]"


def parse(text: str) -> Profile | None:
    rows = [
        (Frame(symbol, module, "host" if ring == "k" else owner_of(module)), percent)
        for percent, module, ring, symbol in _ROW.findall(text)
    ]
    # In a piece of the call tree, each row includes the next, so only the innermost is kept.
    rows = rows or [
        (Frame(name, "", "unknown"), percent) for percent, name in _TREE_ROW.findall(text)[-1:]
    ]
    builder = ProfileBuilder()
    for frame, percent in rows:
        builder.add(Stack((builder.frame(frame),), round(numbers.decimal(percent) * _WHOLE / 100)))
    shown = builder.build().samples
    if 0 < shown < _WHOLE:
        builder.add(Stack((builder.frame(Frame(REST, "", "unknown")),), _WHOLE - shown))
    return builder.build() if shown else None
