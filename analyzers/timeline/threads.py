"""The table of threads."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from ...core.stacks import GRAMINE_OWNERS
from ...core.timeline import BLOCKED, STATES
from ..observations.observed import Observations
from ..result import ThreadTimes
from ..runtimes.course import AlignedTimeline


def _names(course: AlignedTimeline, seen: Observations) -> Iterator[str]:
    """After the outermost function of the user's in one of its ticks, or else in its longest wait."""
    ticked = {row.index: row for row in seen.stacks.time if course.has("time")}
    called = {row.index: row for row in seen.stacks.calls if course.has("calls")}
    by_length = sorted(course.timeline.named("waiting"), key=lambda track: track.total)
    waited = {track.thread: called.get(track.stack) for track in by_length}
    pids = list(dict.fromkeys(thread.pid for thread in course.timeline.threads))
    for number, thread in enumerate(course.timeline.threads):
        rows = list(filter(None, (ticked.get(thread.stack), waited.get(number))))
        what = next((row.users_frames[0].function for row in rows if row.users_frames), "")
        frames = (frame for row in rows for frame in row.frames)
        if rows and thread.slot > 1 and all(frame.owner in GRAMINE_OWNERS for frame in frames):
            what = "Gramine"
        process = f" of process {pids.index(thread.pid) + 1}" * (len(pids) > 1)
        yield f"thread {number + 1}{process}" + f" ({what})" * bool(what)


def times(course: AlignedTimeline, seen: Observations) -> list[ThreadTimes]:
    sums: dict[tuple[int, str], float] = defaultdict(float)
    for track in course.timeline.named(*STATES):
        sums[track.thread, track.name] += course.within(track, *course.work)
    return [
        ThreadTimes(
            *(name, sums[thread, "inside"], sums[thread, "host"]),
            *(sum(sums[thread, state] for state in BLOCKED), sums[thread, "runnable"]),
        )
        for thread, name in enumerate(_names(course, seen))
    ]
