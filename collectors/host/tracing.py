"""Counts the system calls of processes that we did not start."""

from __future__ import annotations

import contextlib
import signal
import subprocess
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ..running.process import ProcessTree, Workspace, probe
from . import perf_stat, strace

_ANY = "raw_syscalls:sys_enter"
_PREFIX = "syscalls:sys_enter_"
_TRACEPOINT_NAMES = {"fstat": "newfstat", "stat": "newstat"}
_DETACH_S = 30


@dataclass
class Counted:
    calls: dict[str, int] | None = None
    slowed: bool = False
    seconds: float = 0


def has_tracepoints() -> bool:
    return probe("perf", "stat", "-e", _ANY, "true") is None


@contextlib.contextmanager
def with_tracepoints(
    workspace: Workspace, pids: list[int], names: Iterable[str] | None
) -> Iterator[Counted]:
    """Calls by name, or with None all of them as `total`. The result is filled in at the end."""
    events = (
        {_ANY: "total"}
        if names is None
        else {_PREFIX + _TRACEPOINT_NAMES.get(n, n): n for n in names}
    )
    counted = Counted()
    with contextlib.closing(perf_stat.PerfStat(workspace, list(events))) as perf:
        perf.watch(pids)
        started = time.monotonic()
        yield counted
        counted.seconds = time.monotonic() - started
        text = perf.stop()
    if text:
        counted.calls = {}
        for event, value, _ in perf_stat.readings(text):
            if value:
                counted.calls[events[event]] = counted.calls.get(events[event], 0) + round(value)


@contextlib.contextmanager
def counting(
    workspace: Workspace, pids: list[int], names: Iterable[str], may_slow: bool = True
) -> Iterator[Counted]:
    if has_tracepoints():
        with with_tracepoints(workspace, pids, names) as counted:
            yield counted
        return
    counted, output = Counted(), workspace.folder / "strace.txt"
    if not may_slow or strace.problem():
        yield counted
        return
    argv = ["strace", "-f", "-c", "-o", str(output), *(f"-p{pid}" for pid in pids)]
    with ProcessTree(workspace, argv, stdio=(subprocess.DEVNULL,) * 3) as tracer:
        yield counted
        counted.slowed = not tracer.wait(0)  # it ends at once if it may not attach
        tracer.send(signal.SIGINT)
        tracer.wait(_DETACH_S)
    counted.calls = strace.parse(output.read_text(errors="replace")) if counted.slowed else None
