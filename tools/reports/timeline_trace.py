"""The timeline as Trace Event JSON, which Perfetto opens."""

import itertools
from collections.abc import Iterator
from typing import Any

import msgspec

from ...analyzers.result import Explanation
from ...analyzers.timeline.picture import Picture
from ...core.secrets import command_text
from . import time_wording

_US = 1e6


def _events(result: Explanation, picture: Picture) -> Iterator[dict[str, Any]]:
    def span(lane: int, name: str, start_s: float, end_s: float) -> dict[str, Any]:
        start, end = round(start_s * _US), round(end_s * _US)
        return {"ph": "X", "tid": lane, "name": name, "ts": start, "dur": end - start}

    edges = picture.edges_s
    stalls = [f"stall: {stall.function}" for stall in result.stalls]
    names = ["phases", *stalls, *(lane.name for lane in picture.lanes)]
    yield {"ph": "M", "name": "process_name", "args": {"name": command_text(result.command)}}
    for number, name in enumerate(names, 1):
        yield {"ph": "M", "tid": number, "name": "thread_name", "args": {"name": name}}
    yield from (span(1, phase.name, phase.start_s, phase.end_s) for phase in result.phases)
    for number, stall in enumerate(result.stalls, 2):
        yield from (span(number, stall.function, at, at + stall.length_s) for at in stall.starts_s)
    for number, lane in enumerate(picture.lanes, 2 + len(stalls)):
        at = 0
        for state, cells in itertools.groupby(lane.cells):
            first, at = at, at + len(list(cells))
            if state:
                yield span(number, time_wording.STATES[state], edges[first], edges[at])
    for rate in picture.rates:
        for start_s, value in zip(edges, rate.values, strict=False):
            yield {
                "ph": "C",
                "name": rate.name,
                "ts": round(start_s * _US),
                "args": {rate.unit: round(value)},
            }


def render(result: Explanation, picture: Picture, _to_terminal: bool) -> bytes:
    events = [{"pid": 1} | event for event in _events(result, picture)]
    return msgspec.json.encode({"traceEvents": events, "displayTimeUnit": "ms"}) + b"\n"
