"""Words the top of an explanation: the slowdown, and the warnings that go with it.

The text, Markdown and HTML reports all use these sentences. "Native" means the same program
without an enclave, and the overhead is the time under SGX less the native time.
"""

from ...analyzers.observations import same_work
from ...analyzers.result import Explanation
from ...core.secrets import command_text
from ...core.units import counted, format_time
from . import forecast_wording, unread_wording

_MAX_COMMAND_CHARACTERS = 60  # A longer command would push the figures off the first line.


def alarms(result: Explanation) -> list[str]:
    """Returns the warnings that stand above the headline, because they put its figures in doubt.

    They say that the program had not ended, that it failed, that much of it went uncounted, or that
    the machine was busy.
    """
    texts = []
    if result.verdict:
        texts.append(result.verdict.text)
    texts += result.warnings.of_kind("failure")
    bound = result.counts.lower_bound
    if bound and bound.is_far_off:
        texts.append(unread_wording.explanation(bound))
    if result.forecast:
        texts += forecast_wording.obstacles(result.forecast)
    if result.disturbance:
        texts.append(result.disturbance)
    return texts


def failed_checks(result: Explanation) -> list[str]:
    """Returns a sentence for each pair of independent measurements that disagree."""
    return [check.text for check in result.checks if not check.passed]


def notes(result: Explanation) -> list[str]:
    """Returns the warnings that are neither alarms nor failed checks."""
    texts = result.warnings.of_kind("other")
    bound = result.counts.lower_bound
    if bound and not bound.is_far_off:
        return [unread_wording.explanation(bound), *texts]
    return texts


def headline(result: Explanation) -> str:
    """Says how long the program takes under SGX, and how much slower that is than natively."""
    command = command_text(result.command) or "The program"
    if len(command) > _MAX_COMMAND_CHARACTERS:
        command = command[: _MAX_COMMAND_CHARACTERS - 3] + "..."
    if result.kind == "forecast":
        return _forecast_headline(result, command)
    sgx_s = result.wall_s.sgx
    if sgx_s is None:
        return _headline_without_sgx_time(result, command)
    is_recorded_server = result.window == "load" and result.kind != "imported"
    if is_recorded_server and result.verdict and _is_stuck(result):
        return f"{command} was watched for {format_time(sgx_s)}."
    return _run_time(result, command, sgx_s) + _slowdown(result, sgx_s)


def _headline_without_sgx_time(result: Explanation, command: str) -> str:
    outcome = "causes are sized but not added up" if result.causes else "no cause has a size"
    without_sgx_s = result.wall_s.direct or result.wall_s.native
    if not without_sgx_s:
        return f"{command}: the evidence has no run time, so {outcome}."
    return (
        f"{command} ran for {format_time(without_sgx_s)} without SGX. The evidence has no time "
        f"under SGX, and {outcome}."
    )


def _native_label(result: Explanation) -> str:
    return "native" if result.baseline == "native" else "the estimated native time"


def _lower_bound_headline(result: Explanation, command: str) -> str:
    low_s = result.overhead_low_s or 0
    figure = f"have an overhead of at least {format_time(low_s)}"
    if result.wall_s.native:
        figure = f"take at least {format_time(result.wall_s.native + low_s)}"
    return (
        f"Only a lower bound, not a forecast: under SGX, {command} would {figure}, and perhaps many "
        "times that. It was not traced, so its system calls and forks are left out."
    )


def _forecast_headline(result: Explanation, command: str) -> str:
    if result.forecast and result.forecast.lower_bound is True:
        return _lower_bound_headline(result, command)
    low = format_time(result.overhead_low_s or 0)
    high = format_time(result.overhead_high_s or 0)
    overhead = f"Overhead: {format_time(result.overhead_s or 0)} ({low} to {high})"
    if any(cause.id == "epc_paging" and cause.hint for cause in result.unjudged):
        overhead += ". It exceeds the EPC, so it can be far slower than that"
    sgx_s = result.wall_s.sgx
    if sgx_s is None:
        return f"Forecast, not a measurement, for {command} under SGX. {overhead}"
    if result.verdict and result.verdict.state == "stopped":
        command = f"the part of {command} that ran"
    text = f"Forecast, not a measurement: under SGX, {command} would take about "
    text += format_time(sgx_s)
    if native_s := result.wall_s.native:
        text += f", {sgx_s / native_s:,.1f}x {_native_label(result)} ({format_time(native_s)})"
    return f"{text}. {overhead}"


def _run_time(result: Explanation, command: str, sgx_s: float) -> str:
    """Returns the first half of the headline, such as `app takes 3.15 s`."""
    is_imported = result.kind == "imported"
    if result.window == "whole":
        subject = command
    elif is_imported:
        subject = f"{command}, after its start,"
    elif not result.load:
        # A range of time has no figures of a load, and the program may never have had one.
        subject = f"This part of the run of {command}"
    elif all(served.ready_s is None for served in result.load.values()):
        # The enclave was running already, so the time is only how long the user chose to look.
        text = f"{command} was observed for {format_time(sgx_s)}"
        bound = result.counts.lower_bound
        if bound and bound.is_far_off:
            text += ", and the overhead found is only a lower bound"
        return text
    else:
        subject = f"The load on {command}"
    was_stopped = bool(result.verdict or result.stuck)
    if was_stopped and (is_imported or result.window == "whole"):
        return f"{subject} ran for {format_time(sgx_s)}"
    return f"{subject} takes {format_time(sgx_s)}"


def _slowdown(result: Explanation, sgx_s: float) -> str:
    """Returns the second half of the headline, which compares the run with the native one."""
    is_imported = result.kind == "imported"
    if any(check.id == same_work.CHECK_ID and not check.passed for check in result.checks):
        return ". The slowdown is unknown, since the load may run for a fixed time."
    native_s = result.wall_s.native
    overhead_s = result.overhead_s
    if native_s == 0 and overhead_s is not None:  # as for a range that holds only the start-up
        return ", all of which is overhead"
    if not native_s or overhead_s is None:
        if is_imported:
            return ". The native time is unknown: import again with --native-seconds."
        return ". The native time is unknown: it takes a --native command that runs to its end."
    text = (
        f", {sgx_s / native_s:,.1f}x {_native_label(result)} ({format_time(native_s)}). "
        f"Overhead: {format_time(overhead_s)}"
    )
    low_s = result.overhead_low_s
    high_s = result.overhead_high_s
    if low_s is None or high_s is None:
        # An imported time may be the mean of many runs, so it is not called a single run.
        return f"{text}, from {'one time for each side' if is_imported else 'single runs'}"
    if result.baseline == "native":
        return f"{text} ± {format_time(high_s - overhead_s)}"
    return f"{text} ({format_time(low_s)} to {format_time(high_s)})"


def _is_stuck(result: Explanation) -> bool:
    """Says whether a program that had to be stopped showed no sign of progress."""
    return not result.verdict or result.verdict.state not in ("working", "paging")


def stopped_threads_title(result: Explanation) -> str:
    """Returns the heading for `stopped_threads`."""
    if result.kind == "imported":
        return "Where the trace ends"
    return "Where it was stuck" if _is_stuck(result) else "Where it was"


def stopped_threads(result: Explanation) -> list[str]:
    """Says where the threads were, if the program had to be stopped."""
    return [
        f"{counted(group.threads, 'thread')} {group.state} in {group.where}"
        for group in result.stuck
    ]
