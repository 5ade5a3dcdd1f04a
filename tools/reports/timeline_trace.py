"""Renders the result of `sgxprof timeline` in the Trace Event format, which Perfetto opens.

The trace has a track for the run's phases, one for each stall (a function that holds a thread up
now and then), one for each thread's state, and a counter for each rate. In that format `ph` is an
event's type: `M` names a track, `X` is a span of time, and `C` is a counter's value.
"""

import itertools
from collections.abc import Iterator
from typing import Any

import msgspec

from ...analyzers.result import Explanation
from ...analyzers.timeline.picture import Picture
from ...core.secrets import command_text
from . import time_wording

Event = dict[str, Any]

_PHASE_TRACK = 1


def render(result: Explanation, picture: Picture, _to_terminal: bool) -> bytes:
    """Returns the trace, with all its tracks in one process."""
    events = [{"pid": 1} | event for event in _events(result, picture)]
    return msgspec.json.encode({"traceEvents": events, "displayTimeUnit": "ms"}) + b"\n"


def _microseconds(seconds: float) -> int:
    return round(seconds * 1e6)


def _span(track: int, name: str, *, start_s: float, end_s: float) -> Event:
    start_us = _microseconds(start_s)
    duration_us = _microseconds(end_s) - start_us
    return {"ph": "X", "tid": track, "name": name, "ts": start_us, "dur": duration_us}


def _events(result: Explanation, picture: Picture) -> Iterator[Event]:
    track_names = ["phases"]
    track_names += [f"stall: {stall.function}" for stall in result.stalls]
    track_names += [thread.name for thread in picture.lanes]
    yield {"ph": "M", "name": "process_name", "args": {"name": command_text(result.command)}}
    for track, name in enumerate(track_names, _PHASE_TRACK):
        yield {"ph": "M", "tid": track, "name": "thread_name", "args": {"name": name}}

    for phase in result.phases:
        yield _span(_PHASE_TRACK, phase.name, start_s=phase.start_s, end_s=phase.end_s)

    first_stall_track = _PHASE_TRACK + 1
    for track, stall in enumerate(result.stalls, first_stall_track):
        for start_s in stall.starts_s:
            yield _span(track, stall.function, start_s=start_s, end_s=start_s + stall.length_s)

    edges_s = picture.edges_s
    for track, thread in enumerate(picture.lanes, first_stall_track + len(result.stalls)):
        start = 0
        for state, cells in itertools.groupby(thread.cells):
            end = start + len(list(cells))
            if state:
                name = time_wording.THREAD_STATES[state]
                yield _span(track, name, start_s=edges_s[start], end_s=edges_s[end])
            start = end

    for rate in picture.rates:
        for start_s, value in zip(edges_s, rate.values, strict=False):
            yield {
                "ph": "C",
                "name": rate.name,
                "ts": _microseconds(start_s),
                "args": {rate.unit: round(value)},
            }
