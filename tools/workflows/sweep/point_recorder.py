"""Records one point of a sweep as `record` would, but a round at a time, and without its output."""

from __future__ import annotations

import errno
import os
import shutil
import subprocess
import tempfile
from collections import Counter

from ....collectors.running.execution import RunResult
from ....collectors.running.passes import Pass, Plan
from ....core.facts import Run
from ....core.units import MIB
from ..engine.runner import Runner
from ..record import Recorder
from . import printed_figures
from .folder import SweepFolder
from .printed_figures import FigurePatterns

# Figures are looked for in this much, at the end of a run's output.
_SEARCHED_BYTES = 16 * MIB


class PointRecorder(Recorder):
    """A point that was interrupted earlier keeps its runs, and gets those that it lacks."""

    def __init__(
        self,
        plan: Plan,
        runner: Runner,
        *,
        folder: SweepFolder,
        number: int,
        figures: FigurePatterns,
    ) -> None:
        super().__init__(plan, runner, folder.path_of(number))
        self._writer.has_said_busy = True  # The sweep's report says that, for all points at once.
        self._figures = figures
        self._printed = folder.state.printed.setdefault(number, {})
        self._latest_figures: dict[str, float] = {}
        self.first_errors = ""  # what the first run wrote to its standard error; never stored
        if earlier := folder.recording_of(number):
            self._writer.go_on_with(earlier)
        else:  # A sweep that was killed may have left a part of the point's first run.
            shutil.rmtree(folder.path_of(number), ignore_errors=True)
        self._earlier_runs = list(self.recording.facts.runs)

    @property
    def earlier_rounds(self) -> int:
        """The number of rounds that the point had begun before the sweep was interrupted."""
        timed = [pass_.name for pass_ in self._plan.chosen if pass_.is_timed]
        runs_by_pass = Counter(run.pass_name for run in self._earlier_runs)
        return max((runs_by_pass[name] for name in timed), default=0)

    def _schedule_after(self, first: Run) -> None:
        super()._schedule_after(first)
        for run in self._earlier_runs:
            if run.pass_name in self._pending_names:
                self._experiment.cancel_next_run(self._arm(run.pass_name))
        if first.stopped:  # Each repeat would only wait for the timeout again.
            self._experiment.cancel_rounds()

    def _run_with_progress(self, pass_: Pass) -> RunResult:
        """The sweep shows the progress of all its points together."""
        is_first = self._reference is None
        reads_output = bool(self._figures) and pass_.role in ("timed", "native")
        with tempfile.TemporaryFile(dir=self._runner.workspace.folder) as file:
            result = self._runner.run_pass(
                self._plan,
                pass_,
                timeout_s=self._lengths.timeout_s(pass_),
                is_first=is_first,
                stdout=file.fileno() if reads_output else subprocess.DEVNULL,
            )
            file.seek(max(os.fstat(file.fileno()).st_size - _SEARCHED_BYTES, 0))
            output = file.read().decode(errors="replace")
        # Neither of these says anything about the point, which gets the run when the sweep goes on.
        if result.run.stopped == "interrupted":
            raise KeyboardInterrupt
        if result.run.stopped == "disk":
            raise OSError(errno.ENOSPC, "A run was stopped before it filled the disk")
        if is_first:
            self.first_errors = result.log_text
        texts = [result.log_text, output, result.load_text] if reads_output else []
        self._latest_figures = printed_figures.read(self._figures, "\n".join(texts))
        return result

    def _keep(self, pass_: Pass, result: RunResult) -> Run | None:
        run = super()._keep(pass_, result)
        if run and run.role in ("timed", "native"):
            side = "sgx" if result.in_enclave else "native"
            for name, number in self._latest_figures.items():
                self._printed.setdefault(name, {}).setdefault(side, []).append(number)
        return run
