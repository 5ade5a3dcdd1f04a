"""Deals with the overhead that no cause accounts for: whether it is large, and its likely reason.

The overhead is the time under SGX less the native time. The causes are sized from counts and samples,
so their sum can fall short of it, or exceed it. A forecast has no measured overhead, and so nothing
here applies to it.
"""

from __future__ import annotations

import shlex
from statistics import median_low

from ..core.statistics import Estimate
from ..core.units import format_time
from .observations import evidence
from .observations.observed import Observations
from .observations.runs import idle_s, mean_of, values
from .priced import PricedRecording
from .result import Cause, Check, Unexplained, Unjudged
from .runtimes import next_step
from .slowdown import Slowdown

# A time is large if it has this share of the overhead and this share of the run, and is longer than
# a few samples.
_SHARE_OF_OVERHEAD = 0.15
_SHARE_OF_RUN = 0.05
_SHORTEST_S = 0.03
# A reason is given only if it can account for this share of the unexplained time.
_SHARE_TO_ACCOUNT_FOR = 0.5
_MOST_NAMED_CAUSES = 3
# Without stacks no cause can be sized. These are named first, because they are often large.
_OFTEN_LARGE = ("transitions", "crypto", "malloc_arena", "epc_paging", "emulation", "libos")


def checks(priced: PricedRecording, slowdown: Slowdown) -> list[Check]:
    """Check that the program idled no longer than natively, and that the causes add up."""
    observations = priced.observations
    overhead = slowdown.overhead
    unexplained_s = slowdown.unexplained_s
    if priced.model.is_forecast or not overhead or unexplained_s is None:
        return []
    large_s = _large_s(observations, overhead)
    results = []

    extra_idle_s = _extra_idle_s(observations)
    if extra_idle_s is not None:
        text = f"Nothing ran for {format_time(extra_idle_s)} longer than natively."
        if extra_idle_s > large_s:
            text += " No cause covers that."
        results.append(Check(id="waiting", passed=extra_idle_s <= large_s, text=text))

    # An estimated native time is made of the same figures as the causes, so it cannot check them.
    if observations.runs.native and _is_fully_sampled(observations):
        text = (
            f"The causes come to {format_time(overhead.value - unexplained_s)}, and the overhead "
            f"is {format_time(overhead.value)}."
        )
        adds_up = abs(unexplained_s) <= max(large_s, _spread_s(observations))
        results.append(Check(id="adds_up", passed=adds_up, text=text))
    return results


def unjudged_waiting(priced: PricedRecording, slowdown: Slowdown) -> list[Unjudged]:
    """Report long waiting as a cause that cannot be sized, since all others are CPU time."""
    if priced.model.is_forecast or priced.model.disturbance or not slowdown.overhead:
        return []
    extra_idle_s = _extra_idle_s(priced.observations) or 0
    if extra_idle_s <= _large_s(priced.observations, slowdown.overhead):
        return []
    hint = f"nothing ran for {format_time(extra_idle_s)} longer than natively"
    return [Unjudged(id="waiting", command=_how_to_find_the_waits(priced), hint=hint)]


def diagnose(
    priced: PricedRecording, slowdown: Slowdown, unjudged: list[Unjudged]
) -> Unexplained | None:
    """Return the best supported reason for the unexplained time, if that time is large.

    `unjudged` has the causes that the evidence cannot size.
    """
    overhead = slowdown.overhead
    unexplained_s = slowdown.unexplained_s
    if priced.model.is_forecast or not overhead or unexplained_s is None:
        return None
    if abs(unexplained_s) <= _large_s(priced.observations, overhead):
        return None
    if reason := _reason_in_the_runs(priced, overhead.value, unexplained_s):
        return reason
    if unexplained_s > 0 and (reason := _missing_cause(priced, unexplained_s, unjudged)):
        return reason
    if unexplained_s < 0 and priced.observations.program.in_load:
        return Unexplained(
            reason="the overhead first fills the time in which the native server was idle",
            next_step="Use a load that keeps the server busy, with more clients.",
        )
    return _reason_in_the_costs(priced.observations, unexplained_s, slowdown.causes)


def _reason_in_the_runs(
    priced: PricedRecording, overhead_s: float, unexplained_s: float
) -> Unexplained | None:
    """Return a reason why the measured overhead itself is not to be trusted."""
    model = priced.model
    observations = priced.observations
    if model.disturbance:
        return Unexplained(
            reason="the runs waited for a CPU",
            next_step="Record on a machine with CPU time to spare.",
        )
    spread_s = _spread_s(observations)
    if spread_s > abs(unexplained_s):
        if evidence.can_be_repeated(model.facts):
            repeats = str(next_step.more_repeats(model.facts))
            command = next_step.again(model.facts, {"--repeat": repeats})
        else:
            command = observations.record_command({})
        return Unexplained(
            reason=f"it is noise: the times vary by {format_time(spread_s)}", next_step=command
        )
    if overhead_s < 0 and (model.failure or observations.program.unfinished):
        return Unexplained(
            reason="the SGX run ended early", next_step="Compare runs that do all of the work."
        )
    if overhead_s < 0:
        return Unexplained(
            reason="the native run was the slower one",
            next_step="Check that the two runs do the same work.",
        )
    return None


