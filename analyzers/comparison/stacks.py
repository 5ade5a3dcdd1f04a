"""Finds the functions that make more OCALLs, or take more time, in one recording than in another.

An OCALL is a call out of the enclave. A *row* is one distinct stack with its count. It is put down to
its *culprit*, which is the innermost function on it that belongs to the user's own program.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Literal

from ...core.stacks import GRAMINE_OWNERS, Frame
from ..budget import culprits, support
from ..observations.observed import Observations
from ..observations.samples import Samples
from ..observations.uses import by_count
from .result import GrownStack

_MOST_STACKS = 5
# Counts of samples are Poisson, and a profile has many functions that could differ by chance.
_DEVIATIONS = 4
_FEWEST_OCALLS, _SMALLEST_SHARE = 30, 0.01
# The probe takes stacks for only some OCALLs, so a function's count is an estimate. Less growth than
# this needs to show in the exact counts too.
_SURE_GROWTH = 0.25

Weighted = Iterable[tuple[Samples, float]]


def _ocalls(seen: Observations) -> Weighted:
    modelled = [row for use in seen.findings.uses if use.cost == "ocall" for row in use.rows]
    return [*modelled, *by_count(seen.stacks.calls)]


def _culprit(row: Samples) -> Frame:
    return row.blamed[0] if row.blamed else row.leaf


def _name(frame: Frame) -> str:
    return frame.function if frame.named else frame.module or frame.function


class _RowsByFunction:
    """Rows grouped by their culprit's name alone, since lines and offsets move between builds."""

    def __init__(self, rows: Weighted, scale: float) -> None:
        self._rows: dict[str, list[tuple[Samples, float]]] = defaultdict(list)
        for row, weight in rows:
            self._rows[_name(_culprit(row))].append((row, weight * scale))
        self.totals = Counter(
            {name: round(sum(weight for _, weight in own)) for name, own in self._rows.items()}
        )

    def rests_on_one_stack(self, name: str) -> bool:
        return support.rests_on_one_stack(self._rows[name])

    def place(self, name: str) -> str:
        frame = _culprit(self._rows[name][-1][0])
        return culprits.place(frame) if frame.named else name

    def ocall_kinds(self, name: str) -> set[str]:
        return {row.ocall for row, _ in self._rows[name] if row.ocall}

    def paths(self, name: str) -> dict[tuple[str, ...], float]:
        paths: dict[tuple[str, ...], float] = defaultdict(float)
        for row, weight in self._rows[name]:
            own = [f.function for f in row.frames if f.owner not in GRAMINE_OWNERS]
            paths[tuple(own or (f.function for f in row.frames))] += weight
        return paths


def _grown(
    view: Literal["ocalls", "time"], then: _RowsByFunction, now: _RowsByFunction
) -> Iterator[tuple[str, GrownStack]]:
    for name, growth in (now.totals - then.totals).most_common(_MOST_STACKS) if then.totals else ():
        before, after = then.totals[name], now.totals[name]
        noise = _DEVIATIONS * math.sqrt(before + after) if view == "time" else _FEWEST_OCALLS
        if now.rests_on_one_stack(name):
            continue
        if growth > max(noise, _SMALLEST_SHARE * now.totals.total()):
            earlier = then.paths(name)
            gains = {path: n - earlier.get(path, 0) for path, n in now.paths(name).items()}
            path = max(gains, key=gains.__getitem__)
            yield name, GrownStack(view, now.place(name), list(path), before, after)


def _is_sure(
    grown_stack: GrownStack,
    *,
    kinds: set[str],
    before: Observations,
    after: Observations,
    scale: float,
) -> bool:
    """Says whether a function's growth in OCALLs is more than the sampling could have made up.

    `kinds` are the kinds of OCALL that it makes. The growth of any other says nothing about it.
    """
    if not any(run.probe for side in (before, after) for run in side.runs.sgx):
        return True
    then, growth = before.tally.by_kind, grown_stack.after - grown_stack.before
    exact = sum(after.tally.by_kind.get(kind, 0) * scale - then.get(kind, 0) for kind in kinds)
    return growth > _SURE_GROWTH * grown_stack.before or exact > growth / 2


def grown(before: Observations, after: Observations, scale: float) -> list[GrownStack]:
    """`scale` brings the counts of `after` to the amount of work that `before` did."""
    ocalls_after = _RowsByFunction(_ocalls(after), scale=scale)
    more_ocalls = _grown("ocalls", _RowsByFunction(_ocalls(before), scale=1), ocalls_after)
    surely_more_ocalls = [
        stack
        for name, stack in more_ocalls
        if _is_sure(
            stack, kinds=ocalls_after.ocall_kinds(name), before=before, after=after, scale=scale
        )
    ]
    more_time = _grown(
        "time",
        _RowsByFunction(by_count(before.stacks.time), scale=1),
        _RowsByFunction(by_count(after.stacks.time), scale=scale),
    )
    return [*surely_more_ocalls, *(stack for _, stack in more_time)]
