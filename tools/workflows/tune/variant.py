"""Runs the user's program under a changed Gramine manifest, for `tune`.

A *variant* is the user's manifest and command with some adjustments. It always runs as a copy that
sgxprof has signed, on throwaway copies of the user's files. An *attempt* is the outcome of one run.
"""

from __future__ import annotations

import time
from dataclasses import dataclass, field, replace
from pathlib import Path

from ....analyzers.observations import outcome
from ....analyzers.runtimes.gramine.adjustments import Adjustments
from ....collectors.host.passes import NATIVE, TIMING
from ....collectors.running import outputs
from ....collectors.running.execution import Job, RunResult, execute
from ....collectors.runtimes.gramine.command import command_of
from ....collectors.runtimes.gramine.throwaway_files import ThrowawayFiles
from ....core.facts import Run
from ....core.units import format_time
from ..engine.parameters import Parameters
from ..engine.runner import Runner, raise_if_all_must_end
from ..plan import Plan
from .outputs import ExpectedOutputs


class OutOfTime(Exception):
    """The time that the user allowed for tuning ended before a run did."""


@dataclass(kw_only=True)
class TuningContext:
    """What the runs of all variants share."""

    plan: Plan  # for the user's unchanged command
    runner: Runner
    check_command: str | None = None  # the user's --check, which judges a run's output
    deadline: float  # the end of the time for tuning, on the monotonic clock
    timeout_s: float  # after this long, the unchanged program counts as hung
    # For a server, the requests in its first load. The times of the other loads are scaled to them.
    requests: int | None = None
    # How a run ends that does its job. A native run can show that a status of 1 is normal.
    expected: outcome.Expectation = field(default_factory=outcome.Expectation)
    expected_outputs: ExpectedOutputs = field(default_factory=ExpectedOutputs)
    runs: list[Run] = field(default_factory=list)  # every run so far, of any variant


@dataclass(frozen=True, kw_only=True)
class Attempt:
    wall_s: float  # the time that is compared, which for a server is that of its load
    whole_s: float  # includes a server's start
    failure: str | None = None  # says how it failed, in words that follow "the program"
    hung: bool = False
    failed_check: bool = False  # The program succeeded, and the user's --check did not.
    digests: dict[str, str] = field(default_factory=dict)  # of its outputs, by their names
    log_text: str = ""


class Variant:
    def __init__(self, context: TuningContext, adjustments: Adjustments) -> None:
        self.adjustments = adjustments
        keys = adjustments.manifest_keys(command_of(context.plan).manifest)
        self.plan = Parameters(manifest_keys=keys, cpus=adjustments.cpus).applied_to(context.plan)
        self.manifest = command_of(self.plan).manifest
        self._context = context
        self._stdout = context.runner.workspace.folder / "stdout"

    def run(self, timeout_s: float) -> Attempt:
        context = self._context
        left_s = context.deadline - time.monotonic()
        if left_s <= 0:
            raise OutOfTime
        with self._stdout.open("wb") as stdout:
            result = context.runner.run_pass(
                self.plan,
                self.plan.offered[TIMING.name],
                timeout_s=min(timeout_s, left_s),
                stdout=stdout.fileno(),
            )
        raise_if_all_must_end(result)
        if result.was_suspended:  # sgxprof was, so the run's time is not known.
            return self.run(timeout_s)
        run = result.run
        context.runs.append(run)
        if run.stopped == "timeout" and left_s < timeout_s:
            raise OutOfTime
        wall_s = run.wall_s or timeout_s
        whole_s = wall_s + ((run.load.ready_s or 0) if run.load else 0)
        if failure := _failure(result, timeout_s=timeout_s, expected=context.expected):
            return Attempt(
                wall_s=wall_s,
                whole_s=whole_s,
                failure=failure,
                hung=bool(run.stopped),
                log_text=result.log_text,
            )
        if run.load and run.load.requests:
            context.requests = context.requests or run.load.requests
            wall_s *= context.requests / run.load.requests
        digests = self._digests_to_compare()
        failure = self._run_check()
        return Attempt(
            wall_s=wall_s,
            whole_s=whole_s,
            digests=digests,
            failure=failure,
            failed_check=failure is not None,
        )

    @property
    def _files(self) -> ThrowawayFiles:
        files = command_of(self.plan).files
        assert files
        return files

    def _digests_to_compare(self) -> dict[str, str]:
        """With --check, only the files that the check cannot reach are still compared."""
        digests = outputs.of_files(self._files.tree.changes())
        if not self._context.check_command:
            return {outputs.STDOUT: outputs.digest(self._stdout)} | digests
        # By an absolute path, --check finds the user's own file and not what this run wrote.
        absolute = [Path(path).resolve() for path in self._files.writable if path.startswith("/")]
        return {
            name: digest
            for name, digest in digests.items()
            if any(map(Path.cwd().joinpath(name).is_relative_to, absolute))
        }

    def _run_check(self) -> str | None:
        """Gives the latest run's output to --check, and says how that failed, if it did."""
        context = self._context
        if not context.check_command:
            return None
        with self._stdout.open("rb") as output:
            job = Job(
                pass_name="check",
                argv=["sh", "-c", context.check_command],
                stdin=output.fileno(),
                cwd=self._files.tree.inside(Path.cwd()),
                timeout_s=context.timeout_s,
            )
            result = execute(job, context.runner.workspace)
        raise_if_all_must_end(result)
        failure = _failure(result, timeout_s=context.timeout_s, expected=outcome.Expectation())
        return f"--check {failure}" if failure else None


def _failure(result: RunResult, *, timeout_s: float, expected: outcome.Expectation) -> str | None:
    if result.run.stopped:
        return f"was cut off after {format_time(timeout_s)}"
    if result.problem:
        reason, _ = result.problem
        return f"failed: {reason}"
    symptom = outcome.of_run(result.run, expected)
    if not symptom:
        return None
    if symptom.kind == "status":
        return f"exited with status {result.run.status}"
    return f"did not serve its load ({symptom.text.removesuffix('.')})"


def learn_expectation(context: TuningContext) -> bool:
    """Runs the --native command, if there is one, and says whether it shows another normal ending."""
    plan = context.plan
    if NATIVE.name not in plan.passes:
        return False
    result = context.runner.run_pass(plan, plan.offered[NATIVE.name], timeout_s=context.timeout_s)
    raise_if_all_must_end(result)
    if result.run.stopped or result.problem:
        return False
    requests = outcome.requests_of(result.run)
    context.expected = replace(
        context.expected, native_status=result.run.status, native_requests=requests
    )
    return bool(result.run.status or (requests and requests.failed))
