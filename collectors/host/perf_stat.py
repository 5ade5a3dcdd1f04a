"""`perf stat`: running it on a process tree, and reading its three formats."""

from __future__ import annotations

import contextlib
import os
import re
import select
import signal
import subprocess
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...core.facts import Run
from ..running import numbers
from ..running.execution import Instrument, RunResult
from ..running.process import ProcessTree, Workspace, probe

_INSTALL = (
    "Install perf 5.9 or later: linux-perf on Debian, linux-tools-$(uname -r) on Ubuntu, or perf "
    "on RHEL and Fedora."
)
_ALLOW = (
    "Allow it with `sudo sysctl kernel.perf_event_paranoid=2`. A container needs --cap-add "
    "PERFMON, or before Docker 23 and with most Podmans --cap-add SYS_ADMIN."
)
# What perf says when it refuses, what that means, and the remedy.
_REFUSALS = (
    ("is not installed", "perf is not installed", _INSTALL),
    (
        "perf not found for kernel|is not installed for|You may need to install",
        "the installed perf is for another kernel",
        "Install the tools of the running one: linux-tools-$(uname -r) on Ubuntu.",
    ),
    ("unknown option .control", "perf is older than 5.9", _INSTALL),
    (
        "Access to performance monitoring|perf_event_paranoid|No permission|not permitted",
        "perf may not watch programs here",
        _ALLOW,
    ),
    (
        "Permission error mapping pages",
        "perf may not lock enough memory",
        "Raise kernel.perf_event_mlock_kb with sysctl.",
    ),
    (
        "No space left on device|failed to write perf data",
        "perf filled the disk",
        "Free some space.",
    ),
    (
        "Function not implemented|No CONFIG_PERF_EVENTS",
        "this kernel or sandbox has no perf events",
        "Use one that has.",
    ),
)
# `minor-faults` is left out on purpose: it misses faults that become signals.
_EVENTS = "task-clock,page-faults,context-switches"
# Fine enough to tell waiting from working; each reading interrupts the enclave once.
_INTERVAL_MS = 50
_ATTACH_TIMEOUT_S = 10

_EVENT = r"(?P<event>[A-Za-z][\w:/.=-]*)"
_UNIT = r"(?P<unit>msec|ns|)"
_VALUE = rf"(?P<value>{numbers.DECIMAL}|{numbers.COUNT})"
_FORMATS = [
    re.compile(pattern)
    for pattern in (
        rf'(?:"interval" ?: ?(?P<time>\d+[.,]\d+), ?)?"counter-value" ?: ?"{_VALUE}", ?'
        rf'"unit" ?: ?"{_UNIT}", ?"event" ?: ?"{_EVENT}"',
        r"^\s*(?:(?P<time>\d+[.,]\d{9})[,;\t])?(?P<value>\d+(?:[.,]\d+)?)"
        rf"[,;\t]{_UNIT}[,;\t]{_EVENT}(?:[,;\t]|$)",
        rf"^[\s>]*(?:(?P<time>\d+[.,]\d{{9}})\s+)?{_VALUE}\s+(?:{_UNIT}\s+)?{_EVENT}"
        r"(?:\s+\((?P<old_unit>msec)\))?\s*(?:[#(]|$)",
    )
]
_ELAPSED = re.compile(rf"({numbers.DECIMAL})(?: \+- \S+)?\s+seconds time elapsed")
_MODIFIERS = re.compile(r":[ukhGHp]+$")
_SWITCHES = ("context-switches", "cs")
_TITLE = "Performance counter stats for"


class EventCount(NamedTuple):
    event: str
    value: float  # times are in seconds
    time_s: float | None  # the end of its interval


def readings(text: str) -> Iterator[EventCount]:
    """Events that were not supported or not counted are absent, not zero."""
    for line in text.splitlines():
        match = next(filter(None, (pattern.search(line) for pattern in _FORMATS)), None)
        if not match:
            continue
        event = _MODIFIERS.sub("", match["event"])
        # A switch happens in the kernel, so a count of user mode alone is always 0.
        if event in _SWITCHES and "k" not in (match["event"].partition(":")[2] or "k"):
            continue
        is_json = '"' in match[0]
        if "msec" in (match["unit"], match.groupdict().get("old_unit")):
            value = numbers.decimal(match["value"]) / 1e3
        else:
            value = (numbers.decimal if is_json else numbers.count)(match["value"])
            if event in ("task-clock", "cpu-clock", "duration_time"):
                value /= 1e9
        yield EventCount(event, value, numbers.decimal(match["time"]) if match["time"] else None)


