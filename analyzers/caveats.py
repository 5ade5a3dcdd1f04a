"""What a reader must know before trusting a budget."""

from __future__ import annotations

from collections.abc import Iterator

from ..core import notes
from ..core.statistics import Estimate
from ..core.units import format_time
from .budget.stages import Budget
from .observations import evidence
from .observations.observed import Observations
from .observations.runs import mean_of
from .result import Cause
from .runtimes import next_step
from .runtimes.model import RuntimeModel

# Repeats whose interval is wider than this share of the overhead cannot carry a budget.
_NOISY = 0.25
_SATURATED = 0.8
_FASTER = 0.2  # than native, which is more than noise


def is_faster(seen: Observations, overhead: Estimate | None) -> bool:
    return bool(overhead and seen.wall and -overhead.value > _FASTER * seen.wall.value)


def _stripped_culprits(model: RuntimeModel, causes: list[Cause]) -> Iterator[str]:
    first = (one for cause in causes for one in cause.culprits[:1])
    unnamed = {one.module for one in first if one.function.startswith(f"{one.module}+0x")}
    paths = {
        path
        for profile in model.span.profiles
        for note in profile.warnings
        if isinstance(note, notes.Note) and note.kind == "stripped"
        for path in note.values
        if path.rpartition("/")[2] in unnamed
    }
    if paths:
        yield str(notes.Note(kind="stripped", values=tuple(sorted(paths))))


def warnings(
    model: RuntimeModel,
    seen: Observations,
    budget: Budget,
    causes: list[Cause],
    overhead: Estimate | None,
) -> Iterator[str]:
    facts, calibration = model.facts, model.costs.calibration
    yield from filter(None, [model.disturbance])
    yield from map(str, facts.warnings)
    if model.failure and not any(str(one).startswith(model.failure) for one in facts.warnings):
        yield model.failure
    for text in calibration.warnings if calibration else ():
        yield f"Of the calibration: {text}"
    if seen.program.unfinished and model.is_forecast:
        yield "The program was stopped before it had finished. The forecast covers only that part."
    if seen.program.unfinished and seen.wall:
        limit = {"--timeout": next_step.given(facts).get("--timeout", "S")}
        with_stacks = seen.record_command(limit)
        yield (
            f"The program had not finished after {format_time(seen.wall.value)}, and was "
            "stopped. The budget covers that time; the real overhead is larger."
            + ("" if seen.stacks.time else f" To see where it is stuck: {with_stacks}")
        )
    if seen.program.in_load and seen.runs.native and not model.is_forecast:
        wall, busy = (mean_of(seen.runs.native, name) for name in ("wall_s", "busy_s"))
        if wall and busy and busy.value < _SATURATED * wall.value:
            yield (
                f"The native server was idle for {1 - busy.value / wall.value:.0%} of the load. "
                "Overhead fills that time first, so the causes can exceed the slowdown."
            )
    yield from seen.tally.warnings
    yield from (check.text for check in seen.tally.checks if not check.passed)
    misfits = [check.text for check in budget.checks if not check.passed]
    if is_faster(seen, overhead) and not (model.failure or seen.program.unfinished):
        yield (
            "The native run took longer than the one under SGX, so there is no overhead to explain. "
            "Check that the two did the same work, and that their times are not swapped."
        )
    elif not is_faster(seen, overhead):
        yield from misfits
    yield from model.about_costs(not misfits and any(c.basis == "published" for c in causes))
    measured = overhead and seen.runs.native and not model.is_forecast
    if overhead and measured and overhead.high - overhead.value > _NOISY * abs(overhead.value):
        more = (
            f", or --repeat {next_step.more_repeats(facts)}"
            if evidence.can_be_repeated(facts)
            else ""
        )
        yield f"The times vary too much for a firm budget. Use a quiet machine{more}."
    yield from model.remarks()
    for profile in model.span.profiles:
        yield from notes.other_than(profile.warnings, "stripped")
    yield from _stripped_culprits(model, causes)
    for skip in facts.skipped:
        if skip.pass_name not in ("native", "native_profile") or facts.native_command:
            names = [other.pass_name for other in facts.skipped if other.reason == skip.reason]
            yield f"Without {', '.join(names)}: {skip.reason}. {skip.remedy}".strip()
