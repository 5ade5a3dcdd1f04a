"""Summarises repeated runs of a program: their mean times, idle time and parallelism."""

import math

from ...core.facts import Run
from ...core.statistics import Estimate, mean

# With this many runs, three are left for an interval when the first is dropped.
_FEWEST_RUNS_TO_DROP_FIRST = 4
# If more of a run than this is serial, the rest is too short to show its own parallelism.
_LARGEST_SERIAL_SHARE = 0.9


def settled(runs: list[Run]) -> list[Run]:
    """Drop the first run if enough are left. It alone has cold caches and writes to the terminal."""
    return runs[1:] if len(runs) >= _FEWEST_RUNS_TO_DROP_FIRST else runs


def values(runs: list[Run], name: str) -> list[float]:
    """Return the field of this name from each run in which it is known."""
    return [value for run in runs if (value := getattr(run, name)) is not None]


def mean_of(runs: list[Run], name: str) -> Estimate | None:
    """Return the mean of a field with its confidence interval, or None if no run has the field."""
    measurements = values(runs, name)
    return mean(measurements).clipped() if measurements else None


def idle_s(runs: list[Run]) -> float | None:
    """Return the mean wall time in which none of the program's threads ran."""
    wall = mean_of(runs, "wall_s")
    busy = mean_of(runs, "busy_s") or mean_of(runs, "cpu_s")
    return max(wall.value - busy.value, 0) if wall and busy else None


def overlap(
    runs: list[Run], cpu: Estimate | None, serial_s: float, threads: int | None, cores: int | None
) -> Estimate:
    """Return how many threads ran at once, on average over the time in which any ran.

    `cpu` is a run's CPU time. Of that, `serial_s` is known to be single-threaded and is left out.
    """
    busy = mean_of(runs, "busy_s") or mean_of(runs, "wall_s")
    if not busy or not cpu:
        # Threads that exist need not overlap, so their number is only a bound. The geometric middle
        # of the range is wrong by the smallest factor.
        return Estimate(1, math.sqrt(threads or 1), threads or 1)
    if serial_s >= _LARGEST_SERIAL_SHARE * busy.value:
        serial_s = 0
    ratio = (cpu.value - serial_s) / (busy.value - serial_s) if busy.value else 1
    return Estimate.exact(max(1.0, min(ratio, cores or math.inf)))
