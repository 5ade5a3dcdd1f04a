"""Checks that a run really measured the user's program, and if not, says whose failure it was.

The first run of a recording must have started the program. Every later run must have ended as the
first did, or it did other work. A failure is given as a reason, and a remedy for the user.
"""

from __future__ import annotations

import select
import signal
import sys

from ...analyzers.observations import outcome
from ...collectors.running.execution import RunResult
from ...collectors.running.passes import Pass, Plan, Problem
from ...collectors.runtimes.gramine import refusals
from ...collectors.runtimes.gramine.command import GramineCommand
from ...core.errors import SgxprofError
from ...core.facts import Run
from ...core.units import format_time

NO_SPACE = "Free some space, and record again."
# Kinds of message in Gramine's log that say why a program failed.
_COMPLAINTS = {
    "out_of_memory": ("Gramine ran out of enclave memory", "Raise sgx.enclave_size."),
    "no_thread_slot": ("Gramine ran out of thread slots", "Raise sgx.max_threads."),
    "wrong_key": (
        "Gramine could not decrypt a file",
        "Remove what other runs have encrypted, with --prepare 'CMD'.",
    ),
}
_SIGNALS = {128 + number: number.name for number in signal.Signals}


def _output_is_closed() -> bool:
    watcher = select.poll()
    watcher.register(sys.__stdout__ or 1, select.POLLERR)
    return any(events & select.POLLERR for _, events in watcher.poll(0))


def require_started(result: RunResult, plan: Plan) -> None:
    """Raises unless the first run really ran the program, so that there is something to record."""
    run, target, pass_ = result.run, plan.target, plan.offered[result.run.pass_name]
    if run.stopped == "disk":
        raise SgxprofError("The run was stopped before it filled the disk. Free some space.")
    # Where Gramine did start and the linker or a shell gave up, a copy's log will say why.
    gramine_started = isinstance(target, GramineCommand) and "starting" in run.log.messages
    can_be_diagnosed = gramine_started and not plan.options.once
    status = None if can_be_diagnosed and run.status in refusals.NOT_STARTED else run.status
    can_be_sized = can_be_diagnosed and refusals.may_be_too_small(result.log_text)
    if not (run.stopped or can_be_sized) and (remedy := refusals.diagnose(result.log_text, status)):
        raise SgxprofError(f"The program did not start, so nothing was recorded. {remedy}")
    if run.status and not run.stopped and plan.options.shows_output and _output_is_closed():
        raise SgxprofError(
            "The program ended early, since what read its output closed the pipe. Nothing was "
            "recorded. Send the output to a file, or to /dev/null."
        )
    expected = target.needs_sgx and pass_.subject != "native"
    if expected and not (run.stopped or result.in_enclave):
        raise SgxprofError(
            f"{target.wrapper[0]} started no enclave, so nothing was recorded. If gramine-sgx is "
            "only an argument of it, record: sh -c 'COMMAND'"
        )
    problem = result.problem or (None if run.stopped else _tools_failure(result, pass_))
    if problem and run.stopped != "interrupted" and not run.server_failure:
        reason, remedy = problem
        raise SgxprofError(f"Nothing was recorded: {reason}. {remedy}")


def _tools_failure(result: RunResult, pass_: Pass) -> Problem | None:
    """A tool in front of the program gives its evidence however the program ends."""
    run = result.run
    has_evidence = result.profiles or result.trace or result.memory or run.syscalls is not None
    if not pass_.on_failure.tool or has_evidence:
        return None
    reason = f"{pass_.on_failure.tool} itself failed, with status {run.status}"
    return reason, "`sgxprof doctor` says whether it works here."


def why_not_comparable(
    result: RunResult, first: Run, plan: Plan, *, pass_: Pass | None = None
) -> Problem | None:
    """Says why a later run is not a measurement of the same work as the first.

    The run's pass must be given if it is not one of the plan's.
    """
    run = result.run
    pass_ = pass_ or plan.offered[run.pass_name]
    if run.stopped == "disk":
        return "it was stopped before it filled the disk", NO_SPACE
    if run.stopped and not first.stopped:
        took = format_time(run.wall_s or 0)
        return f"it was still running after {took}", "Give it a longer --timeout."
    if not run.stopped and (remedy := refusals.diagnose(result.log_text, run.status)):
        return "it did not start", remedy
    if problem := result.problem or (None if run.stopped else _tools_failure(result, pass_)):
        return problem
    # After 2 GiB of profile, Gramine exits with 1 whatever the program's status was.
    overflowed = run.status == 1 and "profile_overflow" in run.log.messages
    if run.status != first.status and not (run.stopped or first.stopped or overflowed):
        return _other_ending(run, first, plan, pass_)
    requests, first_requests = outcome.requests_of(run), outcome.requests_of(first)
    if pass_.role != "timed" and outcome.fail_more_often(requests, than=first_requests):
        return "more of its requests failed than in the first run", "See the server's log."
    if result.blind and not pass_.is_timed:
        return result.blind, "`sgxprof doctor --self-test` says what works here."
    if result.trace and not result.trace.images:
        return "the tracer saw no program start", "Record again."
    if {"native_time", "ssbd_time"}.intersection(pass_.gives) and not any(
        profile.stacks for profile in result.profiles.values()
    ):
        return "perf took no sample", "Give the program more work."
    return None


def _other_ending(run: Run, first: Run, plan: Plan, pass_: Pass) -> Problem:
    """Describes a run that exited with another status than the first, with the likeliest cure."""
    is_baseline = plan.is_baseline(pass_)
    if is_baseline and not run.status:
        return (
            f"the program succeeds outside the enclave, but exits with {first.status} in it",
            "First make it work in the enclave.",
        )
    name = f" ({_SIGNALS[run.status]})" if run.status in _SIGNALS else ""
    ending = f"it exited with status {run.status}{name}, and the first run with {first.status}"
    for kind, (complaint, remedy) in _COMPLAINTS.items():
        if kind in run.log.messages and kind not in first.log.messages:
            return f"{complaint}: {ending}", remedy
    remedies = []
    if is_baseline:
        remedies.append("Check that the --native command works by itself.")
    elif pass_.on_failure.hint:
        remedies.append(pass_.on_failure.hint)
    if plan.target.sealed and plan.target.runs_copy(plan, pass_):
        remedies.append("It had empty folders for the sealed mounts, and may need what they hold.")
    elif plan.options.prepare:
        remedies.append("Check that --prepare restores all that a run changes.")
    else:
        remedies.append("If each run needs fresh files, restore them with --prepare 'CMD'.")
    return ending, " ".join(remedies)
