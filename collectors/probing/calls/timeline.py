"""Records what the threads of a host program do over time.

The probe (sgxprof's library in the program) and the kernel keep only running totals. So a
background thread reads them many times a second, and adds what they have gained to the tracks of a
timeline. Only threads that call an enclave, or serve its calls, have a thread slot and are seen.
"""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Mapping

from msgspec.structs import replace

from ....core.timeline import NONE, Thread, Timeline
from ...running import usage
from ..timeline import SHORTEST_WAIT_S, SchedulerReading, StateTracker, TimelineRecorder
from .memory import INSIDE, OCALL, CallMemory, CallSlotRecord
from .sampler import PERIOD_S, TICK, SampledStack

# A thread that is blocked in futex, nanosleep or clock_nanosleep has this state, and otherwise "io".
_STATES_BY_SYSCALL = {202: "lock", 35: "sleep", 230: "sleep"}
# Calls are named only at the end. Until then their tracks have this name, and the id as `stack`.
_UNNAMED_CALL = "call"


class CallTimelineRecorder(TimelineRecorder):
    """Reads the totals from `start` until `stop`, and then builds the timeline."""

    def __init__(self, memory: CallMemory) -> None:
        super().__init__()
        self._memory = memory
        self._new_stacks = deque[tuple[float, SampledStack]]()  # Each comes with its time.
        # The next four are by the index of the thread slot, and the first also by the call's id.
        self._call_counts: dict[tuple[int, int], int] = {}
        self._tids: dict[int, int] = {}
        self._states: dict[int, StateTracker] = {}
        self._last_tick_stacks: dict[int, int] = {}

    def note_stack(self, sampled: SampledStack) -> None:
        """Queue a stack for the next update. Any thread may call this."""
        self._new_stacks.append((self._elapsed_s(), sampled))

    def _add_gains(self) -> None:
        start_s = self._clock_s
        end_s = self._elapsed_s()
        call_count = len(self._memory.calls)
        for index, slot in enumerate(self._memory.slots):
            self._add_states(index, slot, now_s=end_s)
            for call, (count, _) in enumerate(slot.calls[:call_count]):
                new_calls = count - self._call_counts.get((index, call), 0)
                if new_calls > 0:
                    self._call_counts[index, call] = count
                    self._tracks.add((_UNNAMED_CALL, NONE, call), start_s, end_s, new_calls)
        while self._new_stacks:
            time_s, sampled = self._new_stacks.popleft()
            self._add_stack(sampled, end_s=time_s)
        self._clock_s = end_s

    def _add_stack(self, sampled: SampledStack, *, end_s: float) -> None:
        if sampled.event == TICK:
            start_s = end_s - sampled.weight * PERIOD_S
            self._tracks.add(("time", NONE, sampled.stack), start_s, end_s, sampled.weight)
            self._last_tick_stacks[sampled.slot_index] = sampled.stack
            return
        duration_s = sampled.duration_ns / 1e9
        start_s = end_s - duration_s
        self._tracks.add(("calls", NONE, sampled.stack), start_s, end_s, sampled.weight)
        if duration_s >= SHORTEST_WAIT_S and self._memory.calls[sampled.event].kind == OCALL:
            key = ("waiting", sampled.slot_index, sampled.stack)
            self._tracks.add(key, start_s, end_s, sampled.weight * duration_s)

    def _add_states(self, index: int, slot: CallSlotRecord, *, now_s: float) -> None:
        """Divide the time since the previous update among the states of a slot's thread."""
        tid = slot.base.tid
        if not tid:
            return
        inside_ns = slot.inside_ns
        if slot.place == INSIDE:
            inside_ns += max(time.monotonic_ns() - slot.since_ns, 0)
        running_ns, runnable_ns = usage.scheduled_ns(slot.pid, tid)
        if not running_ns:  # The thread has ended.
            return
        syscall = usage.blocked_in(slot.pid, tid)
        reading = SchedulerReading(
            time_s=now_s,
            inside_ns=inside_ns,
            running_ns=running_ns,
            runnable_ns=runnable_ns,
            wait_state=None if syscall is None else _STATES_BY_SYSCALL.get(syscall, "io"),
        )
        if self._tids.get(index) == tid:
            self._states[index].add(reading)
        else:
            self._tids[index] = tid
            self._states[index] = StateTracker(self._tracks, row=index, first=reading)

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
            else:
                tracks.append(track)
        threads = [
            Thread(pid=slot.pid, slot=index + 1, stack=self._last_tick_stacks.get(index, NONE))
            for index, slot in enumerate(self._memory.slots)
        ]
        return self._timeline_of(
            tracks, threads=threads, builds=self._builds(), stack_indexes=stack_indexes
        )
