"""Records what the threads of an SDK program do over time.

The probe (sgxprof's library in the program) and the kernel keep only running totals. So a
background thread reads them many times a second, and adds what they have gained to the tracks of a
timeline. Only threads that call an enclave, or serve its calls, have a thread slot and are seen.
"""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from ....core.timeline import FINEST_S, NONE, Thread, Timeline, Tracks
from ...probing.background import timeline_task
from ...running import usage
from .memory import INSIDE, OCALL, SdkProbeMemory, SdkSlotRecord
from .sampler import PERIOD_S, TICK, SampledStack

# A thread that is blocked in futex, nanosleep or clock_nanosleep has this state, and otherwise "io".
_STATES_BY_SYSCALL = {202: "lock", 35: "sleep", 230: "sleep"}
# An OCALL that is quicker than this did not give up its core, so it is no wait.
_SHORTEST_WAIT_S = 50e-6
# Calls are named only at the end. Until then their tracks have this name, and the id as `stack`.
_UNNAMED_CALL = "call"


class _ThreadTimes(NamedTuple):
    """How long a thread has been in enclaves, on a core, and waiting for a core."""

    tid: int
    inside_ns: int
    running_ns: int
    runnable_ns: int


class SdkTimelineRecorder:
    """Reads the totals from `start` until `stop`, and then builds the timeline."""

    def __init__(self, memory: SdkProbeMemory) -> None:
        self._memory = memory
        self._tracks = Tracks()
        self._started_ns = 0
        self._updated_s = 0.0
        self._load_marks_s: list[float] = []
        self._new_stacks = deque[tuple[float, SampledStack]]()  # Each comes with its time.
        # The next four are by the index of the thread slot, and the first also by the call's id.
        self._call_counts: dict[tuple[int, int], int] = {}
        self._times: dict[int, _ThreadTimes] = {}
        self._wait_states: dict[int, str] = {}
        self._last_tick_stacks: dict[int, int] = {}
        self._task = timeline_task(self._update, shortest_pause_s=FINEST_S)

    def start(self) -> None:
        self._started_ns = time.monotonic_ns()
        self._task.start()

    def stop(self) -> None:
        if self._task.is_running:
            self._task.stop()
            self._update()

    def mark_load(self) -> None:
        """Note that the load on a server begins or ends now."""
        self._load_marks_s.append(self._elapsed_s())

    def note_stack(self, sampled: SampledStack) -> None:
        """Queue a stack for the next update. Any thread may call this."""
        self._new_stacks.append((self._elapsed_s(), sampled))

    def _elapsed_s(self) -> float:
        return (time.monotonic_ns() - self._started_ns) / 1e9

    def _update(self) -> None:
        """Add all that has happened since the previous update to the tracks."""
        start_s = self._updated_s
        end_s = self._elapsed_s()
        call_count = len(self._memory.calls)
        for index, slot in enumerate(self._memory.slots):
            self._add_states(index, slot, start_s=start_s, end_s=end_s)
            for call, (count, _) in enumerate(slot.calls[:call_count]):
                new_calls = count - self._call_counts.get((index, call), 0)
                if new_calls > 0:
                    self._call_counts[index, call] = count
                    self._tracks.add((_UNNAMED_CALL, NONE, call), start_s, end_s, new_calls)
        while self._new_stacks:
            time_s, sampled = self._new_stacks.popleft()
            self._add_stack(sampled, end_s=time_s)
        self._updated_s = end_s

    def _add_stack(self, sampled: SampledStack, *, end_s: float) -> None:
        if sampled.event == TICK:
            start_s = end_s - sampled.weight * PERIOD_S
            self._tracks.add(("time", NONE, sampled.stack), start_s, end_s, sampled.weight)
            self._last_tick_stacks[sampled.slot_index] = sampled.stack
            return
        duration_s = sampled.duration_ns / 1e9
        start_s = end_s - duration_s
        self._tracks.add(("calls", NONE, sampled.stack), start_s, end_s, sampled.weight)
        if duration_s >= _SHORTEST_WAIT_S and self._memory.calls[sampled.event].kind == OCALL:
            key = ("waiting", sampled.slot_index, sampled.stack)
            self._tracks.add(key, start_s, end_s, sampled.weight * duration_s)

    def _add_states(self, index: int, slot: SdkSlotRecord, *, start_s: float, end_s: float) -> None:
        """Divide the time between two updates among the states of a slot's thread."""
        tid = slot.base.tid
        if not tid:
            return
        inside_ns = slot.inside_ns
        if slot.place == INSIDE:
            inside_ns += max(time.monotonic_ns() - slot.since_ns, 0)
        running_ns, runnable_ns = usage.scheduled_ns(slot.pid, tid)
        syscall = usage.blocked_in(slot.pid, tid)
        if syscall is not None:
            self._wait_states[index] = _STATES_BY_SYSCALL.get(syscall, "io")
        before = self._times.get(index)
        self._times[index] = _ThreadTimes(
            tid=tid, inside_ns=inside_ns, running_ns=running_ns, runnable_ns=runnable_ns
        )
        # A thread that is new has nothing to compare with, and one that has ended has no times.
        if not before or before.tid != tid or not running_ns:
            return
        running_s = max(running_ns - before.running_ns, 0) / 1e9
        runnable_s = max(runnable_ns - before.runnable_ns, 0) / 1e9
        inside_s = min(max(inside_ns - before.inside_ns, 0) / 1e9, running_s)
        seconds_by_state = {
            "inside": inside_s,
            "host": running_s - inside_s,
            "runnable": runnable_s,
            self._wait_states.get(index, "io"): end_s - start_s - running_s - runnable_s,
        }
        for state, seconds in seconds_by_state.items():
            if seconds > 0:
                self._tracks.add((state, index, NONE), start_s, end_s, seconds)

    def _builds(self) -> list[tuple[float, float]]:
        """Return when the first enclave of each file was being created, in order of their ends."""
        builds = []
        for record in self._memory.enclaves:
            if record.created:
                end_s = (record.first_ns - self._started_ns) / 1e9
                mean_build_s = record.creating_ns / record.created / 1e9
                builds.append((end_s - mean_build_s, end_s))
        return sorted(builds, key=lambda build: build[1])

    def build(self, *, call_names: list[str], stack_indexes: Mapping[int, int]) -> Timeline:
        """Return the timeline. `stack_indexes` maps the unwinder's stacks to those in profiles."""
        tracks = []
        for track in self._tracks.build():
            if track.name == _UNNAMED_CALL:
                # A timeline calls every track of calls "ocall NAME", even one of ECALLs.
                tracks.append(replace(track, name=f"ocall {call_names[track.stack]}", stack=NONE))
            elif track.stack == NONE:
                tracks.append(track)
            elif track.stack in stack_indexes:
                tracks.append(replace(track, stack=stack_indexes[track.stack]))
        threads = []
        for index, slot in enumerate(self._memory.slots):
            stack = stack_indexes.get(self._last_tick_stacks.get(index, NONE), NONE)
            threads.append(Thread(pid=slot.pid, slot=index + 1, stack=stack))
        marks_s = self._load_marks_s
        return Timeline(
            seconds=self._updated_s,
            threads=threads,
            tracks=tracks,
            builds=self._builds(),
            load=(marks_s[0], marks_s[-1]) if marks_s else None,
        )
