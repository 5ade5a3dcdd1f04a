"""Runs the small test programs with which `calibrate` measures a machine.

Such a program has *kernels*: loops that each repeat one operation, such as a system call. It is given
the names of some, and prints the seconds that one operation of each took.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from ...analyzers.observations import busy
from ...collectors.running.execution import Job, RunResult
from ...collectors.runtimes.gramine import gramine_log, refusals
from ...collectors.runtimes.gramine.copies import UNSET
from ...core.errors import SgxprofError
from ...core.facts import Run
from . import kernel_programs
from .engine.experiment import WALL, Arm, Measurement
from .engine.runner import Runner, raise_if_all_must_end

_TIMEOUT_S = 180
# A run that other programs disturbed is tried so often, while the repeats take no longer in all.
_TRIES = 3
_TIME_FOR_RETRIES_S = 20


class KernelError(SgxprofError):
    """A test program failed. Unlike a full disk, that may concern only one kind of enclave."""


class CalibrationRuns:
    """Makes the arms of a calibration, and keeps their runs to judge how busy the machine was."""

    def __init__(self, runner: Runner, *, folder: Path, remedy: str) -> None:
        """The programs run in `folder`. The user is given `remedy` if one fails for no known cause."""
        self._runner = runner
        self._folder = folder
        self._remedy = remedy
        self._retry_time_left_s: float = _TIME_FOR_RETRIES_S
        self._kept_runs: list[Run] = []

    def arm(self, name: str, *commands: Sequence[str]) -> Arm:
        """Returns an arm that runs these commands, and gives the timings of all their kernels."""

        def measure() -> Measurement:
            seconds: dict[str, Sequence[float]] = {}
            for command in commands:
                seconds |= self.measure(command)
            return Measurement(seconds=seconds)

        return Arm(name=name, measure=measure)

    def measure(self, command: Sequence[str]) -> dict[str, list[float]]:
        """Returns the seconds of an operation by kernel, and those of the whole run as `WALL`."""
        result, output = self._run(command)
        for _ in range(_TRIES - 1):
            wall_s = result.run.wall_s or 0
            if wall_s > self._retry_time_left_s or not busy.warning([result.run]):
                break
            self._retry_time_left_s -= wall_s
            result, output = self._run(command)
        self._kept_runs.append(result.run)
        return self.timings_of(result.run, output)

    @staticmethod
    def timings_of(run: Run, output: str) -> dict[str, list[float]]:
        seconds = {WALL: [run.wall_s or 0]}
        for kernel, timings in kernel_programs.parse(output).items():
            seconds[kernel] = [timing.operation_s for timing in timings]
        return seconds

    def warnings(self) -> list[str]:
        """Some costs rest on one run, so quiet runs do not make up for a disturbed one."""
        disturbed = [run for run in self._kept_runs if busy.warning([run])]
        warning = busy.warning(self._kept_runs)
        if not warning and disturbed:
            warning = busy.warning(disturbed)
        return [warning] if warning else []

    def _run(self, command: Sequence[str]) -> tuple[RunResult, str]:
        path = self._folder / "output"
        with path.open("wb") as stdout:
            job = Job(
                pass_name="calibration",
                argv=list(command),
                stdout=stdout.fileno(),
                cwd=self._folder,
                timeout_s=_TIMEOUT_S,
                read_log=gramine_log.read,
                unset=UNSET,
            )
            result = self._runner.run(job)
        raise_if_all_must_end(result)
        output = path.read_text(errors="replace")
        if result.run.status:
            complaint = kernel_programs.complaint(output, result.log_text)
            raise KernelError(
                refusals.diagnose(result.log_text, result.run.status)
                or f"A calibration program failed ({complaint}). {self._remedy}"
            )
        return result, output
