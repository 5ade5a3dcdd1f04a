"""The explanation of a recording with its timeline: phases, stalls, waits and the verdict."""

from __future__ import annotations

from collections.abc import Iterator

from ..core.costs import Costs
from ..core.errors import UsageError
from ..core.recording import Recording
from .budget.culprits import place
from .explanation import PricedRecording, explain, read
from .observations import evidence
from .result import Explanation, OnPlatform, Phase, Stall
from .runtimes.course import AlignedTimeline
from .runtimes.split import Split
from .timeline import last_words, narrowing, stalls, stretches, threads, verdict, waits
from .timeline.activity import FunctionActivity

_STUCK = (
    "building",
    "spinning",
    "deadlocked",
    "out_of_threads",
    "out_of_memory",
    "out_of_descriptors",
)
_IDLE = ("waiting_for_input", "sleeping")
_SHORTEST_PHASE_S, _MOST_STALLS, _MOST_STARTS = 1e-3, 10, 100


def build(
    recording: Recording, costs: Costs | None = None, split: Split | None = None
) -> Explanation:
    reading = read(recording, costs)
    result, model, seen = explain(reading, split), reading.model, reading.seen
    result.calls = model.calls()
    if model.course:
        _add_time(result, reading, model.course)
    result.verdict = verdict.judge(seen, result.causes, result.stuck, model.logged)
    if not result.verdict and (not evidence.runs_were_watched(model.facts) or model.failure):
        result.verdict = last_words.judge(
            seen, model.logged, not evidence.runs_were_watched(model.facts)
        )
        # Scripts that read only the warnings must not miss it.
        result.warnings[:0] = [result.verdict.text] if result.verdict else []
    if result.verdict and result.verdict.state in (*_STUCK, *_IDLE):
        result.advice = [piece for piece in result.advice if piece.error]
        misfits = {check.text for check in reading.budget.checks if not check.passed}
        result.checks = [check for check in result.checks if check.text not in misfits]
        result.warnings = [text for text in result.warnings if text not in misfits]
        for phase in result.phases:
            phase.advice = []
    return result


def _add_time(result: Explanation, reading: PricedRecording, course: AlignedTimeline) -> None:
    activity, seen = FunctionActivity(course, reading.seen), reading.seen
    work = stretches.work_of(activity)
    found = stalls.find(activity, *work)
    result.phases = list(_phases(reading, course, stretches.divide(activity, work, found)))
    result.stalls = [
        Stall(
            *(one.function, place(activity.frames[one.function]), len(one.spans)),
            *(one.length_s, one.period_s),
            [course.reported(start_s) for start_s, _ in one.spans[:_MOST_STARTS]],
        )
        for one in found[:_MOST_STALLS]
    ]
    result.threads, result.waits = threads.times(course, seen), waits.find(course, seen)
    result.concurrency = waits.concurrency(course, seen, result.waits, work)
    result.advice = waits.with_lock_first(result.advice, result.concurrency, result.waits)


def _phases(
    reading: PricedRecording, course: AlignedTimeline, found: Iterator[stretches.Stretch]
) -> Iterator[Phase]:
    for name, start_s, end_s in found:
        if end_s - start_s >= _SHORTEST_PHASE_S:
            own = explain(read(narrowing.narrowed(course, start_s, end_s), reading.seen.costs))
            times = course.reported(start_s), course.reported(end_s)
            yield Phase(name, *times, own.causes, own.advice)


def side_by_side(recording: Recording, choices: list[Costs], split: Split) -> Explanation:
    """The explanation for the first choice, with the totals for each."""
    results = [build(recording, costs, split) for costs in choices]
    is_forecast, is_split = results[0].kind == "forecast", split != Split()
    if (len(results) > 1 and not is_forecast) or (is_split and not results[0].forecast):
        raise UsageError(
            "Several platforms, and the split of a port, apply only to a forecast. This run was "
            "measured on one machine. Drop those options, or record the native program."
        )
    if len(results) > 1:
        results[0].platforms = [
            OnPlatform(
                *(one.costs, one.wall_s.sgx, one.overhead_s or 0),
                *(one.overhead_low_s or 0, one.overhead_high_s or 0),
                {cause.id: cause.seconds for cause in one.causes},
            )
            for one in results
        ]
    return results[0]
