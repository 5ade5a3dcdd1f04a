"""From the runs of `bench` to ratios, knees and matching thread counts."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import Literal

from msgspec import Struct

from ..core import results
from ..core.results import Row
from ..core.statistics import ratio, typical
from ..core.units import parse_size

_TIGHT = 0.05
# A level of cache makes the native program this much slower. Paging multiplies the slowdown by
# more than memory encryption ever has: 5.5 is the most that was published.
_CACHE_STEP, _PAGING_STEP = 1.3, 6
_MATCHING = 0.95


class Ratio(Struct):
    """`slowdown` is an operation's time over the baseline's, and has a 95% interval."""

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


class Knee(Struct):
    """Memory gets slower somewhere between these two sizes."""

    kind: Literal["cache", "epc"]
    module: str
    runner: str
    threads: int
    below_bytes: int
    above_bytes: int


class Match(Struct):
    """The fewest threads with which a runner is as fast as the baseline. Null: none that was tried."""

    parameters: str
    runner: str
    baseline_threads: int
    threads: int | None


class Summary(Struct):
    """What `sgxprof bench --format json` prints. Public: fields may only be added."""

    schema: Literal[1]
    folder: str
    baseline: str
    machine: dict[str, str]
    ratios: list[Ratio]
    knees: list[Knee]
    matches: list[Match]
    warnings: list[str]


def is_tight(by_runner: dict[str, list[float]], baseline: str) -> bool:
    """A runner that is alone is held against itself."""
    base = by_runner.get(baseline) or next(iter(by_runner.values()))
    others = [seconds for seconds in by_runner.values() if seconds is not base] or [base]
    intervals = (ratio(seconds, base) for seconds in others)
    return all(found and found.high <= (1 + _TIGHT) * found.value for found in intervals)


def _ratios(rows: list[Row], baseline: str) -> Iterator[Ratio]:
    last = {(r.suite, r.module, r.parameters, r.threads, r.runner): r for r in rows}
    for key, by_runner in results.times(rows).items():
        for runner, seconds in by_runner.items():
            row = last[(*key, runner)]
            one = Ratio(*key, runner, len(seconds), 1 / typical(seconds), row.bytes_per_op)
            one.record = row.record
            if runner != baseline and baseline in by_runner:
                one.slowdown = typical(seconds) / typical(by_runner[baseline])
                if found := ratio(seconds, by_runner[baseline]):
                    one.low, one.high = found.low, found.high
            yield one


def swept(one: Ratio) -> tuple[str, str, int | None]:
    """The other parameters, and the name and value of the last one, if that is a number."""
    others, _, last = one.parameters.rpartition(" ")
    name, _, value = last.partition("=")
    return (others, name, parse_size(value)) if value[:1].isdigit() else (one.parameters, "", None)


def _knees(ratios: list[Ratio], baseline: str) -> Iterator[Knee]:
    curves: dict[tuple[str, str, int], dict[int, Ratio]] = defaultdict(dict)
    for one in ratios:
        if one.suite == "memory":
            curves[one.module, one.runner, one.threads][swept(one)[2] or 0] = one
    for key, curve in curves.items():
        steps = list(pairwise(sorted(curve)))
        if key[1] == baseline:
            drops = [curve[small].ops_per_s / curve[large].ops_per_s for small, large in steps]
            # A level's fall spreads over several sizes, and is marked where it is steepest.
            for index, drop in enumerate(drops):
                if drop >= _CACHE_STEP and drop == max(drops[max(index - 1, 0) : index + 2]):
                    yield Knee("cache", *key, *steps[index])
            continue
        for small, large in steps:
            beyond = [curve[size].slowdown or 0 for size in curve if size >= large]
            if min(beyond) >= _PAGING_STEP * max(curve[min(curve)].slowdown or 1, 1):
                yield Knee("epc", *key, small, large)
                break


def _matches(ratios: list[Ratio], baseline: str) -> Iterator[Match]:
    runs = [one for one in ratios if one.suite == "bowtie2"]
    for base in (one for one in runs if one.runner == baseline):
        alike = [
            one for one in runs if one.parameters == base.parameters and one.runner != baseline
        ]
        for runner in dict.fromkeys(one.runner for one in alike):
            enough = (
                one.threads
                for one in alike
                if one.runner == runner and one.ops_per_s >= _MATCHING * base.ops_per_s
            )
            yield Match(base.parameters, runner, base.threads, min(enough, default=None))


def summarize(rows: list[Row], baseline: str, folder: str, warnings: list[str]) -> Summary:
    ratios = list(_ratios(rows, baseline))
    machine = {name: getattr(rows[0], name) for name in ("cpu", "microcode", "kernel")}
    machine["Gramine"] = ", ".join(sorted({row.gramine for row in rows} - {""}))
    knees, matches = list(_knees(ratios, baseline)), list(_matches(ratios, baseline))
    return Summary(1, folder, baseline, machine, ratios, knees, matches, warnings)
