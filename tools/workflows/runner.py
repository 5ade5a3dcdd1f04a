"""The one way in which every workflow runs programs: prepared, bounded and interleaved."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import subprocess
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from ...collectors.running.execution import Job, RunResult, execute
from ...collectors.running.given_descriptors import GivenDescriptors
from ...collectors.running.passes import Pass, Plan, RunContext
from ...collectors.running.process import Workspace
from ...collectors.running.replay import Input
from ...core.errors import RunError, SgxprofError

T = TypeVar("T")

_FROM_A_FILE = "Save it as a file, and give that with < FILE."


def interleave(variants: Sequence[T], rounds: int) -> Iterator[T]:
    """Each variant once a round, in rotating order, so that drift favours none of them."""
    for number in range(rounds):
        shift = number % len(variants) if variants else 0
        yield from (*variants[shift:], *variants[:shift])


def require_carrying_on(result: RunResult) -> None:
    """Ctrl-C and a full disk end the whole workflow, rather than count against one run."""
    if result.run.stopped == "interrupted":
        raise KeyboardInterrupt
    if result.run.stopped == "disk":
        raise SgxprofError("A run was stopped before it filled the disk. Free some space.")


class Runner:
    def __init__(
        self, workspace: Workspace, prepare: str | None = None, replay_input: bool = False
    ) -> None:
        self.workspace = workspace
        self._prepare = prepare
        self._input = Input(workspace.folder / "input") if replay_input else None

    def run_pass(
        self,
        plan: Plan,
        name: str,
        first: bool,
        timeout_s: float | None,
        stdout: int = subprocess.DEVNULL,
        show: Callable[[str], None] | None = None,
        *,
        what: Pass | None = None,
        watches_effects: bool = False,
    ) -> RunResult:
        """Runs the plan's pass of that name, or `what` in its place."""
        what = what or plan.offered[name]
        context = RunContext(what, plan, self.workspace, first, timeout_s, stdout, watches_effects)
        job = what.job(context)
        job.show, job.set_up = show, functools.partial(plan.target.set_up_files, context, job)
        if (first or plan.may_repeat_effects) and not (job.copy or plan.is_baseline(what)):
            job.instruments = [*job.instruments, GivenDescriptors(plan.target.command)]
        result = self.run(job)
        result.run.role = plan.role_of(what)
        if what.is_timed and not result.in_enclave:
            plan.native_cpu_s = result.run.cpu_s or plan.native_cpu_s
        return result

    def run(self, job: Job) -> RunResult:
        if self._input and self._input.unsaved:
            reason = f"the piped input could not be kept for another run ({self._input.unsaved})"
            raise RunError(reason, _FROM_A_FILE)
        prepare = functools.partial(self._run_prepare, timeout_s=job.timeout_s)
        if job.set_up:
            job.set_up(prepare)
        else:
            prepare(None)
        with self._input.opened() if self._input else contextlib.nullcontext(job.stdin) as stdin:
            result = execute(dataclasses.replace(job, stdin=stdin), self.workspace)
        if self._input and self._input.unread:
            raise RunError(f"its input could not be read ({self._input.unread})", _FROM_A_FILE)
        return result

    def _run_prepare(self, folder: Path | None, *, timeout_s: float | None) -> None:
        if not self._prepare:
            return
        job = Job("prepare", ["sh", "-c", self._prepare], cwd=folder, timeout_s=timeout_s)
        result = execute(job, self.workspace)
        require_carrying_on(result)
        if result.run.status or result.run.stopped:
            how = "timed out" if result.run.stopped else f"ended with status {result.run.status}"
            raise RunError(
                f"--prepare {how}",
                "It must succeed before every run, the first one too.",
                said=result.log_text.strip().rpartition("\n")[2],
            )
