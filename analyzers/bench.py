"""Summarises the runs of `sgxprof bench`.

A *runner* is one way to run a benchmark, such as natively or under Gramine, and one of them is the
baseline. The summary has each runner's slowdown, the memory sizes at which speed drops (knees), and the
number of threads that a runner needs to keep up with the baseline.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import Literal

from msgspec import Struct

from ..core import results
from ..core.compare import compare_times
from ..core.results import Row
from ..core.statistics import Estimate, typical
from ..core.units import parse_size

# A level of cache makes the native program this much slower. Paging multiplies the slowdown by
# more than memory encryption ever has: 5.5 is the most that was published.
_CACHE_STEP, _PAGING_STEP = 1.3, 6
_MATCHING = 0.95  # A runner keeps up if it has this share of the baseline's speed.


class Ratio(Struct, kw_only=True):
    """One case under one runner. `slowdown` is its time over the baseline's, with a 95% interval."""

    suite: str
    module: str
    parameters: str
    threads: int
    runner: str
    runs: int
    ops_per_s: float
    bytes_per_op: int
    slowdown: float | None = None
    low: float | None = None
    high: float | None = None
    record: str = ""


class MemoryKnee(Struct, kw_only=True):
    """Memory gets slower somewhere between these two sizes."""

    kind: Literal["cache", "epc"]
    module: str
    runner: str
    threads: int
    below_bytes: int
    above_bytes: int


class Match(Struct, kw_only=True):
    """The fewest threads with which a runner is as fast as the baseline. Null: none that was tried."""

    parameters: str
    runner: str
    baseline_threads: int
    threads: int | None


class Summary(Struct, kw_only=True):
    """What `sgxprof bench --format json` prints. Public: fields may only be added."""

    schema: Literal[1]
    folder: str
    baseline: str
    machine: dict[str, str]
    ratios: list[Ratio]
    knees: list[MemoryKnee]
    matches: list[Match]
    warnings: list[str]
    # Whether enclaves ran on emulated SGX, so that their times say nothing about real SGX.
    emulated: bool = False


def _ratios(rows: list[Row], baseline: str) -> Iterator[Ratio]:
    latest_rows = {
        (row.suite, row.module, row.parameters, row.threads, row.runner): row for row in rows
    }
    for case, seconds_by_runner in results.times(rows).items():
        for runner, seconds in seconds_by_runner.items():
            row = latest_rows[(*case, runner)]
            ratio = Ratio(
                suite=row.suite,
                module=row.module,
                parameters=row.parameters,
                threads=row.threads,
                runner=runner,
                runs=len(seconds),
                ops_per_s=1 / typical(seconds),
                bytes_per_op=row.bytes_per_op,
                record=row.record,
            )
            if runner != baseline and baseline in seconds_by_runner:
                baseline_s = seconds_by_runner[baseline]
                ratio.slowdown = typical(seconds) / typical(baseline_s)
                if interval := compare_times(before=baseline_s, after=seconds).ratio:
                    ratio.low, ratio.high = interval.low, interval.high
            yield ratio


def swept(ratio: Ratio) -> tuple[str, str, int | None]:
    """Splits off a case's last parameter if it is a number, as `size=4K` is.

    Returns the other parameters, and that one's name and value.
    """
    others, _, last = ratio.parameters.rpartition(" ")
    name, _, value = last.partition("=")
    if not value[:1].isdigit():
        return ratio.parameters, "", None
    return others, name, parse_size(value)


_Curve = dict[int, Ratio]  # one module under one runner, by the size of the memory that it uses
_Times = dict[results.Key, dict[str, list[float]]]  # an operation's seconds, by case and runner


def _cache_steps(curve: _Curve) -> Iterator[tuple[int, int]]:
    """The fall at a level of cache spreads over several sizes, and is marked where it is steepest."""
    steps = list(pairwise(sorted(curve)))
    drops = [curve[small].ops_per_s / curve[large].ops_per_s for small, large in steps]
    for index, drop in enumerate(drops):
        if drop >= _CACHE_STEP and drop == max(drops[max(index - 1, 0) : index + 2]):
            yield steps[index]


def _least_paging_slowdown(curve: _Curve) -> float:
    return _PAGING_STEP * max(curve[min(curve)].slowdown or 1, 1)


