"""Compares a server's throughput and latency in two recordings, as its timed loads measured them."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from ...core.facts import Run
from ...core.recording import Recording
from ..observations.runs import settled
from . import verdicts
from .result import Change


def _throughput(run: Run) -> float | None:
    return run.load.requests / run.wall_s if run.load and run.load.requests and run.wall_s else None


def _latency_s(run: Run) -> float | None:
    return run.load.latency_s if run.load else None


def _values(recording: Recording, figure: Callable[[Run], float | None]) -> list[float]:
    runs = settled(recording.runs_as("timed"))
    return [value for run in runs if not run.stopped and (value := figure(run))]


def compare(before: Recording, after: Recording, smallest: float) -> Iterator[Change]:
    for name, figure in (("throughput", _throughput), ("latency", _latency_s)):
        then, now = (_values(side, figure) for side in (before, after))
        if then or now:
            yield verdicts.of_times(name, then, now, smallest)
