"""Renders the result of `sgxprof timeline` in the Trace Event format, which Perfetto opens.

The trace has a track for the run's phases, one for each stall (a function that holds a thread up
now and then), some for a server's slow requests, one for each thread's state, and a counter for each
rate. In that format `ph` is an event's type: `M` names a track, `X` is a span of time, and `C` is a
counter's value.
"""

import itertools
from collections.abc import Iterator
from typing import Any

import msgspec

from ...analyzers.memory import curves
from ...analyzers.result import Explanation, MemoryOfProcess, SlowRequest
from ...analyzers.timeline.picture import Picture
from ...core.secrets import command_text
from . import memory_wording, slow_request_wording, time_wording

Event = dict[str, Any]

_PHASE_TRACK = 1


def render(result: Explanation, picture: Picture | None, _to_terminal: bool) -> bytes:
    """Returns the trace. Memory is recorded in a run of its own, so it is in further processes."""
    events = [{"pid": 1} | event for event in _events(result, picture)] if picture else []
    for pid, process in enumerate(result.memory.processes or [result.memory], 2):
        events += [{"pid": pid} | event for event in _memory_events(process)]
    return msgspec.json.encode({"traceEvents": events, "displayTimeUnit": "ms"}) + b"\n"


def _microseconds(seconds: float) -> int:
    return round(seconds * 1e6)


def _span(track: int, name: str, *, start_s: float, end_s: float) -> Event:
    start_us = _microseconds(start_s)
    duration_us = _microseconds(end_s) - start_us
    return {"ph": "X", "tid": track, "name": name, "ts": start_us, "dur": duration_us}


def _without_overlaps(requests: list[SlowRequest]) -> list[list[SlowRequest]]:
    """Sorts requests into as few rows as will do. Perfetto drops spans of a track that overlap."""
    rows: list[list[SlowRequest]] = []
    for request in sorted(requests, key=lambda request: request.start_s):
        for row in rows:
            if row[-1].start_s + row[-1].duration_s <= request.start_s:
                row.append(request)
                break
        else:
            rows.append([request])
    return rows


def _request_span(track: int, request: SlowRequest, picture: Picture) -> Event:
    name = slow_request_wording.what_it_did(request) or "request"
    span = _span(track, name, start_s=request.start_s, end_s=request.start_s + request.duration_s)
    details = {
        "thread": slow_request_wording.thread_name(request, picture),
        "cause": request.cause,
        "function": request.function,
    }
    return span | {"args": {key: value for key, value in details.items() if value}}


def _events(result: Explanation, picture: Picture) -> Iterator[Event]:
    track_names = ["phases"]
    track_names += [f"stall: {stall.function}" for stall in result.stalls]
    request_rows = _without_overlaps(result.requests.slow)
    track_names += [slow_request_wording.TITLE for _ in request_rows]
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

    first_request_track = first_stall_track + len(result.stalls)
    for track, requests in enumerate(request_rows, first_request_track):
        for request in requests:
            yield _request_span(track, request, picture)

    edges_s = picture.edges_s
    for track, thread in enumerate(picture.lanes, first_request_track + len(request_rows)):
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


def _memory_events(process: MemoryOfProcess) -> Iterator[Event]:
    points = process.over_time
    if not points:
        return
    name = f"memory of {memory_wording.process_name(process)}, in the run that recorded it"
    yield {"ph": "M", "name": "process_name", "args": {"name": name}}
    # A point has the most memory since the point before it, while a counter holds from its time on.
    starts_s = [point.at_s for point in points]
    for start_s, point in zip(starts_s, [*points[1:], points[-1]], strict=True):
        sizes = {curves.RESERVED: point.total_bytes, curves.ALLOCATED: point.malloc_bytes}
        for curve, size_bytes in sizes.items():
            if size_bytes is not None:
                yield {
                    "ph": "C",
                    "name": curve,
                    "ts": _microseconds(start_s),
                    "args": {"B": size_bytes},
                }
