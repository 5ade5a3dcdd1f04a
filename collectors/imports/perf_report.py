"""Makes a profile from rows of `perf report`, as people paste them into bug reports.

A row gives one function and its share of the time, but no whole stack. So each stack of the profile
has a single frame, and its number of samples is made up from the percentage.
"""

import re

from ...core.stacks import Frame, Owner, Profile, ProfileBuilder, Stack
from ..running import numbers
from ..stacks.owners import Modules, owner_of

_PERCENT = r"\d{1,3}[.,]\d\d"
# A row looks like `12.50%  app  libc.so.6  [.] memcpy`. The columns between the shares and the
# symbol may be counts, the command, and last the binary. `[k]` marks the kernel's code.
ROW = re.compile(
    rf"[\s>+-]*(?P<shares>(?:{_PERCENT}%\s+){{1,6}})(?P<columns>(?:[^\s%]+\s+){{0,10}}?)"
    r"\[(?P<ring>[.k])\]\s+(?P<symbol>\S.*)"
)
# A row of the interactive call tree looks like `- 12.50% memcpy`.
TREE_ROW = re.compile(rf"[\s>]*[-+]\s+(?P<percent>{_PERCENT})%\s+(?P<symbol>[A-Za-z_]\w*)$")
_TITLES = re.compile(r"[#\s]*(?:Overhead|Children)\s")
# These cells are counts, or the address and the single letter that `perf report -v` adds.
_NOT_A_NAME = re.compile(r"\d+|0x[0-9a-f]+|.")
# One sample stands for a hundredth of a percent, which is the precision of a row.
_TOTAL_SAMPLES = 10_000
# This frame gets the share of the rows that were not pasted.
_NOT_SHOWN = Frame(function="[not shown]", module="", owner="unknown")


def _read_row(row: re.Match[str], titles: str, modules: Modules | None) -> tuple[Frame, str]:
    """Returns a row's function and its percentage. `titles` is "" if they were not pasted."""
    names = [word for word in row["columns"].split() if not _NOT_A_NAME.fullmatch(word)]
    has_binary_column = not titles or "Shared Object" in titles
    module = names[-1] if names and has_binary_column else ""
    owner: Owner = "unknown"
    if row["ring"] == "k":
        owner = "host"
    elif module:
        owner = owner_of(module, modules)
    frame = Frame(function=row["symbol"].split("  ")[0], module=module, owner=owner)

    # If there is a column "Self", it is the second, and the first includes the function's callees.
    shares = row["shares"].replace("%", " ").split()
    has_self_column = "Self" in titles if titles else len(shares) == 2
    if has_self_column and len(shares) > 1:
        return frame, shares[1]
    return frame, shares[0]


def parse(text: str, modules: Modules | None = None) -> Profile | None:
    """Returns the profile of a report's first event, or None if the text has no report.

    `modules` says which libraries belong to the enclave's runtime.
    """
    # The table of each event begins with "Samples: ".
    text = "".join(text.split("Samples: ")[:2])
    titles = next(filter(_TITLES.match, text.splitlines()), "")
    lines = [line.rstrip() for line in text.splitlines() if "%" in line]
    shares = [_read_row(row, titles, modules) for row in map(ROW.match, lines) if row]
    if not shares and (tree_rows := [row for row in map(TREE_ROW.match, lines) if row]):
        # In a piece of the call tree, each row includes the next, so only the innermost is kept.
        innermost = tree_rows[-1]
        frame = Frame(function=innermost["symbol"], module="", owner="unknown")
        shares = [(frame, innermost["percent"])]

    builder = ProfileBuilder()
    for frame, percent in shares:
        samples = round(numbers.decimal(percent) * _TOTAL_SAMPLES / 100)
        builder.add(Stack(frames=(builder.frame(frame),), samples=samples))
    shown_samples = builder.build().samples
    if not shown_samples:
        return None
    if shown_samples < _TOTAL_SAMPLES:
        samples = _TOTAL_SAMPLES - shown_samples
        builder.add(Stack(frames=(builder.frame(_NOT_SHOWN),), samples=samples))
    return builder.build()
