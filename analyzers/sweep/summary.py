"""Puts the points of a sweep together: which is the best, and where their curves bend.

A sweep over several parameters has a curve along each, for every choice of the others' values.
"""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from . import curves
from .curves import CurvePoint
from .points import MeasuredPoint
from .result import Knee, Sweep, SweepPoint

# A *choice* has, for each parameter in order, the index of the point's value in its list.
Choice = tuple[int, ...]

_WITHOUT_STACKS = (
    "The run for its stacks is missing, so its causes cannot be compared with the other points'. "
    "`sgxprof explain` of the point says why."
)


def summarise(
    measured: Sequence[MeasuredPoint],
    *,
    choices: Sequence[Choice],
    parameters: Sequence[dict[str, str]],
) -> Sweep:
    """The three sequences have an item for each point."""
    has_stacks = any(item.has_stacks for item in measured)
    named = [
        dataclasses.replace(item, point=_named(item, values, others_have_stacks=has_stacks))
        for item, values in zip(measured, parameters, strict=True)
    ]
    timed = {choice: item for choice, item in zip(choices, named, strict=True) if item.runs_s}
    # A load of fixed duration always takes the same time, and gets more or fewer requests done.
    per_request = all(_requests(item.point) for item in timed.values())

    def cost_s(point: SweepPoint) -> float:
        return (point.wall_s or 0) / (_requests(point) if per_request else 1)

    knees = [
        knee
        for axis, name in enumerate(parameters[0])
        for line in _lines_along(axis, timed)
        for knee in _knees(line, name=name, per_request=per_request)
    ]
    return Sweep(
        points=[item.point for item in named],
        best=min((item.point for item in timed.values()), key=cost_s, default=None),
        knees=knees,
    )


def _named(item: MeasuredPoint, values: dict[str, str], *, others_have_stacks: bool) -> SweepPoint:
    point = replace(item.point, parameters=values)
    if item.runs_s and others_have_stacks and not item.has_stacks:
        return replace(point, warnings=[_WITHOUT_STACKS, *point.warnings])
    return point


def _requests(point: SweepPoint, side: str = "sgx") -> float:
    served = point.load.get(side)
    return (served.requests if served else None) or 0


def _lines_along(axis: int, timed: dict[Choice, MeasuredPoint]) -> list[list[MeasuredPoint]]:
    """Groups the points that differ only in the value of one parameter."""
    lines = defaultdict(list)
    for choice, item in timed.items():
        lines[choice[:axis] + choice[axis + 1 :]].append(item)
    return list(lines.values())


def _knees(line: list[MeasuredPoint], *, name: str, per_request: bool) -> Iterator[Knee]:
    curve = []
    requests_by_label = {}
    for item in line:
        point, label = item.point, item.point.parameters[name]
        position = curves.number_of(label)
        if position is None:
            continue
        requests = requests_by_label[label] = _requests(point) if per_request else 1
        native_s = point.native_s
        if native_s is not None and per_request:
            native_s /= _requests(point, "native") or requests
        curve.append(
            CurvePoint(
                label=label,
                position=position,
                runs_s=[seconds / requests for seconds in item.runs_s],
                native_s=native_s if point.baseline == "native" else None,
                causes_s={cause.id: cause.seconds / requests for cause in point.causes},
                has_stacks=item.has_stacks,
            )
        )
    where = {
        other: value
        for other, value in line[0].point.parameters.items()
        if all(item.point.parameters[other] == value for item in line)
    }
    for bend in curves.bends(curve):
        yield Knee(
            parameter=name,
            last=bend.last.label,
            first=bend.first.label,
            side=bend.side,
            where=where,
            cause=bend.cause,
            is_native_too=bend.is_native_too,
            excess_s=bend.excess_s * requests_by_label[bend.first.label],
            factor=bend.first.median_s / bend.trend_s,
        )
