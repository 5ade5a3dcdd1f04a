"""Counts a process tree's CPU time, page faults, context switches and more with `perf stat`.

The module also reads perf stat's output in its plain, CSV and JSON formats, whether sgxprof ran
perf or a user pasted the text, and explains the errors with which perf refuses to work.
"""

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
from . import hardware_counters

_INSTALL = (
    "Install perf 5.9 or later: linux-perf on Debian, linux-tools-$(uname -r) on Ubuntu, or perf "
    "on RHEL and Fedora."
)
_ALLOW = (
    "Allow it with `sudo sysctl kernel.perf_event_paranoid=2`. A container needs --cap-add "
    "PERFMON, or before Docker 23 and with most Podmans --cap-add SYS_ADMIN."
)
# Each entry has a pattern for one of perf's errors, the reason in plain words, and the remedy.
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
# perf reads its counters this often. That is enough to tell waiting from working, and each reading
# interrupts the enclave once.
_INTERVAL_MS = 50
_ATTACH_TIMEOUT_S = 10

_EVENT = r"(?P<event>[A-Za-z][\w:/.=-]*)"
_UNIT = r"(?P<unit>msec|ns|)"
_VALUE = rf"(?P<value>{numbers.DECIMAL}|{numbers.COUNT})"
# These match a row of the JSON format, of the CSV format and of the plain format.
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
_CLOCKS = ("task-clock", "cpu-clock", "duration_time")
_SWITCHES = ("context-switches", "cs")
# These match the percentage of the time for which an event was counted, in the same three formats.
_RUNNING = re.compile(
    r'"pcnt-running" ?: ?(\d+[.,]\d+)|[,;\t]\d+[,;\t](\d+[.,]\d\d)(?:[,;\t]|$)|\((\d+[.,]\d+)%\)'
)
_TITLE = "Performance counter stats for"
# A counter that went backwards gives a difference near 2^64. No real count is near this one.
_WRAPPED_COUNT = 1 << 62
# A software counter runs all the time, apart from this share for rounding.
_RUNNING_TOLERANCE = 0.001
_SCRAMBLED = (
    "perf's counts were impossible, as they are under `perf record -s`, so CPU time and page faults "
    "are the kernel's, which leave out child enclaves. Record without another profiler around it."
)


class EventCount(NamedTuple):
    """One row of perf stat's output."""

    event: str
    value: float  # A count, or for a clock the time in seconds.
    time_s: float | None  # The end of the row's interval, or None for the total of a whole run.
    running_share: float  # The counter ran for this share of the time.


def _running_share(rest_of_row: str) -> float:
    match = _RUNNING.search(rest_of_row)
    return numbers.decimal(match[match.lastindex or 0]) / 100 if match else 1


def readings(text: str) -> Iterator[EventCount]:
    """Yields the rows in a text. An event that was not supported or not counted has none."""
    for line in text.splitlines():
        match = next(filter(None, (pattern.search(line) for pattern in _FORMATS)), None)
        if not match:
            continue
        event = _MODIFIERS.sub("", match["event"])
        # A switch happens in the kernel, so a count of user mode alone is always 0.
        modifiers = match["event"].partition(":")[2]
        if event in _SWITCHES and modifiers and "k" not in modifiers:
            continue
        is_json = '"' in match[0]
        if "msec" in (match["unit"], match.groupdict().get("old_unit")):
            value = numbers.decimal(match["value"]) / 1e3
        else:
            value = numbers.decimal(match["value"]) if is_json else numbers.count(match["value"])
            if event in _CLOCKS:
                value /= 1e9
        running_share = _running_share(line[match.end("event") :])
        if hardware_counters.is_of_one_kind_of_core(event):
            # perf scales each kind's count up to the whole run, so their sum would be too large.
            value *= running_share
        time_s = numbers.decimal(match["time"]) if match["time"] else None
        yield EventCount(event=event, value=value, time_s=time_s, running_share=running_share)


def _has_wrapped(row: EventCount) -> bool:
    return row.value * (1e9 if row.event in _CLOCKS else 1) >= _WRAPPED_COUNT


def is_scrambled(text: str) -> bool:
    """Says whether the counts of a perf that sgxprof started cannot be true.

    Under `perf record -s` the kernel swaps the values of unrelated counters, with their running
    times. Many of the wrong values look plausible, so one sign of that condemns them all.
    """
    for row in readings(text):
        is_software = row.event in _EVENTS.split(",") or "syscalls:" in row.event
        if _has_wrapped(row) or (is_software and abs(row.running_share - 1) > _RUNNING_TOLERANCE):
            return True
    return False


