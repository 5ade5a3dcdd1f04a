"""Reads the lines of a log within limits, however large or odd the log is.

Where lines are left out, a note in square brackets takes their place and says how many.
"""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from ...core.facts import Log

# In characters. Of the tools' own lines, only commands and C++ symbols come near it.
LONGEST_LINE = 1 << 16
_KEPT_LINES = 500  # at each end of a log

NOTE = re.compile(
    r"\[sgxprof left out (?P<lines>\d{1,20}) lines?(?:, and parts of (?P<parts>\d{1,20}))?\]"
)


def note(lines: int, parts: int = 0) -> str:
    """Returns the note for this many lines that were left out, and this many that were shortened."""
    shortened = f", and parts of {parts}" if parts else ""
    return f"[sgxprof left out {lines} line{'' if lines == 1 else 's'}{shortened}]\n"


def lines_between(path: Path, start: int, end: int) -> Iterator[str]:
    """Yields the lines between two byte offsets, with a note for each that is too long."""
    with path.open("rb") as file:
        file.seek(start)
        while start < end and (line := file.readline(LONGEST_LINE + 1)):
            start += len(line)
            if len(line) <= LONGEST_LINE or line.endswith(b"\n"):
                yield line.decode(errors="replace")
                continue
            while start < end and line and not line.endswith(b"\n"):
                start += len(line := file.readline(LONGEST_LINE))
            yield note(1)


class Ends:
    """Collects the first and last lines of a log. They may hold the program's data."""

    def __init__(self) -> None:
        self._head: list[str] = []
        self._tail: deque[str] = deque(maxlen=_KEPT_LINES)
        self._lines = 0

    def add(self, line: str) -> None:
        self._lines += 1
        (self._head if len(self._head) < _KEPT_LINES else self._tail).append(line)

    @property
    def text(self) -> str:
        between = self._lines - len(self._head) - len(self._tail)
        return "".join([*self._head, note(between) if between else "", *self._tail])


class ParsedLog(NamedTuple):
    """What a run's standard error and log file say."""

    log: Log  # the runtime's counters and known messages
    text: str  # the first and last lines
    saw_enclave: bool = False  # The log shows that an enclave was started.


def read_plain(lines: Iterable[str]) -> ParsedLog:
    """Keeps the ends of a log in which no runtime's messages are expected."""
    ends = Ends()
    for line in lines:
        ends.add(line)
    return ParsedLog(Log(), ends.text)
