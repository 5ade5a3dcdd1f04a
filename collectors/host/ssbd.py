"""Runs a program with speculative store bypass disabled (SSBD), as the CPU runs every enclave.

Any Linux process may ask for that with prctl, and its threads, children and later programs inherit
it. The kernel reports the state of each process in /proc/PID/status.
"""

from __future__ import annotations

import ctypes
import functools
import re
from collections.abc import Callable
from pathlib import Path

from ..running.execution import Instrument, RunResult
from ..running.passes import Problem
from ..running.process import ProcessTree

_PR_SET_SPECULATION_CTRL = 53
_PR_SPEC_STORE_BYPASS = 0
_PR_SPEC_DISABLE = 4

# These are the kernel's words for a process that may bypass stores, and for one that chose not to.
_BYPASSING = "thread vulnerable"
_DISABLED = "thread mitigated"

_ELSEWHERE = "Record on a machine whose /proc/self/status says `thread vulnerable`."
_ALREADY = "so the native runs pay for it as an enclave does"
_PROBLEM_IF_DISABLED: dict[str, Problem] = {
    _DISABLED: (
        f"store bypass is already disabled for sgxprof, {_ALREADY}",
        "Start sgxprof from a process that has not disabled it.",
    ),
    "thread force mitigated": (
        f"store bypass is already disabled by force, as seccomp can do, {_ALREADY}",
        "Record outside the container or sandbox.",
    ),
    "globally mitigated": (
        f"store bypass is already disabled on the whole machine, {_ALREADY}",
        _ELSEWHERE,
    ),
}
_NOT_ALLOWED: Problem = ("the kernel does not let a process disable store bypass", _ELSEWHERE)


def state_of(pid: int | str) -> str:
    """Returns the kernel's words on a process's store bypass, or "" if it has none."""
    try:
        status = Path(f"/proc/{pid}/status").read_text(errors="replace")
    except OSError:
        return ""
    match = re.search(r"^Speculation_Store_Bypass:\s*(.*)$", status, re.MULTILINE)
    return match[1] if match else ""


def problem() -> Problem | None:
    """Says why a program cannot be run both ways here. It would inherit the state of sgxprof."""
    state = state_of("self")
    if state == _BYPASSING:
        return None
    if state == "not vulnerable":
        return "this CPU offers no way to disable store bypass", _ELSEWHERE
    return _PROBLEM_IF_DISABLED.get(state, _NOT_ALLOWED)


def is_disabled_already() -> bool:
    """Says whether even the ordinary native runs have no store bypass."""
    return state_of("self") in _PROBLEM_IF_DISABLED


class DisabledStoreBypass(Instrument):
    """Disables store bypass for the command, and rejects the run unless the kernel confirms it."""

    def __init__(self) -> None:
        self._state = ""

    def before_exec(self) -> Callable[[], None]:
        prctl = ctypes.CDLL(None).prctl
        arguments = map(ctypes.c_ulong, (_PR_SPEC_STORE_BYPASS, _PR_SPEC_DISABLE, 0, 0))
        return functools.partial(prctl, _PR_SET_SPECULATION_CTRL, *arguments)

    def attach(self, process: ProcessTree) -> None:
        self._state = state_of(process.pid)

    def finish(self, result: RunResult) -> None:
        if self._state != _DISABLED:
            result.problem = _NOT_ALLOWED
