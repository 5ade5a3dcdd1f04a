"""Profiles a run without an enclave with `perf record`, and reads perf.data files into profiles.

The files are read through `perf script`, so perf must be installed. Throughout, `modules` says
which libraries belong to an enclave's runtime, and so are not the application's.
"""

import os
import re
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from ...core.errors import SgxprofError
from ...core.facts import EvidenceKind
from ...core.stacks import UNKNOWN, Frame, Profile, ProfileBuilder, Stack
from ..running.execution import Instrument, RunResult
from ..running.process import ProcessTree, Workspace
from ..stacks.naming import plain_symbol
from ..stacks.owners import Modules, owner_of
from . import perf_stat

# With this many samples, a share is known within 1.6 points (95%), and perf's copies of the stack,
# of 8 KiB each, take 32 MiB.
_WANTED_SAMPLES = 4000
# The limits are primes, so that sampling does not keep in step with a program's own timers.
_LOWEST_HZ = 19
_HIGHEST_HZ = 997

_LOCATION = r"(?P<address>[0-9a-f]+) (?P<symbol>.*) \((?P<path>[/\[].*)\)"
# perf prints a line for each sample, and below it an indented line for each frame. A sample that
# has no call chain has its location on its own line.
_FRAME = re.compile(rf"\t\s*{_LOCATION}")
_SAMPLE = re.compile(rf" *(?P<pid>-?\d+)(?: +{_LOCATION})? *")
# Where it is asked for and known, a frame's place in the source follows on a line of its own.
_SOURCE_LINE = re.compile(r"  (?P<file>[^\s?].*):(?P<line>[1-9]\d{0,8})(?: \(.*\))?")


def _frame(match: re.Match[str], modules: Modules | None) -> Frame:
    path = match["path"]
    if path == UNKNOWN:
        return Frame(function=UNKNOWN, module="", owner="unknown")
    module = path.rpartition("/")[2]
    if match["symbol"] == UNKNOWN:
        function = f"{module}+0x{match['address']}"
    else:
        function = plain_symbol(match["symbol"])
    return Frame(function=function, module=module, owner=owner_of(path, modules))


def parse_script(lines: Iterable[str], modules: Modules | None = None) -> Profile:
    """Reads the output of `perf script -F pid,ip,sym,dso`, with or without callers and `srcline`."""
    builder = ProfileBuilder()
    frame_by_line: dict[str, Frame] = {}
    frames: list[Frame] = []
    pid = 0

    def end_sample() -> None:
        if frames:
            indexes = [builder.frame(frame) for frame in frames]
            builder.add(Stack(frames=tuple(reversed(indexes)), samples=1, pid=pid))
            frames.clear()

    for line in lines:
        if line in frame_by_line:
            frames.append(frame_by_line[line])
        elif match := _FRAME.fullmatch(line.rstrip("\n")):
            if match["address"] != "f" * 16:  # perf marks the end of a stack with this address.
                frames.append(frame_by_line.setdefault(line, _frame(match, modules)))
        elif match := _SAMPLE.fullmatch(line.rstrip("\n")):
            end_sample()
            pid = int(match["pid"])
            if match["address"]:
                frames.append(_frame(match, modules))
        elif frames and (match := _SOURCE_LINE.fullmatch(line.rstrip("\n"))):
            frames[-1] = replace(frames[-1], file=match["file"], line=int(match["line"]))
    end_sample()
    return builder.build()


def read_file(path: Path, modules: Modules, *, with_lines: bool = False) -> Profile:
    """Returns the profile in a perf.data file."""
    fields = "pid,ip,sym,dso,srcline" if with_lines else "pid,ip,sym,dso"
    argv = ["perf", "script", "--force", "--no-inline", "-F", fields, "-i", str(path)]
    try:
        with (
            tempfile.TemporaryFile("w+", errors="replace") as stderr,
            subprocess.Popen(
                argv,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=stderr,
                text=True,
                errors="backslashreplace",
                env={**os.environ, "LC_ALL": "C"},
            ) as perf,
        ):
            assert perf.stdout
            profile = parse_script(perf.stdout, modules)
            if perf.wait():
                stderr.seek(0)
                reason = stderr.readline().strip() or f"status {perf.returncode}"
                raise SgxprofError(f"perf cannot read {path} ({reason}). Record it again.")
    except FileNotFoundError:
        raise SgxprofError(f"{path} is an ordinary perf.data. Install perf to read it.") from None
    return profile


class PerfRecord(Instrument):
    """Runs a command under `perf record`, and samples only user code, as in an enclave.

    With `windowed`, the program is a server, and is sampled only while it is under load.
    """

    wraps = True

    def __init__(
        self,
        workspace: Workspace,
        expected_cpu_s: float,
        windowed: bool,
        modules: Modules,
        *,
        kind: EvidenceKind = "native_time",
        with_lines: bool = False,
    ) -> None:
        self._kind = kind
        self._with_lines = with_lines
        self._modules = modules
        self._control = workspace.folder / "perf-control" if windowed else None
        self._output = workspace.folder / "native.data"
        wanted_hz = _WANTED_SAMPLES / max(expected_cpu_s, 1e-3)
        self._frequency_hz = round(max(_LOWEST_HZ, min(_HIGHEST_HZ, wanted_hz)))

    def wrap(self, argv: list[str]) -> list[str]:
        perf = ["perf", "record", "--no-buildid-cache", "--no-buildid"]
        perf += ["-e", "cpu-clock:u", "-F", str(self._frequency_hz), "--call-graph", "dwarf"]
        if self._control:
            # perf starts paused, and takes commands through this pipe.
            os.mkfifo(self._control)
            perf += ["-D", "-1", "--control", f"fifo:{self._control}"]
        return [*perf, "-o", str(self._output), "--", *argv]

    def window(self, process: ProcessTree, is_open: bool) -> None:
        assert self._control
        with os.fdopen(os.open(self._control, os.O_RDWR), "w") as control:
            control.write("enable\n" if is_open else "disable\n")

    def finish(self, result: RunResult) -> None:
        if result.run.stopped:
            return
        try:
            profile = read_file(self._output, self._modules, with_lines=self._with_lines)
        except SgxprofError:
            result.problem = result.problem or perf_stat.refusal(result.log_text)
            return
        profile.period_s = 1 / self._frequency_hz
        if self._control:
            for stack in profile.stacks:
                stack.phase = "load"
        result.profiles[self._kind] = profile

    def close(self) -> None:
        for path in filter(None, (self._output, self._control)):
            path.unlink(missing_ok=True)
