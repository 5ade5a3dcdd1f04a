"""Refuses a recording whose values have the right types, but which no run could have given.

Analysis relies on what is checked here. Nothing is refused that a released sgxprof could have
written: a figure that is a difference of two readings may be negative, for example.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Struct
from msgspec.structs import fields

from .delays import LEVELS, DelaySeries
from .facts import Facts, Run
from .memory import MemoryProfile
from .stacks import Profile, Stack
from .timeline import NONE, Timeline
from .trace import Trace

# No count, size or time is beyond these, and products of a few such numbers are still finite.
_LARGEST_INTEGER = 1 << 64
_LARGEST_FLOAT = 1e15
_SMALLEST_FLOAT = 1e-60
_LONGEST_RUN_S = 1e9  # This is over 30 years.
_MOST_BINS = 256  # A histogram has four bins for each doubling of a 64-bit time.
_MOST_THREADS = 1 << 22  # Linux has no more process ids than this.
_ROUNDING_S = 1e-3  # A difference of two rounded times may be this far below zero.
_CLOCKS_APART_S = 3600  # A timeline's clock pauses while stacks are read, but far less than this.
_FREE_FORM = ("manifest", "settings")  # These fields hold the user's values, which may be anything.


class Damage(Exception):
    """A file has impossible values. The message says which, as in "a stack lacks its frames"."""


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise Damage(problem)


def _numbers(value: Any, name: str) -> Iterator[tuple[str, float]]:
    """Yields every number in a structure, with the name of its field."""
    if isinstance(value, int | float):
        yield name, value
    elif isinstance(value, Struct):
        for field in value.__struct_fields__:
            if field not in _FREE_FORM:
                yield from _numbers(getattr(value, field), field)
    elif isinstance(value, dict | list | tuple):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _numbers(inner, name)


def _check_magnitudes(value: object, name: str = "a figure") -> None:
    """Requires that no number in a structure is absurdly large or absurdly close to zero."""
    for field, number in _numbers(value, name):
        largest = _LARGEST_INTEGER if isinstance(number, int) else _LARGEST_FLOAT
        is_possible = number == 0 or _SMALLEST_FLOAT <= abs(number) <= largest
        _require(is_possible, f"{field} is out of range")


def _check_range(name: str, values: Iterable[float | None], low: float, high: float) -> None:
    present = [value for value in values if value is not None]
    if present:
        _require(low <= min(present) <= max(present) <= high, f"{name} is out of range")


def _check_run(run: Run) -> None:
    _check_range("wall_s", [run.wall_s], 0, _LONGEST_RUN_S)
    _check_range("threads", [run.threads], 0, _MOST_THREADS)
    if run.probe:
        for thread_slot in run.probe.thread_slots:
            for calls in thread_slot.calls.values():
                _check_range("a bin of a histogram", calls.bins, 0, _MOST_BINS)


def drop_impossible_figures(run: Run) -> list[str]:
    """Makes unknown each optional figure for which a recording would be refused, and names them.

    One counter that has gone wrong then costs that figure, and not the whole recording.
    """
    dropped = []
    for field in fields(run):
        if field.default is None:
            alone = Run(pass_name=run.pass_name, **{field.name: getattr(run, field.name)})
            try:
                _check_magnitudes(alone)
                _check_run(alone)
            except Damage:
                setattr(run, field.name, None)
                dropped.append(field.name)
    return dropped


def _check_delays(series: DelaySeries) -> None:
    _require(all(len(runs) == len(LEVELS) for runs in series.rounds), "a round lacks a run")
    for name, number in _numbers(series.rounds, "rounds"):
        _require(number >= 0, f"{name} is negative")


def check_facts(facts: Facts) -> None:
    run_indexes = {
        facts.trace,
        facts.memory,
        *facts.timelines,
        *(source.run for source in facts.profiles.values()),
    }
    _require(run_indexes <= {None, *range(len(facts.runs))}, "it lacks a run")
    _check_magnitudes(facts)
    _check_range("threads", [facts.threads], 0, _MOST_THREADS)
    for run in facts.runs:
        _check_run(run)
    for series in facts.delays:
        _check_delays(series)


def _check_stacks(profile: Profile, stacks: list[Stack]) -> None:
    """Checks only the extremes of each field, since a profile can have a million stacks."""
    paths = [stack.frames for stack in stacks]
    frames = set(range(len(profile.frames)))
    is_whole = all(paths) and frames.issuperset(itertools.chain.from_iterable(paths))
    _require(is_whole, "a stack lacks its frames")
    _check_range("samples", [stack.samples for stack in stacks], 0, _LARGEST_INTEGER)
    _check_range("request_bytes", [stack.request_bytes for stack in stacks], 0, _LARGEST_INTEGER**2)
    _check_range("host_s", [stack.host_s for stack in stacks], -_ROUNDING_S, _LARGEST_FLOAT)
    for name in ("pid", "syscall"):
        values = {getattr(stack, name) for stack in stacks}
        _check_range(name, values, -(1 << 63), (1 << 63) - 1)


def check_profile(profile: Profile) -> None:
    _check_stacks(profile, [*profile.stacks, *profile.stuck])
    # A row of an imported report may have been rounded to zero, but not all of them.
    _require(profile.samples or not profile.stacks, "it has no samples")
    _check_magnitudes([profile.period_s, profile.sample_s], "the time of a sample")
    _check_range("period_s", [profile.period_s], 0, _LONGEST_RUN_S)
    _check_range("a line", [frame.line for frame in profile.frames], -(1 << 32), 1 << 32)


def check_trace(trace: Trace) -> None:
    _check_stacks(trace.profile, [call.stack for call in trace.calls])
    _check_magnitudes([trace.stack_bytes, trace.files, trace.images, trace.processes])
    _check_magnitudes([trace.busiest_share, trace.working_set_bytes])
    _check_magnitudes([(call.detail, call.pieces) for call in trace.calls], "a call's detail")


def check_memory(memory: MemoryProfile) -> None:
    _check_magnitudes([memory.processes, memory.enclave_bytes])
    for name, number in _numbers([memory.processes, memory.enclave_bytes], "enclave_bytes"):
        if name == "frames":
            _require(0 <= number < len(memory.frames), "a stack lacks its frames")
        _require(number >= 0, f"{name} is negative")


def check_timeline(timeline: Timeline) -> None:
    _check_range("its length", [timeline.seconds], 0, _LONGEST_RUN_S)
    _check_magnitudes(
        [timeline.seconds, timeline.builds, timeline.load, timeline.threads], "a time"
    )
    for start_s, end_s in [*timeline.builds, *filter(None, [timeline.load])]:
        latest_s = timeline.seconds + _CLOCKS_APART_S
        _check_range("the time of a build or a load", [start_s, end_s], -_CLOCKS_APART_S, latest_s)
    for track in timeline.tracks:
        _require(NONE <= track.thread < len(timeline.threads), "it lacks a thread")
        _check_range("an amount", track.amounts, -_ROUNDING_S, _LARGEST_FLOAT)
