"""Makes the table of threads: each one's name, and the seconds that it spent in each state."""

from __future__ import annotations

from collections import defaultdict

from ...core.stacks import GRAMINE_OWNERS
from ...core.timeline import BLOCKED, STATES, Thread
from ..observations.observed import Observations
from ..observations.samples import Samples
from ..result import ThreadTimes
from ..runtimes.aligned_timeline import AlignedTimeline


def times(
    timeline: AlignedTimeline, observations: Observations, period: tuple[float, float]
) -> list[ThreadTimes]:
    """Return a row for each thread. The period is on the clock of the sampled run."""
    seconds: dict[tuple[int, str], float] = defaultdict(float)
    for track in timeline.stored.named(*STATES):
        seconds[track.thread, track.name] += timeline.amount_within(track, period)
    return [
        ThreadTimes(
            name=name,
            inside_s=seconds[thread, "inside"],
            host_s=seconds[thread, "host"],
            blocked_s=sum(seconds[thread, state] for state in BLOCKED),
            runnable_s=seconds[thread, "runnable"],
        )
        for thread, name in enumerate(_names(timeline, observations))
    ]


def _names(timeline: AlignedTimeline, observations: Observations) -> list[str]:
    """Return names such as "thread 2 of process 1 (worker)"."""
    tick_stacks = {}
    if timeline.has_stacks("time"):
        tick_stacks = {row.index: row for row in observations.stacks.time}
    call_stacks = {}
    if timeline.has_stacks("calls"):
        call_stacks = {row.index: row for row in observations.stacks.calls}
    # Later entries replace earlier ones, so each thread is left with its longest wait.
    waits = sorted(timeline.stored.named("waiting"), key=lambda track: track.total)
    longest_waits = {track.thread: call_stacks.get(track.stack) for track in waits}

    pids = list(dict.fromkeys(thread.pid for thread in timeline.stored.threads))
    names = []
    for index, thread in enumerate(timeline.stored.threads):
        name = f"thread {index + 1}"
        if len(pids) > 1:
            name += f" of process {pids.index(thread.pid) + 1}"
        stacks = [row for row in (tick_stacks.get(thread.stack), longest_waits.get(index)) if row]
        if role := _role(thread, stacks):
            name += f" ({role})"
        names.append(name)
    return names


def _role(thread: Thread, stacks: list[Samples]) -> str | None:
    """Return the outermost function of the user's in a thread's stacks, or "Gramine" for a helper."""
    frames = [frame for row in stacks for frame in row.frames]
    # The first slot holds the main thread, even if it was only ever seen in Gramine's code.
    if frames and thread.slot > 1 and all(frame.owner in GRAMINE_OWNERS for frame in frames):
        return "Gramine"
    for row in stacks:
        if row.users_frames:
            return row.users_frames[0].function
    return None
