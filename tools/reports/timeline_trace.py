"""Renders the result of `sgxprof timeline` in the Trace Event format, which Perfetto opens.

The trace has a track for the run's phases, one for each stall (a function that holds a thread up
now and then), some for a server's slow requests, one for each thread's state, and a counter for each
rate. In that format `ph` is an event's type: `M` names a track, `X` is a span of time, and `C` is a
counter's value.
"""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from ...analyzers.memory import curves
from ...analyzers.result import Explanation, MemoryOfProcess, SlowRequest, Stall
from ...analyzers.timeline.picture import Picture, ThreadRow
from ...core.secrets import command_text
from . import memory_wording, slow_request_wording, time_wording

Event = dict[str, Any]


def render(result: Explanation, picture: Picture | None, _to_terminal: bool) -> bytes:
    """Returns the trace. Memory is recorded in a run of its own, so it is in further processes."""
    events = [{"pid": 1} | event for event in _events(result, picture)] if picture else []
    for pid, process in enumerate(result.memory.processes or [result.memory], 2):
        events += [{"pid": pid} | event for event in _memory_events(process)]
    return msgspec.json.encode({"traceEvents": events, "displayTimeUnit": "ms"}) + b"\n"


def _microseconds(seconds: float) -> int:
    return round(seconds * 1e6)


def _span(name: str, *, start_s: float, end_s: float) -> Event:
    start_us = _microseconds(start_s)
    return {"ph": "X", "name": name, "ts": start_us, "dur": _microseconds(end_s) - start_us}


def _counter(name: str, value: float, *, unit: str, start_s: float) -> Event:
    return {"ph": "C", "name": name, "ts": _microseconds(start_s), "args": {unit: round(value)}}


def _stall_spans(stall: Stall) -> Iterator[Event]:
    """Only the typical length is known, so a span is cut short where the next one begins."""
    for start_s, next_s in itertools.pairwise([*sorted(stall.starts_s), math.inf]):
        yield _span(stall.function, start_s=start_s, end_s=min(start_s + stall.length_s, next_s))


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


def _request_span(request: SlowRequest, picture: Picture) -> Event:
    name = slow_request_wording.what_it_did(request) or "request"
    span = _span(name, start_s=request.start_s, end_s=request.start_s + request.duration_s)
    details = {
        "thread": slow_request_wording.thread_name(request, picture),
        "cause": request.cause,
        "function": request.function,
    }
    return span | {"args": {key: value for key, value in details.items() if value}}


def _state_spans(thread: ThreadRow, edges_s: list[float]) -> Iterator[Event]:
    start = 0
    for state, cells in itertools.groupby(thread.cells):
        end = start + len(list(cells))
        if state:
            name = time_wording.THREAD_STATES[state]
            yield _span(name, start_s=edges_s[start], end_s=edges_s[end])
        start = end


def _tracks(result: Explanation, picture: Picture) -> Iterator[tuple[str, Iterable[Event]]]:
    """Yields the name and the spans of each track, from the top down."""
    phases = [
        _span(phase.name, start_s=phase.start_s, end_s=phase.end_s) for phase in result.phases
    ]
    yield "phases", phases
    for stall in result.stalls:
        yield f"stall: {stall.function}", _stall_spans(stall)
    for row in _without_overlaps(result.requests.slow):
        yield slow_request_wording.TITLE, [_request_span(request, picture) for request in row]
    for thread in picture.lanes:
        yield thread.name, _state_spans(thread, picture.edges_s)


def _events(result: Explanation, picture: Picture) -> Iterator[Event]:
    yield {"ph": "M", "name": "process_name", "args": {"name": command_text(result.command)}}
    for track, (name, spans) in enumerate(_tracks(result, picture), 1):
        yield {"ph": "M", "tid": track, "name": "thread_name", "args": {"name": name}}
        for span in spans:
            yield span | {"tid": track}
    for rate in picture.rates:
        for start_s, value in zip(picture.edges_s[:-1], rate.values, strict=True):
            yield _counter(rate.name, value, unit=rate.unit, start_s=start_s)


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
                yield _counter(curve, size_bytes, unit="B", start_s=start_s)
