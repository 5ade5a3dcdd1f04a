"""Rewrites the table of `hyperfine --export-markdown` as hyperfine's ordinary output.

The reader of that output then needs no second format. The table may be Markdown, or may have been
copied from a rendered page, with tabs between its cells.
"""

import re

from ..running import numbers

# This pattern matches the first two titles of the table.
MARK = r"Command[\s|]+Mean \["
_TITLES = re.compile(rf"[\s|]*{MARK}(?P<unit>s|ms|\u03bcs)\]")
_UNESCAPED_BAR = re.compile(r"(?<!\\)\|")
_MEAN = re.compile(rf"({numbers.DIGITS}[.,]{numbers.DIGITS})(?: \u00b1 [\d.,]+)?")


class HyperfineTable:
    """Is shown each line of a text in turn, and remembers whether it is inside a table."""

    def __init__(self) -> None:
        self._unit: str | None = None  # The unit of the table's times, or None outside a table.

    def as_printed(self, line: str) -> list[str]:
        """Returns the two lines that hyperfine prints for a row, and any other line unchanged."""
        if titles := _TITLES.match(line):
            self._unit = titles["unit"]
        elif self._unit and line.strip("|:- \t"):
            row = line.strip()
            cells = _UNESCAPED_BAR.split(row[1:]) if row.startswith("|") else row.split("\t")
            if len(cells) > 1 and (mean := _MEAN.fullmatch(cells[1].strip())):
                command = cells[0].strip("` \t").replace("\\|", "|")
                return [
                    f"Benchmark 1: {command}",
                    f"Time (mean \u00b1 \u03c3): {mean[1]} {self._unit}",
                ]
            self._unit = None
        return [line]
