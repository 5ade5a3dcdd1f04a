"""Runs a native command behind the tracer."""

import signal
import sys
import tempfile
import time

from ...core import storage
from ...core.trace import Trace
from ..running.execution import Instrument, RunResult
from ..running.process import ProcessTree, Workspace, probe
from . import call_effects

REMEDY = "A container needs --cap-add SYS_PTRACE, and kernel.yama.ptrace_scope must be 0 or 1."

# The user's folder, which -c puts on the path, may have modules of any name.
_SCRIPT = (
    "import sys; sys.path[:] = filter(None, sys.path); "
    f"from {__package__}.tracer import main; sys.exit(main(*sys.argv[1:]))"
)
_NOTICE_S = 0.1  # the tracer handles its signals several times as often


def problem() -> str | None:
    with tempfile.TemporaryDirectory() as folder:
        failure = probe(sys.executable, "-c", _SCRIPT, f"{folder}/trace.json", "", "true")
    return failure and "tracing" + failure.removeprefix(sys.executable)


class NativeTrace(Instrument):
    """With `instructions` it counts more than system calls, which not every program bears."""

    wraps = True

    def __init__(self, workspace: Workspace, instructions: bool, windowed: bool) -> None:
        self._output = workspace.folder / "trace.json"
        self._options = ",".join(["instructions"] * instructions + ["windowed"] * windowed)

    def wrap(self, argv: list[str]) -> list[str]:
        return [sys.executable, "-c", _SCRIPT, str(self._output), self._options, *argv]

    def window(self, process: ProcessTree, is_open: bool) -> None:
        process.send(signal.SIGUSR1 if is_open else signal.SIGUSR2)
        time.sleep(_NOTICE_S)

    def finish(self, result: RunResult) -> None:
        # The tracer's own use of the machine is in these.
        result.run.cpu_s = result.run.system_s = result.run.faults = None
        result.run.max_rss_bytes = None
        if self._output.exists():
            result.trace = storage.read(self._output, Trace, "Record again.")
            result.effects = call_effects.of_trace(result.trace)
        else:
            result.problem = result.problem or ("the tracer did not finish", "Record again.")

    def close(self) -> None:
        self._output.unlink(missing_ok=True)
