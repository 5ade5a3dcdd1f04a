"""Counts the system calls of running processes that sgxprof did not start.

The kernel's tracepoints count them at almost no cost, but need privileges. The alternative is to
attach strace, which slows each call. Both ways are context managers: they count while the `with`
block runs, and the result that they yield is filled in when the block ends.
"""

from __future__ import annotations

import contextlib
import signal
import subprocess
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ..running.process import ProcessTree, Workspace, probe
from . import perf_stat, strace

_ANY_CALL_TRACEPOINT = "raw_syscalls:sys_enter"
_TRACEPOINT_PREFIX = "syscalls:sys_enter_"
# The kernel's own names for these calls differ from the usual ones.
_TRACEPOINT_NAMES = {"fstat": "newfstat", "stat": "newstat"}
_DETACH_TIMEOUT_S = 30


@dataclass(kw_only=True)
class SyscallCounts:
    """The result of counting."""

    calls: dict[str, int] | None = None  # The calls by name, or None if counting was impossible.
    slowed: bool = False  # True if strace counted, and so slowed the processes.
    seconds: float = 0  # The time for which the tracepoints counted.


def has_tracepoints() -> bool:
    """Says whether this user may count system calls with perf's tracepoints."""
    return probe("perf", "stat", "-e", _ANY_CALL_TRACEPOINT, "true") is None


@contextlib.contextmanager
def with_tracepoints(
    workspace: Workspace, pids: list[int], names: Iterable[str] | None
) -> Iterator[SyscallCounts]:
    """Counts the named calls with tracepoints. For None, it counts all calls together as "total"."""
    if names is None:
        name_by_event = {_ANY_CALL_TRACEPOINT: "total"}
    else:
        name_by_event = {
            _TRACEPOINT_PREFIX + _TRACEPOINT_NAMES.get(name, name): name for name in names
        }
    counted = SyscallCounts()
    with contextlib.closing(perf_stat.PerfStat(workspace, list(name_by_event))) as perf:
        perf.watch(pids)
        started = time.monotonic()
        yield counted
        counted.seconds = time.monotonic() - started
        text = perf.stop()
    if text and not perf_stat.is_scrambled(text):
        counted.calls = {}
        for event, value, *_ in perf_stat.readings(text):
            if value:
                name = name_by_event[event]
                counted.calls[name] = counted.calls.get(name, 0) + round(value)


@contextlib.contextmanager
def counting(
    workspace: Workspace, pids: list[int], names: Iterable[str], may_slow: bool = True
) -> Iterator[SyscallCounts]:
    """Counts the named calls with tracepoints, or else, if `may_slow`, all calls with strace."""
    if has_tracepoints():
        with with_tracepoints(workspace, pids, names) as counted:
            yield counted
        return
    counted = SyscallCounts()
    output = workspace.folder / "strace.txt"
    if not may_slow or strace.problem():
        yield counted
        return
    argv = ["strace", "-f", "-c", "-o", str(output), *(f"-p{pid}" for pid in pids)]
    with ProcessTree(workspace, argv, stdio=(subprocess.DEVNULL,) * 3) as tracer:
        yield counted
        counted.slowed = not tracer.wait(0)  # strace ends at once if it may not attach.
        tracer.send(signal.SIGINT)
        tracer.wait(_DETACH_TIMEOUT_S)
    if counted.slowed:
        counted.calls = strace.parse(output.read_text(errors="replace"))