def _paging_steps(curve: _Curve) -> Iterator[tuple[int, int]]:
    """Yields the first step after which every size is far slower than the smallest was."""
    for small, large in pairwise(sorted(curve)):
        slowdowns_beyond = [curve[size].slowdown or 0 for size in curve if size >= large]
        if min(slowdowns_beyond) >= _least_paging_slowdown(curve):
            yield small, large
            return


def _rise(times: _Times, *, before: Ratio, after: Ratio) -> Estimate | None:
    """Returns how many times as long an operation takes at another size, unless runs are too few."""
    before_s, after_s = (
        times[ratio.suite, ratio.module, ratio.parameters, ratio.threads][ratio.runner]
        for ratio in (before, after)
    )
    return compare_times(before=before_s, after=after_s).ratio


def _is_sure(knee: MemoryKnee, curve: _Curve, times: _Times) -> bool:
    """Says whether the rounds agree on a knee, which a disturbed one could otherwise make alone."""
    rise = _rise(times, before=curve[knee.below_bytes], after=curve[knee.above_bytes])
    if not rise or rise.low <= 1:
        return False
    if knee.kind == "cache":
        return True
    beyond = [ratio for size, ratio in curve.items() if size >= knee.above_bytes]
    return any((ratio.low or 0) >= _least_paging_slowdown(curve) for ratio in beyond)


def _knees(
    ratios: list[Ratio], times: _Times, baseline: str
) -> tuple[list[MemoryKnee], list[MemoryKnee]]:
    """Returns the knees that are sure, and those that only the typical times show."""
    curves: dict[tuple[str, str, int], _Curve] = defaultdict(dict)
    for ratio in ratios:
        if ratio.suite == "memory":
            _, _, size_bytes = swept(ratio)
            curves[ratio.module, ratio.runner, ratio.threads][size_bytes or 0] = ratio
    sure: list[MemoryKnee] = []
    doubtful: list[MemoryKnee] = []
    for (module, runner, threads), curve in curves.items():
        is_baseline = runner == baseline
        for small, large in _cache_steps(curve) if is_baseline else _paging_steps(curve):
            knee = MemoryKnee(
                kind="cache" if is_baseline else "epc",
                module=module,
                runner=runner,
                threads=threads,
                below_bytes=small,
                above_bytes=large,
            )
            (sure if _is_sure(knee, curve, times) else doubtful).append(knee)
    return sure, doubtful


def _doubts(*, sure: list[MemoryKnee], doubtful: list[MemoryKnee]) -> list[str]:
    """Returns a warning for each runner whose only signs of a knee may be noise."""
    runners_with_knee = {knee.runner for knee in sure}
    return [
        f"The rounds of memory under {runner} are too few or too noisy to tell whether it has a "
        "knee. Run `sgxprof bench memory` on a quiet machine, with more --rounds."
        for runner in dict.fromkeys(knee.runner for knee in doubtful)
        if runner not in runners_with_knee
    ]


def _matches(ratios: list[Ratio], baseline: str) -> Iterator[Match]:
    alignments = [ratio for ratio in ratios if ratio.suite == "bowtie2"]
    for goal in (ratio for ratio in alignments if ratio.runner == baseline):
        rivals = [
            ratio
            for ratio in alignments
            if ratio.parameters == goal.parameters and ratio.runner != baseline
        ]
        for runner in dict.fromkeys(rival.runner for rival in rivals):
            sufficient_threads = [
                rival.threads
                for rival in rivals
                if rival.runner == runner and rival.ops_per_s >= _MATCHING * goal.ops_per_s
            ]
            yield Match(
                parameters=goal.parameters,
                runner=runner,
                baseline_threads=goal.threads,
                threads=min(sufficient_threads, default=None),
            )


def summarize(
    rows: list[Row], baseline: str, folder: str, warnings: list[str], emulated: bool = False
) -> Summary:
    ratios = list(_ratios(rows, baseline))
    sure, doubtful = _knees(ratios, results.times(rows), baseline)
    machine = {name: getattr(rows[0], name) for name in ("cpu", "microcode", "kernel")}
    machine["Gramine"] = ", ".join(sorted({row.gramine for row in rows} - {""}))
    return Summary(
        schema=1,
        folder=folder,
        baseline=baseline,
        machine=machine,
        ratios=ratios,
        knees=sure,
        matches=list(_matches(ratios, baseline)),
        warnings=[*warnings, *_doubts(sure=sure, doubtful=doubtful)],
        emulated=emulated,
    )
