"""`strace -c`: the host's system calls, which even a production enclave cannot hide."""

import re
from collections import Counter

from ...core.facts import Run
from ..running import numbers
from ..running.execution import Instrument, RunResult
from ..running.lines import lines_between
from ..running.process import ProcessTree, Workspace, probe
from . import syscall_names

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
    titles = _TITLES.findall(line) if "syscall" in line else []
    return titles if "calls" in titles and titles.count("syscall") == 1 else None


def row_of(line: str, titles: list[str] | None) -> dict[str, str] | None:
    """The cells by title, if the line is a row. An excerpt may lack the titles."""
    cells = line.lstrip("> \t").split()
    layout = titles or (_DEFAULT_COLUMNS if _DEFAULT_ROW.fullmatch(" ".join(cells)) else [])
    if len(cells) == len(layout) - 1:  # errors are blank when there were none
        layout = [title for title in layout if title != "errors"]
    if not cells or len(cells) != len(layout):
        return None
    pairs = list(zip(layout, cells, strict=True))
    fits = ((_NAME if title == "syscall" else _NUMBER).fullmatch(cell) for title, cell in pairs)
    return dict(pairs) if all(fits) else None


def _tables(text: str) -> tuple[dict[str, int], dict[str, int]]:
    """Calls and errors, summed over tables. The total row is not needed, so it may be cut off."""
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
    return _tables(text)[0]


def read(text: str, run: Run) -> bool:
    calls, errors = _tables(text)
    if calls:
        run.syscalls, run.failed_syscalls = calls, errors
    return bool(calls)


def problem() -> str | None:
    return probe("strace", "-f", "-c", "-o", "/dev/null", "true")


class Strace(Instrument):
    """A summary cannot be reset, so for a server each call is listed, and the load's are counted."""

    wraps = True

    def __init__(self, workspace: Workspace, windowed: bool) -> None:
        self._output = workspace.folder / "strace.txt"
        self._windowed = windowed
        self._marks: list[int] = []

    def wrap(self, argv: list[str]) -> list[str]:
        self._output.write_text("")
        mode = ["-qq", "-e", "raw=all", "-e", "signal=none"] if self._windowed else ["-c"]
        return ["strace", "-f", *mode, "-o", str(self._output), "--", *argv]

    def window(self, process: ProcessTree, is_open: bool) -> None:
        self._marks.append(self._output.stat().st_size)

    def finish(self, result: RunResult) -> None:
        if not self._windowed:
            result.raw["strace.txt"] = text = self._output.read_text(errors="replace")
            read(text, result.run)
        elif len(self._marks) == 2:
            calls = map(_CALL.match, lines_between(self._output, *self._marks))
            result.run.syscalls = dict(Counter(call[1] for call in calls if call))

    def close(self) -> None:
        self._output.unlink(missing_ok=True)
