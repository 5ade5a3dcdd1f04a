"""Makes single runs for every workflow: guarded, prepared, and given the same input each time."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
import subprocess
from collections.abc import Callable
from pathlib import Path

from ....collectors.running.execution import Job, RunResult, execute
from ....collectors.running.given_descriptors import GivenDescriptors
from ....collectors.running.passes import Pass, Plan, RunContext
from ....collectors.running.process import Workspace
from ....collectors.running.replay import Input
from ....core.errors import RunError, SgxprofError
from .data_guard import DataGuard

_FROM_A_FILE = "Save it as a file, and give that with < FILE."


def raise_if_all_must_end(result: RunResult) -> None:
    """Ctrl-C and a full disk end the whole workflow, rather than count against one run."""
    if result.run.stopped == "interrupted":
        raise KeyboardInterrupt
    if result.run.stopped == "disk":
        raise SgxprofError("A run was stopped before it filled the disk. Free some space.")


class Runner:
    def __init__(
        self, workspace: Workspace, *, prepare: str | None = None, replay_input: bool = False
    ) -> None:
        """`prepare` is the user's shell command for before each run. With `replay_input`, every
        run gets what sgxprof has on its standard input."""
        self.workspace = workspace
        self.guard = DataGuard()
        self._prepare = prepare
        self._input = Input(workspace.folder / "input") if replay_input else None

    def for_another_command(self, *, prepare: str | None) -> Runner:
        """Returns a runner with the same workspace and input, and its own preparation and guard."""
        other = copy.copy(self)
        other.guard = DataGuard()
        other._prepare = prepare
        return other

    def run_pass(
        self,
        plan: Plan,
        pass_: Pass,
        *,
        timeout_s: float | None,
        is_first: bool = False,
        stdout: int = subprocess.DEVNULL,
        show_status: Callable[[str], None] | None = None,
        watches_effects: bool = False,
    ) -> RunResult:
        """Runs the user's program in the way that a pass describes, unless that could do harm."""
        if objection := self.guard.objection(plan, pass_):
            reason, remedy = objection
            raise RunError(reason=reason, remedy=remedy)
        context = RunContext(
            pass_=pass_,
            plan=plan,
            workspace=self.workspace,
            is_first=is_first,
            timeout_s=timeout_s,
            stdout=stdout,
            watches_effects=watches_effects,
        )
        job = pass_.job(context)
        job.show = show_status
        job.set_up = functools.partial(plan.target.set_up_files, context, job)
        runs_original = not job.copy and not plan.is_baseline(pass_)
        if runs_original and (is_first or plan.may_repeat_effects):
            job.instruments = [*job.instruments, GivenDescriptors(plan.target.command)]

        result = self.run(job)

        self.guard.note(plan, pass_, result.effects)
        result.run.role = plan.role_of(pass_)
        if pass_.is_timed and not result.in_enclave and result.run.cpu_s:
            plan.native_cpu_s = result.run.cpu_s
        return result

    def run(self, job: Job) -> RunResult:
        """Runs a job without asking the guard. That suits sgxprof's own programs."""
        if self._input and self._input.unsaved:
            reason = f"the piped input could not be kept for another run ({self._input.unsaved})"
            raise RunError(reason=reason, remedy=_FROM_A_FILE)
        prepare = functools.partial(self._run_prepare, timeout_s=job.timeout_s)
        if job.set_up:
            job.set_up(prepare)
        else:
            prepare(None)
        with self._input.opened() if self._input else contextlib.nullcontext(job.stdin) as stdin:
            result = execute(dataclasses.replace(job, stdin=stdin), self.workspace)
        if self._input and self._input.unread:
            reason = f"its input could not be read ({self._input.unread})"
            raise RunError(reason=reason, remedy=_FROM_A_FILE)
        return result

    def _run_prepare(self, folder: Path | None, *, timeout_s: float | None) -> None:
        if not self._prepare:
            return
        job = Job(
            pass_name="prepare", argv=["sh", "-c", self._prepare], cwd=folder, timeout_s=timeout_s
        )
        result = execute(job, self.workspace)
        raise_if_all_must_end(result)
        if result.run.status or result.run.stopped:
            ending = "timed out" if result.run.stopped else f"ended with status {result.run.status}"
            raise RunError(
                reason=f"--prepare {ending}",
                remedy="It must succeed before every run, the first one too.",
                said=result.log_text.strip().rpartition("\n")[2],
            )
