"""What the working threads waited for. A thread that waits for work is no finding."""

from __future__ import annotations

from collections import defaultdict
from typing import Literal

from ...core.timeline import BLOCKED, RUNNING, Track
from ...core.units import format_time
from ..budget import culprits
from ..observations.observed import Observations
from ..observations.samples import Samples
from ..observations.tags import Tag
from ..result import Advice, Concurrency, Wait
from ..runtimes.course import AlignedTimeline

Kind = Literal["lock", "sleep", "io"]

_SLEEPS = (35, 230)  # nanosleep and clock_nanosleep
_FUTEX = 202
_CELL_S = 0.1
_SHORTEST_S = 0.005
# A lock holds the threads back if they wait for it for this share of the time that they run.
_CONTENDED = 0.25
_SERIAL_THREADS, _SERIAL_SHARE = 1.25, 0.25


def kind_of(row: Samples) -> Kind | None:
    """None for a wait for another thread's work: on a condition, a barrier or a thread's end."""
    if not row.blamed or row.is_starting or row.has(Tag.THREADS | Tag.FORKING):
        return None
    if row.ocall != "futex":
        return "io"
    if row.stack.syscall in _SLEEPS:
        return "sleep"
    # The LibOS's own locks wait on an event, and not as a thread that a signal can wake.
    is_gramines = row.has(Tag.EVENT) and not row.has(Tag.THREAD_WAITING)
    return "lock" if is_gramines or (row.stack.syscall == _FUTEX and row.has(Tag.MUTEX)) else None


def of_workers(course: AlignedTimeline, row: Samples) -> list[Track]:
    tracks = course.tracks_of("waiting", row)
    kind = kind_of(row) if tracks else None
    return [
        track for track in tracks if kind == "lock" or (kind and track.thread in course.workers)
    ]


def _without_stacks(course: AlignedTimeline) -> dict[str, float]:
    """A thread that also ran at about that time, or for which all others waited too."""
    edges = course.edges(*course.work, _CELL_S)
    timeline, sums = course.timeline, dict.fromkeys(BLOCKED, 0.0)
    is_quiet = course.amounts(edges, *RUNNING) == 0
    for thread in course.workers:
        own = [track for track in timeline.tracks if track.thread == thread]
        counts = is_quiet | (timeline.summed((t for t in own if t.name in RUNNING), edges) > 0)
        for track in (track for track in own if track.name in BLOCKED):
            sums[track.name] += float(track.between(edges, timeline.seconds)[counts].sum())
    return sums


def find(course: AlignedTimeline, seen: Observations) -> list[Wait]:
    """In seconds of all threads together."""
    parts: dict[Kind, list[tuple[Samples, float]]] = defaultdict(list)
    for row in seen.stacks.calls if course.has("calls") else ():
        if (tracks := of_workers(course, row)) and (kind := kind_of(row)):
            parts[kind].append((row, sum(course.within(track, *course.work) for track in tracks)))
    found = [
        Wait(kind, sum(s for _, s in own), culprits.of_timed_calls(own))
        for kind, own in parts.items()
    ]
    if not course.has("calls"):
        sums, kinds = _without_stacks(course), list[Kind](("lock", "sleep", "io"))
        found = [Wait(kind, sums[kind], []) for kind in kinds]
    queued = (
        track for track in course.timeline.named("runnable") if track.thread in course.workers
    )
    found.append(Wait("cpu", sum(course.within(track, *course.work) for track in queued), []))
    return sorted(
        (one for one in found if one.seconds >= _SHORTEST_S), key=lambda one: -one.seconds
    )


def concurrency(
    course: AlignedTimeline, seen: Observations, waits: list[Wait], work: tuple[float, float]
) -> Concurrency | None:
    if (threads := len(course.working(*work))) < 2:
        return None
    edges = course.edges(*work, _CELL_S)
    cpu, at_once = course.amounts(edges, *RUNNING), course.at_once(edges)
    if not (cpu_s := float(cpu.sum())):
        return None
    found = Concurrency(threads, cpu_s / float((cpu / at_once).sum()))
    seconds = {one.kind: one for one in waits}
    alone = (at_once < _SERIAL_THREADS) & (cpu > 0)
    if (lock := seconds.get("lock")) and lock.seconds >= _CONTENDED * cpu_s:
        found.held_back_by, found.culprit = "lock", next(iter(lock.culprits), None)
    elif (queue := seconds.get("cpu")) and queue.seconds >= _CONTENDED * cpu_s:
        found.held_back_by = "cores"
    elif _SERIAL_SHARE <= alone.mean() < 1:
        end_s = course.timeline.seconds
        parts = [
            (row, float(track.between(edges, end_s)[alone].sum()))
            for row in (seen.stacks.time if course.has("time") else ())
            for track in course.tracks_of("time", row)
        ]
        found.held_back_by, found.culprit = "serial", next(iter(culprits.of(parts)), None)
    return found


def with_lock_first(
    pieces: list[Advice], found: Concurrency | None, waits: list[Wait]
) -> list[Advice]:
    """While threads take turns, little else that is changed will show. How much of the work needs the
    lock only the user knows, so no saving is promised."""
    if not (found and found.held_back_by == "lock" and found.culprit):
        return pieces
    waited_s = next(one.seconds for one in waits if one.kind == "lock")
    piece = Advice(
        "contended_lock",
        "transitions",
        f"Hold the lock in {culprits.describe(found.culprit)} for less, or split it: of {found.threads} "
        f"threads only {found.at_once:.1f} run at once. Each wait and each wake-up is an OCALL too.",
        evidence=f"threads waited {format_time(waited_s)} for locks",
        function=found.culprit.function,
    )
    rest = [one for one in pieces if (one.function, one.id) != (piece.function, "fewer_calls")]
    first = [one for one in rest if one.error or one.id == "more_arenas"]
    return [*first, piece, *(one for one in rest if one not in first)]