def read(text: str, run: Run) -> bool:
    """Fill in what the text has. False if it is not perf stat's."""
    totals: dict[str, float] = defaultdict(float)
    busy_s, last_s = 0.0, 0.0
    for event, value, time_s in readings(text):
        totals[event] = totals[event] + value if time_s else value
        if event == "task-clock" and time_s:
            busy_s, last_s = busy_s + min(value, time_s - last_s), time_s
    elapsed = _ELAPSED.search(text)
    if elapsed or "duration_time" in totals:
        run.wall_s = numbers.decimal(elapsed[1]) if elapsed else totals["duration_time"]
    run.cpu_s = totals.get("task-clock", totals.get("cpu-clock", run.cpu_s))
    run.busy_s = busy_s or run.busy_s
    for field, names in (
        ("faults", ("page-faults", "faults")),
        ("context_switches", _SWITCHES),
    ):
        for name in totals.keys() & names:
            setattr(run, field, round(totals[name]))
            run.by_perf |= field == "faults"
    known = totals.keys() & {*_EVENTS.split(","), "cpu-clock", "cycles", "instructions", "faults"}
    return bool(known or elapsed or _TITLE in text)


def refusal(said: str) -> tuple[str, str] | None:
    """The reason and the remedy, if perf's message is a known one."""
    known = ((reason, cure) for mark, reason, cure in _REFUSALS if re.search(mark, said, re.I))
    return next(known, None)


def problem() -> str | None:
    """With the options that a run needs: an older perf counts, but cannot be told when."""
    reader, writer = os.pipe()
    try:
        argv = ("perf", "stat", "-e", _EVENTS, "--control", f"fd:{reader}", "true")
        return probe(*argv, pass_fds=(reader,), diagnose=refusal)
    finally:
        os.close(reader)
        os.close(writer)


def remedy(problem: str) -> str:
    known = (cure for _, reason, cure in _REFUSALS if reason == problem)
    return next(known, "Make `perf stat true` work first.")


class PerfStat(Instrument):
    """Attaches from the side, so that the exit status, environment and wall time stay untouched."""

    def __init__(
        self, workspace: Workspace, events: Sequence[str] = (_EVENTS,), windowed: bool = False
    ) -> None:
        self._workspace, self._events, self._windowed = workspace, ",".join(events), windowed
        self._output = workspace.folder / f"perf-stat-{id(self)}.txt"
        self._resources = contextlib.ExitStack()
        self._perf: ProcessTree | None = None

    def attach(self, process: ProcessTree) -> None:
        self.watch([process.pid], enabled=not self._windowed)

    def window(self, process: ProcessTree, is_open: bool) -> None:
        if self._perf:
            self._command("enable" if is_open else "disable")

    def watch(self, pids: list[int], enabled: bool = True) -> None:
        command_in, self._commands = os.pipe()
        self._acks, ack_out = os.pipe()
        for fd in (self._commands, self._acks):
            self._resources.callback(os.close, fd)
        argv = ["perf", "stat", "-x;", "-e", self._events, "-I", str(_INTERVAL_MS), "-D", "-1"]
        argv += ["--control", f"fd:{command_in},{ack_out}", "-p", ",".join(map(str, pids))]
        try:
            perf = ProcessTree(
                self._workspace,
                [*argv, "-o", str(self._output)],
                stdio=(subprocess.DEVNULL,) * 3,
                env={**os.environ, "LC_ALL": "C"},
                pass_fds=(command_in, ack_out),
            )
        finally:
            os.close(command_in)
            os.close(ack_out)
        self._resources.enter_context(perf)
        if self._command("enable" if enabled else "disable"):
            self._perf = perf

    def _command(self, word: str) -> bool:
        with contextlib.suppress(BrokenPipeError):
            os.write(self._commands, f"{word}\n".encode())
            ready = select.select([self._acks], [], [], _ATTACH_TIMEOUT_S)[0]
            return bool(ready and os.read(self._acks, 16))
        return False

    def finish(self, result: RunResult) -> None:
        if not self._perf:
            result.warnings.append(
                "perf could not attach, so CPU time leaves out child enclaves. `sgxprof doctor` "
                "says why."
            )
            return
        result.raw["perf-stat.txt"] = text = self.stop()
        read(text, result.run)

    def stop(self) -> str:
        """Returns what perf printed."""
        if not self._perf:
            return ""
        self._perf.send(signal.SIGINT)
        self._perf.wait(_ATTACH_TIMEOUT_S)
        return self._output.read_text(errors="replace")

    def close(self) -> None:
        self._resources.close()
        self._output.unlink(missing_ok=True)
