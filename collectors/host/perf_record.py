"""Ordinary perf.data files, read through perf, and the profile of a native run."""

import os
import re
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path

from ...core.errors import SgxprofError
from ...core.stacks import UNKNOWN, Frame, Profile, ProfileBuilder, Stack
from ..running.execution import Instrument, RunResult
from ..running.process import ProcessTree, Workspace
from ..stacks.naming import plain_symbol
from ..stacks.owners import Modules, owner_of
from . import perf_stat

# Enough for shares within a few percent, and 32 MiB of stack copies.
_WANTED_SAMPLES = 4000
_FREQUENCY_HZ = (19, 997)

_PLACE = r"(?P<address>[0-9a-f]+) (?P<symbol>.*) \((?P<path>[/\[].*)\)"
_FRAME = re.compile(rf"\t\s*{_PLACE}")
_SAMPLE = re.compile(rf" *(?P<pid>-?\d+)(?: +{_PLACE})? *")


def _frame(match: re.Match[str], own: Modules | None) -> Frame:
    path, name = match["path"], match["path"].rpartition("/")[2]
    if path == UNKNOWN:
        return Frame(UNKNOWN, "", "unknown")
    known = match["symbol"] != UNKNOWN
    function = plain_symbol(match["symbol"]) if known else f"{name}+0x{match['address']}"
    return Frame(function, name, owner_of(path, own))


def parse_script(lines: Iterable[str], own: Modules | None = None) -> Profile:
    """Read `perf script -F pid,ip,sym,dso`, with or without call chains."""
    builder = ProfileBuilder()
    seen: dict[str, int] = {}
    frames: list[int] = []
    pid = 0

    def flush() -> None:
        if frames:
            builder.add(Stack(tuple(reversed(frames)), 1, pid))
            frames.clear()

    for line in lines:
        if line in seen:
            frames.append(seen[line])
        elif match := _FRAME.fullmatch(line.rstrip("\n")):
            if match["address"] != "f" * 16:  # perf's mark for the end of a stack
                frames.append(seen.setdefault(line, builder.frame(_frame(match, own))))
        elif match := _SAMPLE.fullmatch(line.rstrip("\n")):
            flush()
            pid = int(match["pid"])
            if match["address"]:
                frames.append(builder.frame(_frame(match, own)))
    flush()
    return builder.build()


def read_file(path: Path, own: Modules) -> Profile:
    argv = ["perf", "script", "--force", "--no-inline", "-F", "pid,ip,sym,dso", "-i", str(path)]
    try:
        with (
            tempfile.TemporaryFile("w+", errors="replace") as complaints,
            subprocess.Popen(
                argv,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=complaints,
                text=True,
                errors="backslashreplace",
                env={**os.environ, "LC_ALL": "C"},
            ) as perf,
        ):
            assert perf.stdout
            profile = parse_script(perf.stdout, own)
            if perf.wait():
                complaints.seek(0)
                reason = complaints.readline().strip() or f"status {perf.returncode}"
                raise SgxprofError(f"perf cannot read {path} ({reason}). Record it again.")
    except FileNotFoundError:
        raise SgxprofError(f"{path} is an ordinary perf.data. Install perf to read it.") from None
    return profile


class PerfRecord(Instrument):
    """Samples user code only, as a profiler inside an enclave does."""

    wraps = True

    def __init__(
        self, workspace: Workspace, expected_cpu_s: float, windowed: bool, own: Modules
    ) -> None:
        self._own = own
        self._control = workspace.folder / "perf-control" if windowed else None
        self._output = workspace.folder / "native.data"
        low, high = _FREQUENCY_HZ
        self._frequency = round(max(low, min(high, _WANTED_SAMPLES / max(expected_cpu_s, 1e-3))))

    def wrap(self, argv: list[str]) -> list[str]:
        paused = []
        if self._control:
            os.mkfifo(self._control)
            paused = ["-D", "-1", "--control", f"fifo:{self._control}"]
        return [
            *("perf", "record", "--no-buildid-cache", "--no-buildid"),
            *("-e", "cpu-clock:u", "-F", str(self._frequency), "--call-graph", "dwarf"),
            *(*paused, "-o", str(self._output), "--", *argv),
        ]

    def window(self, process: ProcessTree, is_open: bool) -> None:
        assert self._control
        with os.fdopen(os.open(self._control, os.O_RDWR), "w") as control:
            control.write("enable\n" if is_open else "disable\n")

    def finish(self, result: RunResult) -> None:
        if result.run.stopped:
            return
        try:
            result.profiles["native_time"] = profile = read_file(self._output, self._own)
        except SgxprofError:
            result.problem = result.problem or perf_stat.refusal(result.log_text)
            return
        profile.period_s = 1 / self._frequency
        for stack in profile.stacks if self._control else ():
            stack.phase = "load"

    def close(self) -> None:
        for path in filter(None, (self._output, self._control)):
            path.unlink(missing_ok=True)
