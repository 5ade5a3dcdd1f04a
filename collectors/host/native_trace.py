"""Traces a native run, which is one without an enclave, so that its time under SGX can be forecast.

The command is started by the tracer, a separate Python process (tracer.py) that follows it with
ptrace and writes a file. This module starts that process and reads the file.
"""

import contextlib
import signal
import sys
import tempfile
import time

from ...core import storage
from ...core.memory import MemoryProfile
from ...core.trace import Trace
from ..running.execution import Instrument, RunResult
from ..running.process import ProcessTree, Workspace, probe
from . import call_effects

# This tells the user what to do if `problem` finds one.
REMEDY = "A container needs --cap-add SYS_PTRACE, and kernel.yama.ptrace_scope must be 0 or 1."

# `python -c` puts the current folder on the import path. The script removes it, since a module of
# the user's could hide one of ours.
_SCRIPT = (
    "import sys; sys.path[:] = filter(None, sys.path); "
    f"from {__package__}.tracer import main; sys.exit(main(*sys.argv[1:]))"
)
# The tracer gets this long to notice a signal. It wakes up every 20 ms.
_SIGNAL_DELAY_S = 0.1


def problem() -> str | None:
    """Traces `true`, and returns why tracing does not work here, or None if it does."""
    with tempfile.TemporaryDirectory() as folder:
        failure = probe(sys.executable, "-c", _SCRIPT, f"{folder}/trace.json", "", "true")
    if not failure:
        return None
    return "tracing" + failure.removeprefix(sys.executable)


class NativeTrace(Instrument):
    """Puts the tracer in front of a run's command, and adds the trace to the run's result.

    With `instructions`, time queries, CPUID, RDTSC and mallocs are counted too, which some programs
    do not survive. With `windowed`, the program is a server, and its load is marked in the trace.
    With `stack_bytes`, the run also gives a memory profile, for an enclave whose threads have stacks
    of that size. 0 stands for the native size.
    """

    wraps = True

    def __init__(
        self,
        workspace: Workspace,
        instructions: bool,
        windowed: bool,
        *,
        stack_bytes: int | None = None,
    ) -> None:
        self._output = workspace.folder / "trace.json"
        self._progress = self._output.with_suffix(".progress")
        self._memory = self._output.with_suffix(".memory")
        options = []
        if stack_bytes is not None:
            options.append(f"memory={stack_bytes}")
        if instructions:
            options.append("instructions")
        if windowed:
            options.append("windowed")
        self._options = ",".join(options)

    def wrap(self, argv: list[str]) -> list[str]:
        return [sys.executable, "-c", _SCRIPT, str(self._output), self._options, *argv]

    def status(self) -> str:
        with contextlib.suppress(OSError):
            return self._progress.read_text(encoding="utf-8")
        return ""

    def window(self, process: ProcessTree, is_open: bool) -> None:
        process.send(signal.SIGUSR1 if is_open else signal.SIGUSR2)
        time.sleep(_SIGNAL_DELAY_S)

    def finish(self, result: RunResult) -> None:
        # These figures include the tracer's own work, so they are dropped.
        result.run.cpu_s = None
        result.run.system_s = None
        result.run.faults = None
        result.run.max_rss_bytes = None
        if self._output.exists():
            result.trace = storage.read(self._output, Trace, "Record again.")
            result.effects = call_effects.of_trace(result.trace)
            if self._memory.exists():
                result.memory = storage.read(self._memory, MemoryProfile, "Record again.")
        else:
            result.problem = result.problem or ("the tracer did not finish", "Record again.")

    def close(self) -> None:
        self._output.unlink(missing_ok=True)
        self._memory.unlink(missing_ok=True)
        self._progress.unlink(missing_ok=True)


class MemoryTrace(NativeTrace):
    """Traces a run for its memory profile alone, which may have the callers of malloc too."""

    def __init__(
        self, workspace: Workspace, *, windowed: bool, stack_bytes: int, samples_malloc: bool
    ) -> None:
        super().__init__(workspace, instructions=False, windowed=windowed, stack_bytes=stack_bytes)
        if samples_malloc:
            self._options += ",heap"

    def finish(self, result: RunResult) -> None:
        super().finish(result)
        result.trace = None
