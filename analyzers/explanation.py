"""Builds the explanation of a recording: how much slower the program is, why, and what to change.

The recording is priced once, as a whole. Each section is then worked out, for the whole run or for
a range of time, and the frozen `Explanation` is made from the sections in one step.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from msgspec import UNSET

from ..core.costs import Costs
from ..core.errors import UsageError
from ..core.recording import Recording
from ..core.statistics import Estimate
from ..core.timeline import TimeRange
from . import caveats, failed_runs, process_table, server_start, slowdown, tables, unexplained
from .advice.context import AdviceContext
from .advice.ranking import rank
from .observations import evidence, outcome
from .priced import PricedRecording, price
from .proofs import savings
from .requests import summary as request_summary
from .result import (
    Advice,
    Call,
    CaveatList,
    Check,
    Counts,
    Explanation,
    File,
    Hotspot,
    Interval,
    Memory,
    OcallKind,
    OnPlatform,
    ProcessRow,
    RequestTimes,
    Served,
    Slice,
    Times,
    Unexplained,
    Unjudged,
    Verdict,
)
from .runtimes.aligned_timeline import AlignedTimeline
from .runtimes.model import RuntimeModel
from .runtimes.split import Split
from .slowdown import Slowdown
from .timeline import failure_diagnosis, shortage_verdicts, stuck, verdict, waits

if TYPE_CHECKING:
    from .periods import Period
    from .time_sections import TimeSections

# A program in any other state is stuck or idle, so tuning will not help it, and its times say
# nothing about the unit costs.
_STATES_AT_WORK = ("working", "paging", "stopped")


@dataclass(frozen=True, kw_only=True)
class _Figures:
    """The sections that differ between the whole run and a period of it."""

    slowdown: Slowdown
    counts: Counts
    advice: list[Advice]
    ocalls_by_kind: list[OcallKind]
    hotspots: list[Hotspot]
    calls: list[Call]

    # The timeline cannot divide the following, so a period has none of them.
    intervals: dict[str, Interval] = field(default_factory=dict)
    per_request: dict[str, float] | None = None
    load: dict[str, Served] = field(default_factory=dict)
    processes: list[ProcessRow] = field(default_factory=list)
    files: list[File] = field(default_factory=list)
    requests: RequestTimes = field(default_factory=RequestTimes)
    # These three deal with the overhead that no cause accounts for.
    unexplained: Unexplained | None = None
    overhead_checks: list[Check] = field(default_factory=list)
    unjudged_waiting: list[Unjudged] = field(default_factory=list)


def build(
    recording: Recording,
    costs: Costs | None = None,
    split: Split | None = None,
    time_range: TimeRange | None = None,
) -> Explanation:
    """Explain a recording, or a range of its time. `split` describes a port, for a forecast."""
    return explain(_price(recording, costs, time_range), split=split, time_range=time_range)


def side_by_side(
    recording: Recording, choices: list[Costs], split: Split, time_range: TimeRange | None = None
) -> Explanation:
    """Explain a recording at the first choice of costs, with the totals for every choice."""
    priced = _price(recording, choices[0], time_range)
    has_several = len(choices) > 1
    if (has_several and not priced.model.is_forecast) or (
        split != Split() and not priced.model.forecast(split)
    ):
        raise UsageError(
            "Several platforms, and the split of a port, apply only to a forecast. This run was "
            "measured on one machine. Drop those options, or record the native program."
        )
    platforms = []
    if has_several:
        platforms = [_totals(build(recording, costs, split, time_range)) for costs in choices]
    return explain(priced, split=split, time_range=time_range, platforms=platforms)


def slices(
    recording: Recording, edges_s: Sequence[float], costs: Costs | None = None
) -> list[Slice]:
    """Return the figures between each edge and the next. The recording must have a timeline."""
    priced = price(recording, costs)
    whole = slowdown.of_whole_run(priced, with_culprits=False)
    sections = _time_sections(priced, whole, AlignedTimeline.required(recording))
    return [period.as_slice() for period in sections.periods(edges_s)]


def explain(
    priced: PricedRecording,
    *,
    split: Split | None = None,
    time_range: TimeRange | None = None,
    platforms: Sequence[OnPlatform] = (),
    brief: bool = False,
) -> Explanation:
    """Explain a priced recording. A `brief` explanation lacks all that names functions."""
    model = priced.model
    facts = model.facts
    whole = slowdown.of_whole_run(priced, with_culprits=not brief)
    unjudged = _unjudged_causes(priced)

    sections = None
    if model.timeline and not brief:
        sections = _time_sections(priced, whole, model.timeline)

    covers_the_end = True
    if time_range:
        assert model.timeline and sections
        time_range = model.timeline.within_run(time_range)
        covers_the_end = time_range.end_s >= model.timeline.length_s
        (period,) = sections.periods([time_range.start_s, time_range.end_s])
        figures = _figures_of_period(period)
    else:
        figures = _figures_of_run(priced, whole, unjudged, brief=brief)
    shown = figures.slowdown
    shown_range = time_range or TimeRange()

    # Only the end of a run shows where it was stuck, or why it failed.
    stuck_threads = []
    live_verdict = None
    diagnosis = None
    if covers_the_end:
        stuck_threads = stuck.find(model)
        # A server that hangs in its own handler of a shortage may seem to be at work.
        runs = outcome.own_runs(model.facts)
        if not any(run.server_failure and outcome.shows_shortage(run) for run in runs):
            live_verdict = verdict.judge(
                priced.observations, causes=whole.causes, stuck=stuck_threads, logged=model.logged
            )
        if not live_verdict:
            diagnosis = _diagnose_failure(priced)
    final_verdict = live_verdict or diagnosis
    is_at_work = not final_verdict or final_verdict.state in _STATES_AT_WORK

    proofs = []
    if not (time_range or brief):
        measured_overhead = whole.overhead if whole.baseline_is_measured else None
        proofs = savings.of_recording(priced, overhead=measured_overhead)

    waited = sections.waits(shown_range) if sections else []
    concurrency = sections.concurrency(shown_range, waited) if sections else None
    advice = waits.with_lock_advice(
        savings.rank_advice(priced, figures.advice, proofs),
        concurrency=concurrency,
        waits=waited,
        calls=priced.observations.stacks.calls,
    )
    if not is_at_work:
        advice = [piece for piece in advice if piece.error]

    checks = list(priced.observations.tally.checks)
    # If the native run was the slower one, the two did different work, and a warning says so.
    if not caveats.is_faster_than_native(priced.observations, whole.overhead):
        checks += [check for check in priced.budget.checks if check.passed or is_at_work]
        checks += figures.overhead_checks

    warnings = caveats.find(
        priced, whole, diagnosis=diagnosis, time_range=time_range, is_at_work=is_at_work
    )
    unjudged += figures.unjudged_waiting
    not_negligible = {cause.id for cause in shown.causes} | {cause.id for cause in unjudged}
    interval = shown.overhead if shown.overhead_has_interval else None

    start = None
    if model.span.in_load and is_at_work and not (time_range or brief):
        start = server_start.explain(model, costs=model.costs)

    result = Explanation(
        schema=1,
        kind=_kind_of(model),
        emulated=facts.emulated,
        command=facts.command,
        baseline=_kind_of_baseline(shown),
        window="load" if model.span.in_load else "whole",
        wall_s=Times(
            native=_value(shown.baseline), direct=_value(shown.direct), sgx=_value(shown.wall)
        ),
        intervals=figures.intervals,
        overhead_s=_value(shown.overhead),
        overhead_low_s=interval.low if interval else None,
        overhead_high_s=interval.high if interval else None,
        unexplained_s=None if model.is_forecast else shown.unexplained_s,
        counts=figures.counts,
        per_request=figures.per_request,
        causes=shown.causes,
        negligible=[cause.id for cause in model.causes if cause.id not in not_negligible],
        advice=advice,
        unjudged=sorted(unjudged, key=lambda cause: cause.hint is None),
        ocalls_by_kind=figures.ocalls_by_kind,
        hotspots=figures.hotspots,
        load=figures.load,
        processes=figures.processes,
        stuck=[group.row for group in stuck_threads],
        costs="calibrated" if model.costs.calibration else model.costs.platform_name,
        warnings=CaveatList(warnings),
        created=facts.created,
        machine=facts.machine,
        gramine=facts.gramine,
        forecast=model.forecast(split or Split()),
        platforms=list(platforms),
        disturbance=model.disturbance,
        unexplained=figures.unexplained,
        checks=checks,
        runtime=model.name,
        failure=model.failure,
        files=figures.files,
        requests=figures.requests,
        calls=figures.calls,
        phases=sections.phases(shown_range, with_advice=is_at_work) if sections else [],
        stalls=sections.stalls(shown_range) if sections else [],
        threads=sections.threads(shown_range) if sections else [],
        waits=waited,
        concurrency=concurrency,
        verdict=final_verdict,
        cpu_counters=None if time_range else tables.cpu_counters(model),
        memory=Memory() if brief else _memory(priced),
        experiments=[proof.saving for proof in proofs],
        experiment_details=[proof.details for proof in proofs] or UNSET,
        start=start or UNSET,
    )
    if symptom := outcome.of_recording(model.recording.facts):
        notes = caveats.about_a_failed_run(model)
        return failed_runs.without_figures(result, facts=facts, symptom=symptom, notes=notes)
    return result


def _price(
    recording: Recording, costs: Costs | None, time_range: TimeRange | None
) -> PricedRecording:
    if not time_range:
        return price(recording, costs)
    timeline = AlignedTimeline.required(recording)
    beyond_load = timeline.reaches_beyond_load(timeline.within_run(time_range))
    return price(recording, costs, beyond_load=beyond_load)


def _time_sections(
    priced: PricedRecording, whole: Slowdown, timeline: AlignedTimeline
) -> TimeSections:
    # The module needs numpy, which is slow to import and of no use without a timeline.
    from .time_sections import TimeSections

    return TimeSections(priced, whole=whole, timeline=timeline)


def _figures_of_run(
    priced: PricedRecording, whole: Slowdown, unjudged: list[Unjudged], *, brief: bool
) -> _Figures:
    model = priced.model
    observations = priced.observations
    context = AdviceContext(
        observations=observations,
        budget=priced.budget,
        causes={cause.id: cause for cause in whole.causes},
    )
    return _Figures(
        slowdown=whole,
        counts=model.counts(),
        advice=[] if brief else rank(model.advise(context), context, _value(whole.wall)),
        ocalls_by_kind=tables.ocalls_by_kind(observations.tally.by_kind),
        hotspots=[] if brief else tables.hotspots(model.span),
        calls=[] if brief else model.calls(),
        intervals=tables.intervals(model),
        per_request=tables.per_request(priced, whole.overhead),
        load=tables.served(model.recording),
        processes=process_table.processes(priced, whole.causes),
        files=[] if brief else tables.files(priced),
        requests=request_summary.explain(priced, with_slowest=not brief),
        unexplained=unexplained.diagnose(priced, whole, unjudged),
        overhead_checks=unexplained.checks(priced, whole),
        unjudged_waiting=unexplained.unjudged_waiting(priced, whole),
    )


def _figures_of_period(period: Period) -> _Figures:
    times = period.slowdown()
    return _Figures(
        slowdown=times,
        counts=period.counts(),
        advice=period.advice(times.causes),
        ocalls_by_kind=period.ocalls_by_kind(),
        hotspots=period.hotspots(),
        calls=period.calls(),
    )


def _memory(priced: PricedRecording) -> Memory:
    """Return the memory profile's figures or, without one, the little that other passes know."""
    if priced.model.memory.peak_bytes is not None:
        return priced.model.memory
    enclave = priced.observations.enclave
    return Memory(enclave_bytes=enclave.size_bytes, peak_bytes=enclave.peak_bytes)


