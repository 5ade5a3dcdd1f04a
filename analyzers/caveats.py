"""Collects the warnings that a reader must know before trusting an explanation.

Each warning has a kind, by which a report decides where to show it. The budget, of which several
speak, is the division of the overhead among its causes.
"""

from __future__ import annotations

from collections.abc import Iterator

from ..core import machine_checks, notes
from ..core.facts import Facts
from ..core.statistics import Estimate
from ..core.timeline import TimeRange
from ..core.units import format_time
from .observations import evidence, outcome
from .observations.observed import Observations
from .observations.runs import mean_of
from .priced import PricedRecording
from .result import Cause, Caveat, Check, Verdict
from .runtimes import next_step
from .runtimes.model import RuntimeModel
from .slowdown import Slowdown

# Repeats whose interval is wider than this share of the overhead cannot carry a budget.
_NOISY_SHARE = 0.25
# A native server that is busy for less than this share of its load has idle time to absorb overhead.
_SATURATED_SHARE = 0.8
# If the run under SGX is faster than the native one by this share, that is more than noise.
_FASTER_SHARE = 0.2


def is_faster_than_native(observations: Observations, overhead: Estimate | None) -> bool:
    if not overhead or not observations.wall:
        return False
    return -overhead.value > _FASTER_SHARE * observations.wall.value


def find(
    priced: PricedRecording,
    whole: Slowdown,
    *,
    diagnosis: Verdict | None,
    time_range: TimeRange | None,
    is_at_work: bool,
) -> Iterator[Caveat]:
    """Yield the warnings, with the most important first.

    `diagnosis` says why the run failed, if it did. `is_at_work` is false if it was stuck or idle.
    """
    model = priced.model
    tally = priced.observations.tally
    if diagnosis:
        # Scripts that read only the warnings must not miss it.
        yield Caveat(kind="verdict", text=diagnosis.text)
    for text in model.failed_calls():
        yield Caveat(kind="failure", text=text)
    if model.disturbance:
        yield Caveat(kind="disturbance", text=model.disturbance)
    if time_range:
        yield _plain(
            f"Only {time_range.start_s:.2f} s to {time_range.end_s:.2f} s of the run is covered. "
            "Its figures are its share of the whole run's, so its native time is an estimate."
        )
    # The stripped files of all passes share one sentence, further down.
    yield from _stored_warnings(model, without=("stripped",))
    yield from map(_plain, _about_the_runs(priced))
    yield from map(_plain, tally.warnings)
    yield from _failed(tally.checks)
    yield from _about_the_budget(priced, whole, is_at_work=is_at_work)
    yield from map(_plain, _about_noise(priced, whole.overhead))
    yield from map(_plain, _about_the_machine(priced))
    yield from map(_plain, model.remarks())
    yield from map(_plain, _about_the_stacks(model, whole.causes))
    yield from map(_plain, _about_skipped_passes(model.facts))


def about_a_failed_run(model: RuntimeModel) -> Iterator[Caveat]:
    """Yield the warnings that still matter where there are no figures to doubt."""
    yield from map(_plain, model.failed_calls())
    for caveat in _stored_warnings(model):
        is_about_times = caveat.text in notes.of_kind(model.facts.warnings, *notes.OF_EMULATION)
        if not is_about_times:
            yield caveat


def _plain(text: str) -> Caveat:
    return Caveat(kind="other", text=text)


def _failed(checks: list[Check]) -> list[Caveat]:
    return [Caveat(kind="failed_check", text=check.text) for check in checks if not check.passed]


def _all_stored(model: RuntimeModel) -> notes.Warnings:
    memory = model.recording.memory_profile()
    return model.facts.warnings + (memory.warnings if memory else [])


def _stored_warnings(
    model: RuntimeModel, *, without: tuple[notes.Kind, ...] = ()
) -> Iterator[Caveat]:
    """Yield the warnings that were stored with the recording, and the program's failure."""
    stored = [warning for warning in _all_stored(model) if not notes.has_kind(warning, *without)]
    for warning in stored:
        if model.failure and notes.has_kind(warning, "failed_run"):
            yield Caveat(kind="failure", text=str(warning))
        elif not notes.has_kind(warning, "failed_run"):
            yield _plain(str(warning))
    if model.failure and not notes.of_kind(stored, "failed_run"):
        yield Caveat(kind="failure", text=model.failure)


