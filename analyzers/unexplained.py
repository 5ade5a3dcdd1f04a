"""What the causes leave over: whether it is large, its likely reason, and how to find out."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from statistics import median_low

from ..core.statistics import Estimate
from ..core.units import format_time
from .observations import evidence
from .observations.observed import Observations
from .observations.runs import idle_s, mean_of, values
from .result import Cause, Check, Unexplained, Unjudged
from .runtimes import next_step
from .runtimes.model import RuntimeModel

# Large is this share of the overhead, if it also matters to the run and is more than a few samples.
_SHARE_OF_OVERHEAD, _SHARE_OF_RUN, _SHORTEST_S = 0.15, 0.05, 0.03
_MOST_OF_IT = 0.5  # what a reason must account for
_NAMED_CAUSES = 3
# Without stacks they are all open, and these are the ones that are often large.
_OFTEN_LARGE = ("transitions", "crypto", "malloc_arena", "epc_paging", "emulation", "libos")


def _large_s(seen: Observations, overhead: Estimate) -> float:
    wall_s = seen.wall.value if seen.wall else 0
    return max(_SHARE_OF_OVERHEAD * abs(overhead.value), _SHARE_OF_RUN * wall_s, _SHORTEST_S)


def _more_idle_s(seen: Observations) -> float | None:
    """Than natively, in a typical run. Where the native run's idle time is unknown, it was no longer
    than that run."""
    inside = [seconds for run in seen.runs.sgx if (seconds := idle_s([run])) is not None]
    native, outside_s = mean_of(seen.runs.native, "wall_s"), idle_s(seen.runs.native)
    if not (inside and native):
        return None
    return max(median_low(inside) - (native.value if outside_s is None else outside_s), 0)


def _spread_s(seen: Observations) -> float:
    sides = (values(runs, "wall_s") for runs in (seen.runs.sgx, seen.runs.native))
    return sum(max(side) - min(side) for side in sides if side)


def checks(seen: Observations, overhead: Estimate, rest_s: float) -> Iterator[Check]:
    large_s = _large_s(seen, overhead)
    if (more_s := _more_idle_s(seen)) is not None:
        text = f"Nothing ran for {format_time(more_s)} longer than natively."
        yield Check(
            "waiting", more_s <= large_s, text + " No cause covers that." * (more_s > large_s)
        )
    # An estimated baseline is made of the same figures as the causes, and without samples most
    # causes have no size.
    if seen.runs.native and seen.stacks.time and not seen.program.has_host_code:
        figures = map(format_time, (overhead.value - rest_s, overhead.value))
        text = "The causes come to {}, and the overhead is {}.".format(*figures)
        yield Check("adds_up", abs(rest_s) <= max(large_s, _spread_s(seen)), text)


def waiting(model: RuntimeModel, seen: Observations, overhead: Estimate) -> Iterator[Unjudged]:
    """All causes are CPU time."""
    if (more_s := _more_idle_s(seen) or 0) > _large_s(seen, overhead) and not model.disturbance:
        hint = f"nothing ran for {format_time(more_s)} longer than natively"
        yield Unjudged("waiting", _find_the_waits(model, seen), hint)


def diagnose(
    model: RuntimeModel,
    seen: Observations,
    overhead: Estimate,
    causes: list[Cause],
    unjudged: list[Unjudged],
) -> Unexplained | None:
    rest_s = overhead.value - sum(cause.seconds for cause in causes)
    if abs(rest_s) <= _large_s(seen, overhead):
        return None
    return next(_reasons(model, seen, overhead, rest_s, causes, unjudged))


def _find_the_waits(model: RuntimeModel, seen: Observations) -> str:
    if not seen.stacks.calls:
        return seen.record_command({})
    folder = f" {shlex.quote(str(model.recording.path))}" if model.recording.path else ""
    return f"Look for the callers of futex and poll: sgxprof flame{folder} --view ocalls"


def _reasons(
    model: RuntimeModel,
    seen: Observations,
    overhead: Estimate,
    rest_s: float,
    causes: list[Cause],
    unjudged: list[Unjudged],
) -> Iterator[Unexplained]:
    """The best supported first."""
    facts, needed_s = model.facts, _MOST_OF_IT * abs(rest_s)
    if model.disturbance:
        yield Unexplained(
            "the runs waited for a CPU", "Record on a machine with CPU time to spare."
        )
    if (spread_s := _spread_s(seen)) > abs(rest_s):
        yield Unexplained(
            f"it is noise: the times vary by {format_time(spread_s)}",
            seen.record_command({})
            if not evidence.can_be_repeated(facts)
            else next_step.again(facts, {"--repeat": str(next_step.more_repeats(facts))}),
        )
    if overhead.value < 0 and (model.failure or seen.program.unfinished):
        yield Unexplained("the SGX run ended early", "Compare runs that do all of the work.")
    if overhead.value < 0:
        yield Unexplained(
            "the native run was the slower one", "Check that the two runs do the same work."
        )
    if rest_s > 0 and (more_s := _more_idle_s(seen) or 0) > needed_s:
        unsure = "" if all(run.contention for run in seen.runs.sgx) else ", or the machine was busy"
        yield Unexplained(
            f"nothing ran for {format_time(more_s)} longer than natively: the program waited{unsure}",
            _find_the_waits(model, seen),
        )
    # The share of the application's own code is known wherever there are samples.
    is_covered = seen.stacks.time and not seen.program.has_host_code
    if rest_s > 0 and (open_ones := [one for one in unjudged if one.hint or not is_covered]):
        rank = {name: number for number, name in enumerate(_OFTEN_LARGE)}
        open_ones.sort(key=lambda one: (not one.hint, rank.get(one.id, len(rank))))
        names = ", ".join(one.id for one in open_ones[:_NAMED_CAUSES])
        yield Unexplained(
            f"it lies in causes that this evidence cannot size, such as {names}",
            open_ones[0].command,
        )
    if rest_s < 0 and seen.program.in_load:
        yield Unexplained(
            "the overhead first fills the time in which the native server was idle",
            "Use a load that keeps the server busy, with more clients.",
        )
    direction = "low" if rest_s > 0 else "high"
    if not seen.program.is_gramine:
        yield Unexplained(
            f"the unit costs are too {direction} for this runtime",
            "Measure a change with `sgxprof diff` before you rely on it.",
        )
    if not seen.costs.calibration:
        yield Unexplained(
            f"the published unit costs are too {direction} for this machine",
            "Run `sgxprof calibrate -o FILE` there, and give FILE to `explain --calibration`.",
        )
    if rest_s < 0 and sum(cause.seconds - cause.low_s for cause in causes) > needed_s:
        yield Unexplained(
            "the causes are nearer the low ends of their ranges",
            "Give the program more work, so that there are more samples.",
        )
    yield Unexplained(
        f"the calibrated unit costs are too {direction} for this program, or the instrumented "
        "runs did other work than the timed ones",
        "Run `sgxprof calibrate` again on an idle machine. Measure a change with `sgxprof tune` or "
        "`diff` before you rely on it.",
    )
