"""`strace -c`: the host's system calls, which even a production enclave cannot hide."""

import re

from ..core.facts import Run
from .execution import Instrument, Result
from .process import Workspace, probe

REMEDY = "Install strace; a container also needs --cap-add SYS_PTRACE."

_TITLES = re.compile(r"% ?time|seconds|usecs/call|calls|errors|syscall|shortest|longest|wall-\w+")
_DEFAULT_COLUMNS = ["% time", "seconds", "usecs/call", "calls", "errors", "syscall"]
_DEFAULT_ROW = re.compile(r"\d+[.,]\d\d \d+[.,]\d{6} \d+ \d+( \d+)? [a-z_]\w*")
_NAME = re.compile(r"[a-z_][a-z0-9_]*")


def parse(text: str) -> dict[str, int]:
    """Calls by name, summed over tables. The total row is not needed, so it may be cut off."""
    calls: dict[str, int] = {}
    columns: list[str] | None = None
    for line in text.splitlines():
        cells = line.lstrip("> \t").split()
        titles = _TITLES.findall(line)
        if "calls" in titles and "syscall" in titles:
            columns = titles
            continue
        # An excerpt may lack the titles.
        layout = columns or (_DEFAULT_COLUMNS if _DEFAULT_ROW.fullmatch(" ".join(cells)) else [])
        if len(cells) == len(layout) - 1:  # errors are blank when there were none
            layout = [title for title in layout if title != "errors"]
        row = dict(zip(layout, cells, strict=True)) if len(layout) == len(cells) else {}
        name = row.get("syscall", "")
        if _NAME.fullmatch(name) and name != "total" and row["calls"].isdecimal():
            calls[name] = calls.get(name, 0) + int(row["calls"])
    return calls


def read(text: str, run: Run) -> bool:
    calls = parse(text)
    run.syscalls = calls or run.syscalls
    return bool(calls)


def problem() -> str | None:
    return probe("strace", "-f", "-c", "-o", "/dev/null", "true")


class Strace(Instrument):
    def __init__(self, workspace: Workspace) -> None:
        self._output = workspace.folder / "strace.txt"

    def wrap(self, argv: list[str]) -> list[str]:
        self._output.write_text("")
        return ["strace", "-f", "-c", "-o", str(self._output), "--", *argv]

    def finish(self, result: Result) -> None:
        result.raw["strace.txt"] = text = self._output.read_text(errors="replace")
        read(text, result.run)