def _about_the_runs(priced: PricedRecording) -> Iterator[str]:
    model = priced.model
    observations = priced.observations
    if text := outcome.tolerated_failures(model.recording.facts):
        yield text
    if text := outcome.tolerated_status(model.recording.facts):
        yield text
    if model.facts.is_unfinished and not model.facts.skipped:
        yield "The recording was cut short, and may lack runs. Record again for the full report."
    if calibration := model.costs.calibration:
        for text in calibration.warnings:
            yield f"Of the calibration: {text}"

    if observations.program.unfinished and model.is_forecast:
        yield "The program was stopped before it had finished. The forecast covers only that part."
    if observations.program.unfinished and observations.wall:
        text = (
            f"The program had not finished after {format_time(observations.wall.value)}, and was "
            "stopped. The budget covers that time; the real overhead is larger."
        )
        if not observations.stacks.time:
            timeout = next_step.given_options(model.facts).get("--timeout", "S")
            command = observations.record_command({"--timeout": timeout})
            text += f" To see where it is stuck: {command}"
        yield text

    if observations.program.in_load and not model.is_forecast:
        wall = mean_of(observations.runs.native, "wall_s")
        busy = mean_of(observations.runs.native, "busy_s")
        if wall and busy and busy.value < _SATURATED_SHARE * wall.value:
            yield (
                f"The native server was idle for {1 - busy.value / wall.value:.0%} of the load. "
                "Overhead fills that time first, so the causes can exceed the slowdown."
            )


def _about_the_budget(
    priced: PricedRecording, whole: Slowdown, *, is_at_work: bool
) -> Iterator[Caveat]:
    failed_checks = _failed(priced.budget.checks)
    if is_faster_than_native(priced.observations, whole.overhead):
        if not priced.model.failure and not priced.observations.program.unfinished:
            yield _plain(
                "The native run took longer than the one under SGX, so there is no overhead to "
                "explain. Check that the two did the same work, and that their times are not swapped."
            )
    elif is_at_work:
        yield from failed_checks

    # A failed check has already said that the unit costs are in doubt.
    uses_published_costs = any(cause.basis == "published" for cause in whole.causes)
    yield from map(_plain, priced.model.about_costs(uses_published_costs and not failed_checks))


def _about_noise(priced: PricedRecording, overhead: Estimate | None) -> Iterator[str]:
    if not overhead or not priced.observations.runs.native or priced.model.is_forecast:
        return
    if overhead.high - overhead.value > _NOISY_SHARE * abs(overhead.value):
        facts = priced.model.facts
        remedy = "Use a quiet machine"
        if evidence.can_be_repeated(facts):
            remedy += f", or --repeat {next_step.more_repeats(facts)}"
        yield f"The times vary too much for a firm budget. {remedy}."


def _about_the_machine(priced: PricedRecording) -> Iterator[str]:
    """Yield the machine's settings that may have slowed the enclave. A forecast is for another."""
    facts = priced.model.facts
    if priced.model.is_forecast or not facts.machine.cpu_setup:
        return
    program = priced.observations.program
    workers = priced.observations.enclave.exitless_workers
    has_threads = (program.threads or 1) + program.children + workers > 1
    checks = machine_checks.check(facts.machine, facts.command, has_threads=has_threads)
    if findings := [check.finding for check in checks if not check.ok]:
        yield f"On the recorded machine {'; '.join(findings)}. `sgxprof doctor` says what to change."


def _about_the_stacks(model: RuntimeModel, causes: list[Cause]) -> Iterator[str]:
    """Yield the profiles' warnings. A stripped file in one matters only with a main culprit."""
    main_culprits = [cause.culprits[0] for cause in causes if cause.culprits]
    nameless_modules = {
        culprit.module
        for culprit in main_culprits
        if culprit.function.startswith(f"{culprit.module}+0x")
    }
    stripped_paths: set[str] = set()
    for profile in model.span.profiles:
        for warning in profile.warnings:
            if isinstance(warning, notes.Note) and warning.kind == "stripped":
                stripped_paths.update(warning.values)
            else:
                yield str(warning)
    paths = {path for path in stripped_paths if path.rpartition("/")[2] in nameless_modules}
    for warning in _all_stored(model):
        if isinstance(warning, notes.Note) and warning.kind == "stripped":
            paths.update(warning.values)
    if paths:
        yield str(notes.Note(kind="stripped", values=tuple(sorted(paths))))


def _about_skipped_passes(facts: Facts) -> Iterator[str]:
    """Yield why passes gave nothing. A pass is a run of the program that collects some evidence."""
    for skipped in facts.skipped:
        # A user who gave no native command does not expect the native passes.
        if skipped.pass_name in ("native", "native_profile") and not facts.native_command:
            continue
        names = [other.pass_name for other in facts.skipped if other.reason == skipped.reason]
        yield f"Without {', '.join(names)}: {skipped.reason}. {skipped.remedy}".strip()