def _unjudged_causes(priced: PricedRecording) -> list[Unjudged]:
    """Return the causes that the evidence cannot size."""
    answers = (cause.left_open(priced.observations) for cause in priced.model.causes)
    return [answer for answer in answers if answer]


def _diagnose_failure(priced: PricedRecording) -> Verdict | None:
    model = priced.model
    was_watched = evidence.runs_were_watched(model.facts)
    if was_watched and not (model.failure or outcome.of_recording(model.recording.facts)):
        if model.span.in_load:  # A server is meant to be stopped.
            return None
        return failure_diagnosis.of_stopped_runs(model.timed_runs, wall=priced.observations.wall)
    shortage = shortage_verdicts.judge(model)
    return shortage or failure_diagnosis.judge(priced.observations, was_watched=was_watched)


def _totals(result: Explanation) -> OnPlatform:
    return OnPlatform(
        name=result.costs,
        sgx_s=result.wall_s.sgx,
        overhead_s=result.overhead_s or 0,
        overhead_low_s=result.overhead_low_s or 0,
        overhead_high_s=result.overhead_high_s or 0,
        causes={cause.id: cause.seconds for cause in result.causes},
    )


def _kind_of(model: RuntimeModel) -> Literal["recorded", "imported", "forecast"]:
    if model.is_forecast:
        return "forecast"
    if model.facts.imported:
        return "imported"
    return "recorded"


def _kind_of_baseline(times: Slowdown) -> Literal["native", "estimated"] | None:
    if not times.baseline:
        return None
    return "native" if times.baseline_is_measured else "estimated"


def _value(estimate: Estimate | None) -> float | None:
    return estimate.value if estimate else None
