"""What the recorders of all timelines share.

A timeline says what a program's threads did when. Probes and the kernel keep only running totals.
So a background thread reads them many times a second, and adds what they have gained to the tracks
of the timeline.
"""

from __future__ import annotations

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from ...core.timeline import FINEST_S, NONE, Thread, Timeline, Track, Tracks
from .background import RepeatingTask

# An OCALL that is quicker than this did not give up its core, so it is no wait.
SHORTEST_WAIT_S = 50e-6
# Recording a timeline may use this share of one CPU, so that it does not disturb the program.
_CPU_SHARE = 0.02
# A server and its load may fill every core, and then lose all the time that the updates take.
_SHORTEST_PAUSE_IN_LOAD_S = 0.05


class TimelineRecorder(ABC):
    """Reads a program's totals from `start` until `stop`."""

    def __init__(self) -> None:
        self._tracks = Tracks()
        # The tracks are complete up to this time on the timeline's clock.
        self._clock_s = 0.0
        self._started_ns = 0
        self._load_marks_s: list[float] = []
        self._lock = threading.Lock()
        self._pause_s = FINEST_S
        self._task = RepeatingTask(self._update_affordably, first_pause_s=FINEST_S)

    def start(self) -> None:
        self._started_ns = time.monotonic_ns()
        self._task.start()

    def stop(self) -> None:
        if self._task.is_running:
            self._task.stop()
            self._update()

    def mark_load(self) -> None:
        """Note that the load on a server begins or ends now."""
        self._update()
        self._load_marks_s.append(self._clock_s)

    def _elapsed_s(self) -> float:
        return (time.monotonic_ns() - self._started_ns) / 1e9

    def _update(self) -> None:
        with self._lock:
            self._add_gains()

    def _update_affordably(self) -> float:
        """Update the tracks, and return a pause that keeps the updates within their share of a CPU."""
        cpu_before_s = time.thread_time()
        self._update()
        affordable_s = (time.thread_time() - cpu_before_s) / _CPU_SHARE
        # A moving mean keeps one slow update from leaving a long gap.
        self._pause_s = max((3 * self._pause_s + affordable_s) / 4, FINEST_S)
        is_in_load = len(self._load_marks_s) == 1
        if is_in_load:
            return max(self._pause_s, _SHORTEST_PAUSE_IN_LOAD_S)
        return self._pause_s

    @abstractmethod
    def _add_gains(self) -> None:
        """Add all that has happened since the previous call to the tracks, and move the clock on."""

    def _timeline_of(
        self,
        tracks: Iterable[Track],
        *,
        threads: Iterable[Thread],
        builds: Iterable[tuple[float, float]],
        stack_indexes: Mapping[int, int],
    ) -> Timeline:
        """Return the timeline. `stack_indexes` maps the unwinder's stacks to those in profiles."""
        marks_s = self._load_marks_s
        return Timeline(
            seconds=self._clock_s,
            threads=[
                replace(thread, stack=stack_indexes.get(thread.stack, NONE)) for thread in threads
            ],
            tracks=[
                replace(track, stack=stack_indexes.get(track.stack, NONE))
                for track in tracks
                if track.stack == NONE or track.stack in stack_indexes
            ],
            builds=list(builds),
            load=(marks_s[0], marks_s[-1]) if marks_s else None,
        )


class SchedulerReading(NamedTuple):
    """How long a thread has been inside an enclave, on a core and waiting for a core, by some time."""

    time_s: float  # This is on the timeline's clock.
    inside_ns: int
    running_ns: int
    runnable_ns: int
    # The kind of wait in which the thread is blocked now, or None if it is not blocked.
    wait_state: str | None


class StateTracker:
    """Divides the time of one thread among the states of a timeline, from the scheduler's totals.

    The time that those totals leave over is the time for which the thread was blocked. But they lag:
    time on a core is added at the next timer tick, and a wait for a core only when it is over. So
    what is left over counts only once the thread has been seen to be blocked.
    """

    def __init__(self, tracks: Tracks, *, row: int, first: SchedulerReading) -> None:
        """`row` is the thread's index among those of the timeline."""
        self.latest = first
        self._tracks = tracks
        self._row = row
        self._left_over_s = 0.0
        self._held_s = 0.0  # This is part of what is left over.
        self._left_over_since_s = first.time_s

    def note_held(self, seconds: float) -> None:
        """Note that sgxprof itself has stopped the thread, which is no wait of the program's."""
        self._held_s += seconds

    def add(self, reading: SchedulerReading) -> None:
        before = self.latest
        self.latest = reading
        start_s = before.time_s
        end_s = reading.time_s
        running_s = max(reading.running_ns - before.running_ns, 0) / 1e9
        runnable_s = max(reading.runnable_ns - before.runnable_ns, 0) / 1e9
        inside_s = min(max(reading.inside_ns - before.inside_ns, 0) / 1e9, running_s)
        self._add("inside", inside_s, start_s=start_s)
        self._add("host", running_s - inside_s, start_s=start_s)
        self._add("runnable", runnable_s, start_s=min(start_s, end_s - runnable_s))

        self._left_over_s += end_s - start_s - running_s - runnable_s
        if wait_state := reading.wait_state or before.wait_state:
            self._add(wait_state, self._left_over_s - self._held_s, start_s=self._left_over_since_s)
            self._held_s = 0
            self._left_over_s = min(self._left_over_s, 0)
            self._left_over_since_s = end_s

    def _add(self, state: str, seconds: float, *, start_s: float) -> None:
        if seconds > 0:
            self._tracks.add((state, self._row, NONE), start_s, self.latest.time_s, seconds)