def read(text: str, run: Run) -> bool:
    """Fills in a run's figures from a text, and says whether the text has perf stat's output."""
    totals: dict[str, float] = defaultdict(float)
    busy_s = 0.0
    interval_start_s = 0.0
    rows = list(readings(text))
    if any(map(_has_wrapped, rows)):
        rows = []
    for event, value, interval_end_s, _ in rows:
        if not interval_end_s:
            totals[event] = value
            continue
        totals[event] += value
        if event == "task-clock":
            # However many threads ran, the program was busy for at most the whole interval.
            busy_s += min(value, interval_end_s - interval_start_s)
            interval_start_s = interval_end_s

    elapsed = _ELAPSED.search(text)
    if elapsed:
        run.wall_s = numbers.decimal(elapsed[1])
    elif "duration_time" in totals:
        run.wall_s = totals["duration_time"]
    run.cpu_s = totals.get("task-clock", totals.get("cpu-clock", run.cpu_s))
    if busy_s:
        run.busy_s = busy_s
    for event, total in totals.items():
        if event in ("page-faults", "faults"):
            run.faults = round(total)
            run.by_perf = True
        elif event in _SWITCHES:
            run.context_switches = round(total)
    run.hardware = hardware_counters.from_totals(totals) or run.hardware
    usual_events = {*_EVENTS.split(","), "cpu-clock", "cycles", "instructions", "faults"}
    return bool(totals.keys() & usual_events or elapsed or _TITLE in text)


def refusal(stderr: str) -> tuple[str, str] | None:
    """Returns the reason and the remedy for an error that perf printed, if it is a known one."""
    for pattern, reason, advice in _REFUSALS:
        if re.search(pattern, stderr, re.IGNORECASE):
            return reason, advice
    return None


def problem() -> str | None:
    """Returns why perf stat cannot be used here, or None if it can.

    The trial includes --control, which runs need for starting and stopping, and an old perf lacks.
    """
    reader, writer = os.pipe()
    try:
        argv = ("perf", "stat", "-e", _EVENTS, "--control", f"fd:{reader}", "true")
        return probe(*argv, pass_fds=(reader,), diagnose=refusal)
    finally:
        os.close(reader)
        os.close(writer)


def remedy(problem: str) -> str:
    """Returns what the user can do about a reason that the function `problem` gave."""
    for _, reason, advice in _REFUSALS:
        if reason == problem:
            return advice
    return "Make `perf stat true` work first."


class PerfStat(Instrument):
    """Attaches perf stat to a run, and adds its counts to the run's result.

    perf is not put in front of the command, so the exit status, the environment and the wall time
    stay untouched. With `windowed`, the program is a server, and only its load is counted.
    Without `events`, it counts the usual ones, and the CPU's own where the machine has them.
    """

    def __init__(
        self, workspace: Workspace, events: Sequence[str] = (), windowed: bool = False
    ) -> None:
        self._workspace = workspace
        self._events = ",".join(events or (_EVENTS, *hardware_counters.events()))
        self._windowed = windowed
        self._output = workspace.folder / f"perf-stat-{id(self)}.txt"
        self._resources = contextlib.ExitStack()
        self._perf: ProcessTree | None = None

    def attach(self, process: ProcessTree) -> None:
        self.watch([process.pid], enabled=not self._windowed)

    def window(self, process: ProcessTree, is_open: bool) -> None:
        if self._perf:
            self._send_command("enable" if is_open else "disable")

    def watch(self, pids: list[int], enabled: bool = True) -> None:
        """Starts perf on some processes. It reads commands from a pipe, and confirms on another."""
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
        if self._send_command("enable" if enabled else "disable"):
            self._perf = perf

    def _send_command(self, word: str) -> bool:
        """Sends perf a command, and says whether it was acknowledged in time."""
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
        text = self.stop()
        result.raw["perf-stat.txt"] = text
        if is_scrambled(text):
            result.warnings.append(_SCRAMBLED)
        else:
            read(text, result.run)

    def stop(self) -> str:
        """Ends perf, and returns what it printed."""
        if not self._perf:
            return ""
        self._perf.send(signal.SIGINT)
        self._perf.wait(_ATTACH_TIMEOUT_S)
        return self._output.read_text(errors="replace")

    def close(self) -> None:
        self._resources.close()
        self._output.unlink(missing_ok=True)
