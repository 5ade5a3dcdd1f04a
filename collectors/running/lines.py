"""The lines of a log, and the note that stands for those which were left out."""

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
    shortened = f", and parts of {parts}" if parts else ""
    return f"[sgxprof left out {lines} line{'' if lines == 1 else 's'}{shortened}]\n"


def lines_between(path: Path, start: int, end: int) -> Iterator[str]:
    """A note takes the place of a line that is too long to be a tool's."""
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
    """The first and last lines of a log. They may hold the program's data."""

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

    log: Log
    text: str
    saw_enclave: bool = False


def read_plain(lines: Iterable[str]) -> ParsedLog:
    ends = Ends()
    for line in lines:
        ends.add(line)
    return ParsedLog(Log(), ends.text)
