"""Works out the figures of one point of a sweep from its recording."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median

from msgspec.structs import replace

from ...core.recording import Recording
from ...core.statistics import average, difference, mean
from ...core.units import format_time
from .. import explanation
from ..observations import outcome
from ..observations.runs import values
from ..result import Explanation
from .result import PrintedFigure, SweepPoint

_FAILED_STATUS = 1  # for a run that failed, though the program's own status does not say so
_TIMEOUT_STATUS = 124  # as timeout(1) has it


@dataclass(frozen=True, kw_only=True)
class MeasuredPoint:
    """A point without its parameters, and the single times from which knees are found."""

    point: SweepPoint
    runs_s: Sequence[float] = ()
    has_stacks: bool = False


def not_run() -> MeasuredPoint:
    return MeasuredPoint(point=SweepPoint(parameters={}, status=None))


def not_started(reason: str) -> MeasuredPoint:
    return MeasuredPoint(point=SweepPoint(parameters={}, status=_FAILED_STATUS, reason=reason))


def of_recording(
    recording: Recording, *, printed: Mapping[str, Mapping[str, Sequence[float]]]
) -> MeasuredPoint:
    """`printed` has the numbers that the runs printed, by their name and then "sgx" or "native"."""
    result = explanation.build(recording)
    point = SweepPoint(parameters={}, status=0, recording=str(recording.path))
    if failure := _failure(recording, result):
        status, reason = failure
        return MeasuredPoint(point=replace(point, status=status, reason=reason))

    timed_s = values(recording.runs_as("timed"), "wall_s")
    native_s = values(recording.runs_as("native"), "wall_s")
    point = replace(
        point,
        wall_s=result.wall_s.sgx,
        native_s=result.wall_s.native,
        baseline=result.baseline,
        causes=result.causes,
        unexplained_s=result.unexplained_s,
        runs=len(timed_s or native_s),
        is_forecast=result.kind == "forecast",
        load=result.load,
        figures={name: _medians(sides) for name, sides in printed.items()},
        warnings=[
            text
            for kind in ("failure", "disturbance", "failed_check")
            for text in result.warnings.of_kind(kind)
        ],
    )
    if point.wall_s is None:
        return MeasuredPoint(point=point)
    runs_s = timed_s
    if point.is_forecast:  # Its runs had no enclave, so the forecast overhead is added to each.
        plain_s = timed_s or native_s or [point.wall_s]
        overhead_s = point.wall_s - average(plain_s)
        runs_s = [seconds + overhead_s for seconds in plain_s]
    point = _with_interval(point, result, runs_s=runs_s)
    point = _with_slowdown(point, result, timed_s=timed_s, native_s=native_s)
    return MeasuredPoint(point=point, runs_s=runs_s, has_stacks=bool(recording.names_of("time")))


def _failure(recording: Recording, result: Explanation) -> tuple[int | None, str] | None:
    """Returns the status and the reason of a point that has no times."""
    runs = outcome.own_runs(recording.facts)
    if stopped := next((run for run in runs if run.stopped), None):
        reason = f"It was still running after {format_time(stopped.wall_s or 0)}, and was stopped."
        return _TIMEOUT_STATUS, f"{reason} {result.verdict.text}" if result.verdict else reason
    if not result.failed:
        return None
    if result.failed.kind == "cut_short":
        return None, "The sweep ended before this point had been traced."
    status = next((run.status for run in runs if run.status), _FAILED_STATUS)
    remedy = result.failed.remedy
    if result.failed.set or result.failed.add:
        remedy = "`sgxprof explain` of the point gives the manifest's lines that mend it."
    return status, f"{result.failed.reason} {remedy}".strip()


def _medians(sides: Mapping[str, Sequence[float]]) -> PrintedFigure:
    medians = {side: median(numbers) for side, numbers in sides.items() if numbers}
    return PrintedFigure(sgx=medians.get("sgx"), native=medians.get("native"))


def _with_interval(
    point: SweepPoint, result: Explanation, *, runs_s: Sequence[float]
) -> SweepPoint:
    if not point.is_forecast:
        interval = result.intervals.get("sgx")
        return replace(point, low_s=interval.low_s, high_s=interval.high_s) if interval else point
    if result.overhead_low_s is None or result.overhead_high_s is None:
        return point
    wall, overhead_s = mean(runs_s), result.overhead_s or 0
    return replace(
        point,
        low_s=max(wall.low - overhead_s + result.overhead_low_s, 0),
        high_s=wall.high - overhead_s + result.overhead_high_s,
    )


def _with_slowdown(
    point: SweepPoint, result: Explanation, *, timed_s: Sequence[float], native_s: Sequence[float]
) -> SweepPoint:
    wall_s, baseline_s = point.wall_s, point.native_s
    if not baseline_s or wall_s is None:
        return point
    slowdown = wall_s / baseline_s
    point = replace(point, slowdown=slowdown)
    least_s, most_s = result.overhead_low_s, result.overhead_high_s
    if least_s is None or most_s is None:
        return point
    if point.is_forecast:
        low, high = 1 + least_s / baseline_s, 1 + most_s / baseline_s
    elif point.baseline == "native":
        # On logarithms, the interval has an end even where that of the native time reaches zero.
        logs = difference(list(map(math.log, timed_s)), list(map(math.log, native_s)))
        low = slowdown * math.exp(logs.low - logs.value)
        high = slowdown * math.exp(logs.high - logs.value)
    elif point.low_s is not None and point.high_s is not None and most_s < wall_s:
        low, high = point.low_s / (wall_s - least_s), point.high_s / (wall_s - most_s)
    else:
        return point
    return replace(point, slowdown_low=low, slowdown_high=high)
