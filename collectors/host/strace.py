"""Counts a run's system calls on the host with strace, and reads the tables of `strace -c`.

An enclave has to leave for each of these calls, so they can be counted even for a production
enclave, whose inside is hidden. The tables may be sgxprof's own, or pasted by a user.
"""

import re
from collections import Counter

from ...core.facts import Run
from ..running import numbers
from ..running.execution import Instrument, RunResult
from ..running.lines import lines_between
from ..running.process import ProcessTree, Workspace, probe
from . import syscall_names

# This tells the user what to do if `problem` finds one.
REMEDY = "Install strace; a container also needs --cap-add SYS_PTRACE."

_TITLES = re.compile(
    r"%\s?time|seconds|usecs/call|calls|errors|syscall|shortest|longest|wall-(?:total|min|max|avg)"
)
_DEFAULT_COLUMNS = ["% time", "seconds", "usecs/call", "calls", "errors", "syscall"]
_DEFAULT_ROW = re.compile(r"\d+[.,]\d\d \d+[.,]\d{6} \d+ \d+( \d+)? [a-z_]\w*")
_CALL = re.compile(r"\d+ +(\w+)\(")
_NAME = re.compile(r"[a-z_][a-z0-9_]*")
_NUMBER = re.compile(rf"{numbers.DIGITS}(?:[.,]{numbers.DIGITS})?")


def titles_of(line: str) -> list[str] | None:
    """Returns the titles of the columns, if the line is the head of a table."""
    titles = _TITLES.findall(line) if "syscall" in line else []
    return titles if "calls" in titles and titles.count("syscall") == 1 else None


def row_of(line: str, titles: list[str] | None) -> dict[str, str] | None:
    """Returns the cells of a line by their titles, or None if the line is not a row.

    An excerpt may lack the titles. A row is then recognised only in strace's default layout.
    """
    cells = line.lstrip("> \t").split()
    if titles:
        layout = titles
    elif _DEFAULT_ROW.fullmatch(" ".join(cells)):
        layout = _DEFAULT_COLUMNS
    else:
        return None
    if len(cells) == len(layout) - 1:  # The cell for errors is blank if there were none.
        layout = [title for title in layout if title != "errors"]
    if not cells or len(cells) != len(layout):
        return None
    for title, cell in zip(layout, cells, strict=True):
        pattern = _NAME if title == "syscall" else _NUMBER
        if not pattern.fullmatch(cell):
            return None
    return dict(zip(layout, cells, strict=True))


def _sum_tables(text: str) -> tuple[dict[str, int], dict[str, int]]:
    """Returns the calls and the errors by name, summed over all tables. Totals may be cut off."""
    sums: dict[str, dict[str, int]] = {"calls": {}, "errors": {}}
    titles: list[str] | None = None
    for line in text.splitlines():
        titles = titles_of(line) or titles
        row = row_of(line, titles)
        if row and row["syscall"] != "total":
            name = syscall_names.public(row["syscall"])
            for column, by_call in sums.items():
                if row.get(column, "").isdecimal():
                    by_call[name] = by_call.get(name, 0) + int(row[column])
    return sums["calls"], sums["errors"]


def parse(text: str) -> dict[str, int]:
    """Returns the number of calls of each name in a text's tables."""
    calls, _ = _sum_tables(text)
    return calls


def read(text: str, run: Run) -> bool:
    """Fills in a run's system calls from a text, and says whether the text has a table."""
    calls, errors = _sum_tables(text)
    if calls:
        run.syscalls = calls
        run.failed_syscalls = errors
    return bool(calls)


def problem() -> str | None:
    """Returns why strace cannot be used here, or None if it can."""
    return probe("strace", "-f", "-c", "-o", "/dev/null", "true")


class Strace(Instrument):
    """Runs a command under strace, and adds the counts of its calls to the run's result.

    With `windowed`, the program is a server, and only the calls under load count. strace cannot
    reset its table, so it then lists each call, and the lines from that period are counted.
    """

    wraps = True

    def __init__(self, workspace: Workspace, windowed: bool) -> None:
        self._output = workspace.folder / "strace.txt"
        self._windowed = windowed
        self._load_offsets: list[int] = []  # The file's size at the load's start and at its end.

    def wrap(self, argv: list[str]) -> list[str]:
        self._output.write_text("")
        mode = ["-qq", "-e", "raw=all", "-e", "signal=none"] if self._windowed else ["-c"]
        return ["strace", "-f", *mode, "-o", str(self._output), "--", *argv]

    def window(self, process: ProcessTree, is_open: bool) -> None:
        self._load_offsets.append(self._output.stat().st_size)

    def finish(self, result: RunResult) -> None:
        if not self._windowed:
            text = self._output.read_text(errors="replace")
            result.raw["strace.txt"] = text
            read(text, result.run)
        elif len(self._load_offsets) == 2:
            start, end = self._load_offsets
            calls = map(_CALL.match, lines_between(self._output, start, end))
            result.run.syscalls = dict(Counter(call[1] for call in calls if call))

    def close(self) -> None:
        self._output.unlink(missing_ok=True)