def _missing_cause(
    priced: PricedRecording, unexplained_s: float, unjudged: list[Unjudged]
) -> Unexplained | None:
    """Return a source of overhead that has not been sized."""
    observations = priced.observations
    extra_idle_s = _extra_idle_s(observations) or 0
    if extra_idle_s > _SHARE_TO_ACCOUNT_FOR * unexplained_s:
        reason = (
            f"nothing ran for {format_time(extra_idle_s)} longer than natively: the program waited"
        )
        if not all(run.contention for run in observations.runs.sgx):
            reason += ", or the machine was busy"
        return Unexplained(reason=reason, next_step=_how_to_find_the_waits(priced))

    # Samples show where all the time went, so then only a cause with a hint is a suspect.
    suspects = [cause for cause in unjudged if cause.hint or not _is_fully_sampled(observations)]
    if not suspects:
        return None
    order = {cause_id: position for position, cause_id in enumerate(_OFTEN_LARGE)}
    suspects.sort(key=lambda cause: (not cause.hint, order.get(cause.id, len(order))))
    names = ", ".join(cause.id for cause in suspects[:_MOST_NAMED_CAUSES])
    return Unexplained(
        reason=f"it lies in causes that this evidence cannot size, such as {names}",
        next_step=suspects[0].command,
    )


def _reason_in_the_costs(
    observations: Observations, unexplained_s: float, causes: list[Cause]
) -> Unexplained:
    """Blame the unit costs, which are the seconds that one event of each kind is taken to cost."""
    direction = "low" if unexplained_s > 0 else "high"
    if not observations.program.is_gramine:
        return Unexplained(
            reason=f"the unit costs are too {direction} for this runtime",
            next_step="Measure a change with `sgxprof diff` before you rely on it.",
        )
    if not observations.costs.calibration:
        return Unexplained(
            reason=f"the published unit costs are too {direction} for this machine",
            next_step="Run `sgxprof calibrate -o FILE` there, and give FILE to "
            "`explain --calibration`.",
        )
    leeway_s = sum(cause.seconds - cause.low_s for cause in causes)
    if unexplained_s < 0 and leeway_s > _SHARE_TO_ACCOUNT_FOR * abs(unexplained_s):
        return Unexplained(
            reason="the causes are nearer the low ends of their ranges",
            next_step="Give the program more work, so that there are more samples.",
        )
    return Unexplained(
        reason=f"the calibrated unit costs are too {direction} for this program, or the "
        "instrumented runs did other work than the timed ones",
        next_step="Run `sgxprof calibrate` again on an idle machine. Measure a change with "
        "`sgxprof tune` or `diff` before you rely on it.",
    )


def _large_s(observations: Observations, overhead: Estimate) -> float:
    """Return the seconds from which an unexplained time matters."""
    wall_s = observations.wall.value if observations.wall else 0
    return max(_SHARE_OF_OVERHEAD * abs(overhead.value), _SHARE_OF_RUN * wall_s, _SHORTEST_S)


def _is_fully_sampled(observations: Observations) -> bool:
    return bool(observations.stacks.time) and not observations.program.has_host_code


def _extra_idle_s(observations: Observations) -> float | None:
    """Return how much longer no thread ran in a typical run under SGX than natively."""
    idle_times = (idle_s([run]) for run in observations.runs.sgx)
    sgx_idle_times = [seconds for seconds in idle_times if seconds is not None]
    native_wall = mean_of(observations.runs.native, "wall_s")
    if not sgx_idle_times or not native_wall:
        return None
    native_idle_s = idle_s(observations.runs.native)
    if native_idle_s is None:
        # The native run cannot have been idle for longer than it took.
        native_idle_s = native_wall.value
    return max(median_low(sgx_idle_times) - native_idle_s, 0)


def _spread_s(observations: Observations) -> float:
    """Return the gap between the slowest and the fastest run, summed over both sides."""
    spread_s = 0.0
    for runs in (observations.runs.sgx, observations.runs.native):
        if times := values(runs, "wall_s"):
            spread_s += max(times) - min(times)
    return spread_s


def _how_to_find_the_waits(priced: PricedRecording) -> str:
    if not priced.observations.stacks.calls:
        return priced.observations.record_command({})
    path = priced.model.recording.path
    folder = f" {shlex.quote(str(path))}" if path else ""
    return f"Look for the callers of futex and poll: sgxprof flame{folder} --view ocalls"
