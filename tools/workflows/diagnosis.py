"""Runs copies of a Gramine program that failed, with Gramine's log on, to find what was refused.

A copy has a changed manifest, is signed with a throwaway key, and writes to throwaway files. Its
runs need the data guard's leave like any others, and none of them goes into the recording.
"""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import psutil

from ...analyzers.observations import outcome
from ...collectors.running.execution import Job
from ...collectors.running.lines import lines_between
from ...collectors.running.passes import Pass, Plan, RunContext
from ...collectors.runtimes.gramine import mends, refused_calls
from ...collectors.runtimes.gramine.command import GramineCommand, command_of
from ...collectors.runtimes.gramine.throwaway_files import ThrowawayFiles
from ...core.errors import RunError, SgxprofError
from ...core.facts import Diagnosis
from ...core.units import MIB
from ...manifests.keys import version_tuple
from . import mend_search
from .engine.parameters import Parameters
from .engine.runner import Runner
from .progress import step

# A copy's log file is always put into sgxprof's temporary folder, whatever its name here.
_LOGGING = {"loader.log_level": "trace", "loader.log_file": "log"}
# The log slows a run. One that takes this many times as long, and so much more, is taken to hang.
_SLOWDOWN = 10
_SPARE_S = 30
# The runs with mends get this long together. Without them, the cause is only called probable.
_TRIALS_S = 60
_FIRST_GRAMINE_WITH_MOCKS = (1, 8)
_READ_BYTES = 64 * MIB  # from the end of a log


def find_cause(
    plan: Plan, runner: Runner, *, expected: outcome.Expectation, run_s: float
) -> Diagnosis | None:
    """Returns why the program failed in a run of `run_s` seconds, or None if it is not Gramine's."""
    if not isinstance(plan.target, GramineCommand):
        return None
    if plan.options.once:
        return Diagnosis(remedy="Without --once, sgxprof finds out what Gramine refused.")
    copies = _Copies(plan, runner, expected)
    try:
        unmended = copies.run([], timeout_s=_SPARE_S + _SLOWDOWN * run_s)
    except RunError as error:
        return Diagnosis(
            remedy=f"No copy was run to see what Gramine refused: {error.reason}. {error.remedy}"
        )
    deadline = time.monotonic() + _TRIALS_S

    def try_mends(suspects: Sequence[mends.Suspect]) -> mend_search.MendTrial | None:
        left_s = deadline - time.monotonic()
        if left_s <= run_s or not copies.may_be_mended:
            return None
        try:
            trial = copies.run(suspects, timeout_s=left_s)
        except (SgxprofError, OSError):  # The signer refused the mend, or its file is gone.
            return None
        # A copy that was cut off might yet have worked, so it shows nothing.
        return trial if trial.worked or time.monotonic() < deadline else None

    return mend_search.diagnose(unmended, try_mends)


class _Copies:
    def __init__(self, plan: Plan, runner: Runner, expected: outcome.Expectation) -> None:
        command = replace(command_of(plan), direct_runs_copies=True)
        # A mended copy gets further than the user's run did, and may then call other programs.
        self.may_be_mended = plan.may_repeat_effects
        version = command.install.version
        has_mocks = bool(version and version_tuple(version) >= _FIRST_GRAMINE_WITH_MOCKS)
        if has_mocks and not self.may_be_mended:
            command = replace(command, manifest=mends.without_connections(command.manifest))
            self.may_be_mended = True
        self._plan = replace(plan, target=command)
        self._runner = runner
        self._expected = expected
        self._log: Path | None = None
        self._pass = Pass(name="diagnosis", purpose="what Gramine refused", job=self._job)

    def _job(self, context: RunContext) -> Job:
        job = context.plan.target.job(context, [])
        self._log = job.log_file
        return job

    def run(self, mended: Sequence[mends.Suspect], *, timeout_s: float) -> mend_search.MendTrial:
        """Raises a RunError if no copy may run."""
        command, options = command_of(self._plan), self._plan.options
        timeout_s = min(timeout_s, options.deadline - time.monotonic())
        if timeout_s <= 0:
            raise RunError(reason="the time was up", remedy="Raise --budget.")
        keys = mends.changes(command.manifest, mended) | _LOGGING
        plan = Parameters(manifest_keys=keys).applied_to(self._plan)
        # A mend can add a mount, so it is the mended manifest that must be safe to run.
        if danger := plan.target.danger(plan, self._pass):
            reason, remedy = danger
            raise RunError(reason=reason, remedy=remedy)
        title = "Trying a mend in a copy" if mended else "Running a copy with Gramine's log on"
        with step(title):
            result = self._runner.run_pass(
                plan, self._pass, timeout_s=min(timeout_s, options.timeout_s or timeout_s)
            )
        run = result.run
        if run.stopped == "interrupted":
            raise KeyboardInterrupt
        has_failed = run.stopped or result.problem or outcome.of_run(run, self._expected)
        manifest = command_of(plan).manifest
        calls = self._take_refused_calls(start_folder=manifest.get("fs.start_dir", "/"))
        tried_to_connect = any(call.kind == "connection" for call in calls)
        return mend_search.MendTrial(
            worked=not has_failed,
            ending=(run.stopped, run.status, run.server_failure, tried_to_connect),
            suspects=mends.suspects(
                calls,
                manifest,
                free_bytes=psutil.virtual_memory().available,
                copies_root=str(ThrowawayFiles.root_in(self._runner.workspace.folder)),
            ),
        )

    def _take_refused_calls(self, *, start_folder: str) -> list[refused_calls.RefusedCall]:
        """Reads the latest run's log and deletes it, since it holds the program's data."""
        if not self._log or not self._log.exists():
            return []
        size_bytes = self._log.stat().st_size
        lines = lines_between(self._log, max(size_bytes - _READ_BYTES, 0), size_bytes)
        calls = refused_calls.read(lines, start_folder=start_folder)
        self._log.unlink()
        return calls
