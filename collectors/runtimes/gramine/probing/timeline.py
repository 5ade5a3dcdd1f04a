"""Records what the threads of a Gramine program do over time.

The probe (sgxprof's library in Gramine's loader) keeps only running totals for each thread slot. So
a background thread reads them many times a second, and adds what they have gained to the tracks of
a timeline. A tick is one period of a thread's CPU time.

The timeline has a clock of its own, which stands still while the program waits for sgxprof to read
its stacks. Times in seconds are on that clock, and times in nanoseconds are on CLOCK_MONOTONIC.
"""

from __future__ import annotations

import random
import struct
import time
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from .....core.probed import Ticks
from .....core.timeline import NONE, Ending, Thread, ThreadEnd, Timeline
from ...._native import Unwinder
from ....probing.timeline import SHORTEST_WAIT_S, TimelineRecorder
from ....running import usage
from . import thread_states
from .memory import (
    AEXS,
    EVENT_KINDS,
    PERIOD_S,
    SYNC_SIGNALS,
    TICK,
    GramineProbeMemory,
    GramineSlotRecord,
    ProcessRecord,
)
from .profiles import profile_kind_of
from .request_history import RecentStacks

# The timeline has at most this many threads and builds. Further threads share the last row.
MOST_THREADS = 256
# Recent rates and shares of CPU time are means over about this long.
_RECENT_S = 1.0
# This is `struct sgxprof_event`, which the unwinder writes for each stack that it reads.
_STACK_EVENT = struct.Struct("3Q2I")
# This picks the count of each kind out of a slot's `calls`.
_OCALL_COUNTS = struct.Struct("Q16x" * EVENT_KINDS)


@dataclass(kw_only=True)
class _SlotHistory:
    """A thread slot's totals at the previous update, and what has been derived from them."""

    pid: int
    row: int  # This is the slot's index among the timeline's threads.
    ticks: Ticks = field(default_factory=Ticks)
    ocall_counts: tuple[int, ...] = (0,) * EVENT_KINDS
    aexs: int = 0
    traps: int = 0
    in_ocalls_ns: int = 0
    held_ns: int = 0
    # The thread `runnable_tid` had waited this long for a core.
    runnable_tid: int = 0
    runnable_ns: int = 0
    # This much CPU time in the host has yet to be subtracted from the time in OCALLs.
    owed_s: float = 0
    wait_state: str = "io"  # The latest wait was of this kind.
    recent_cpu_share: float = 0


@dataclass(frozen=True, kw_only=True)
class _Interval:
    """The time between two updates, on both clocks."""

    start_ns: int
    end_ns: int
    start_s: float
    end_s: float

    def clock_s(self, time_ns: int) -> float:
        """Return the timeline's time for a moment in this interval, or shortly before it."""
        length_ns = self.end_ns - self.start_ns
        offset_ns = min(max(time_ns - self.start_ns, -length_ns), length_ns)
        return self.start_s + offset_ns * (self.end_s - self.start_s) / max(length_ns, 1)


def _recent_rate(previous: float, *, amount: float, seconds: float) -> float:
    """Return a moving mean of an amount per second, after a further `amount` in `seconds`."""
    if not seconds:
        return previous
    kept = max(1 - seconds / _RECENT_S, 0)
    return kept * previous + (1 - kept) * amount / seconds


class GramineTimelineRecorder(TimelineRecorder):
    """Reads the probe's totals from `start` until `stop`, and then builds the timeline."""

    def __init__(
        self,
        memory: GramineProbeMemory,
        *,
        unwinder: Unwinder | None,
        built_bytes: int | None,
        recent_stacks: RecentStacks,
    ) -> None:
        """`built_bytes` is the size that the enclave is built with, if that is known.

        `recent_stacks` is given each stack that is read, for the histories of slow requests.
        """
        super().__init__()
        # This has the recent "ocall", "traps", "faults" and "ticks" per second.
        self.recent_rates = Counter[str]()
        self._memory = memory
        self._unwinder = unwinder
        self._built_bytes = built_bytes
        self._recent_stacks = recent_stacks
        self._threads: list[Thread] = []
        self._histories: dict[int, _SlotHistory] = {}  # The key is the slot's index.
        self._faults_by_pid: dict[int, int] = {}
        self._builds: dict[int, tuple[float, float]] = {}  # Each pid has a start and an end.
        self._updated_ns = 0

    def _add_gains(self) -> None:
        now_ns = time.monotonic_ns()
        processes = self._memory.processes()
        slots = self._enclave_slots(processes)
        interval = self._advance_clock(slots, now_ns=now_ns)
        counts = Counter[str]()
        for slot, history in slots:
            self._update_slot(slot, history, interval=interval, counts=counts)
        self._note_builds(processes.values(), interval)
        counts["faults"] = self._new_faults(processes.values())
        for name, count in counts.items():
            if count > 0:
                self._tracks.add((name, NONE, NONE), interval.start_s, interval.end_s, count)
        events = self._unwinder.events() if self._unwinder else b""
        self._note_stacks(events, interval)
        self._recent_stacks.add(
            _STACK_EVENT.iter_unpack(events), time_ns=interval.end_ns, clock_s=interval.end_s
        )
        self._note_rates(counts, seconds=(interval.end_ns - interval.start_ns) / 1e9)

    def _enclave_slots(
        self, processes: Mapping[int, ProcessRecord]
    ) -> list[tuple[GramineSlotRecord, _SlotHistory]]:
        """Return each slot in use with its history, but none of the exitless workers'."""
        slots = []
        for index, slot in self._memory.slots().items():
            process = processes.get(slot.process)
            pid = process.pid if process else 0
            if not (slot.tcs and pid):
                continue
            if index not in self._histories or self._histories[index].pid != pid:
                if len(self._threads) < MOST_THREADS:
                    self._threads.append(Thread(pid=pid, slot=slot.number))
                self._histories[index] = _SlotHistory(pid=pid, row=len(self._threads) - 1)
            slots.append((slot, self._histories[index]))
        return slots

    def _advance_clock(
        self, slots: list[tuple[GramineSlotRecord, _SlotHistory]], *, now_ns: int
    ) -> _Interval:
        """Move the timeline's clock on by the time that has passed, less the waits for stacks."""
        newly_held_ns = 0
        active_threads = 0
        for slot, history in slots:
            base = slot.base
            held_ns = base.held_ns
            if asked_ns := base.asked_ns:
                held_ns += max(now_ns - asked_ns, 0)
            if held_ns > history.held_ns or (base.tid and not slot.call):
                active_threads += 1
            newly_held_ns += max(held_ns - history.held_ns, 0)
            history.held_ns = max(held_ns, history.held_ns)
        updated_ns = self._updated_ns or self._started_ns
        # Threads that run side by side also wait side by side, so their mean wait is taken off.
        free_ns = max(now_ns - updated_ns - newly_held_ns / max(active_threads, 1), 0)
        interval = _Interval(
            start_ns=updated_ns,
            end_ns=now_ns,
            start_s=self._clock_s,
            end_s=self._clock_s + free_ns / 1e9,
        )
        self._updated_ns = interval.end_ns
        self._clock_s = interval.end_s
        return interval

    def _update_slot(
        self,
        slot: GramineSlotRecord,
        history: _SlotHistory,
        *,
        interval: _Interval,
        counts: Counter[str],
    ) -> None:
        """Add a slot's new events to `counts`, and divide its time among the states of a thread."""
        call = slot.call
        in_ocalls_ns = slot.host_ns
        if call:
            in_ocalls_ns += max(interval.end_ns - slot.call_ns, 0)
        ticks = Ticks.from_counts(slot.ticks[:])
        new_ticks = ticks.since(history.ticks)
        ocall_counts = _OCALL_COUNTS.unpack_from(slot.calls)
        runnable_s = 0.0
        # A thread that is still blocked in the same OCALL has nothing new, and is not read further.
        if not call or new_ticks.total or ocall_counts != history.ocall_counts:
            self._count_events(slot, history, ocall_counts=ocall_counts, counts=counts)
            for place in ("inside", "trapping", "crossing", "host"):
                counts[f"ticks {place}"] += getattr(new_ticks, place)
            history.ticks = ticks
            runnable_s = self._new_runnable_s(history, tid=slot.base.tid)

        length_s = interval.end_s - interval.start_s
        inside_s = (new_ticks.inside + new_ticks.trapping) * PERIOD_S
        host_s = (new_ticks.crossing + new_ticks.host) * PERIOD_S
        # A thread waits for the part of its OCALLs in which it is not running. Ticks come in lumps
        # and can exceed the time in OCALLs, so the excess is carried over to later updates.
        new_in_ocalls_s = max(in_ocalls_ns - history.in_ocalls_ns, 0) / 1e9
        waited_s = new_in_ocalls_s - history.owed_s - new_ticks.host * PERIOD_S
        history.in_ocalls_ns = max(in_ocalls_ns, history.in_ocalls_ns)
        history.owed_s = min(max(-waited_s, 0), PERIOD_S)
        unaccounted_s = length_s - inside_s - host_s - runnable_s
        if new_ticks.total:
            unaccounted_s += PERIOD_S  # Up to one period of the ticks lies before this interval.
        blocked_s = min(waited_s, unaccounted_s)
        if call:
            history.wait_state = self._wait_state(call=call, has_limit=bool(slot.has_limit))

        seconds_by_state = {"inside": inside_s, "host": host_s, history.wait_state: blocked_s}
        for state, seconds in seconds_by_state.items():
            if seconds > 0:
                key = (state, history.row, NONE)
                self._tracks.add(key, interval.start_s, interval.end_s, seconds)
        if runnable_s:
            # The kernel reports a wait for a core when it is over, so it may have begun earlier.
            start_s = min(interval.start_s, interval.end_s - runnable_s)
            self._tracks.add(("runnable", history.row, NONE), start_s, interval.end_s, runnable_s)
        history.recent_cpu_share = _recent_rate(
            history.recent_cpu_share, amount=inside_s + host_s, seconds=length_s
        )

    def _count_events(
        self,
        slot: GramineSlotRecord,
        history: _SlotHistory,
        *,
        ocall_counts: tuple[int, ...],
        counts: Counter[str],
    ) -> None:
        for number, kind in enumerate(self._memory.ocall_kinds):
            counts[f"ocall {kind}"] += max(ocall_counts[number] - history.ocall_counts[number], 0)
        history.ocall_counts = ocall_counts
        aexs = max(slot.counter(AEXS), history.aexs)
        traps = max(slot.counter(SYNC_SIGNALS), history.traps)
        counts["aex"] += aexs - history.aexs
        counts["traps"] += traps - history.traps
        history.aexs = aexs
        history.traps = traps

    @staticmethod
    def _new_runnable_s(history: _SlotHistory, *, tid: int) -> float:
        """Return for how long a slot's thread has waited for a core since it was last asked."""
        runnable_ns = usage.scheduled_ns(history.pid, tid)[1] if tid else 0
        before_ns = history.runnable_ns if tid == history.runnable_tid else 0
        history.runnable_tid = tid
        history.runnable_ns = runnable_ns
        return max(runnable_ns - before_ns, 0) / 1e9

    def _wait_state(self, *, call: int, has_limit: bool) -> str:
        """Classify a running OCALL, whose kind plus one is `call`. Gramine sleeps on a futex."""
        kinds = self._memory.ocall_kinds
        if kinds[(call - 1) % len(kinds)] != "futex":
            return "io"
        return "sleep" if has_limit else "lock"

    def _note_builds(self, processes: Iterable[ProcessRecord], interval: _Interval) -> None:
        for process in processes:
            is_new = process.built_ns and process.pid not in self._builds
            if is_new and len(self._builds) < MOST_THREADS:
                end_s = interval.clock_s(process.built_ns)
                build_s = (process.built_ns - process.started_ns) / 1e9
                self._builds[process.pid] = (end_s - build_s, end_s)

    def _new_faults(self, processes: Iterable[ProcessRecord]) -> int:
        """Return the page faults since the previous update, without those of building."""
        at_build = {process.pid: process.built_faults for process in processes if process.built_ns}
        before = at_build | self._faults_by_pid
        self._faults_by_pid = {pid: used.faults for pid, used in usage.read(at_build).items()}
        return sum(faults - before[pid] for pid, faults in self._faults_by_pid.items())

    def _note_stacks(self, events: bytes, interval: _Interval) -> None:
        """Add the stacks that were read. Each has a weight, the events that it stands for."""
        for time_ns, weight, host_ns, stack, source in _STACK_EVENT.iter_unpack(events):
            slot_index, event = divmod(source, EVENT_KINDS)
            kind = profile_kind_of(event)
            duration_s = weight * PERIOD_S if event == TICK else host_ns / 1e9
            end_s = interval.clock_s(time_ns)
            start_s = end_s - duration_s
            self._tracks.add((kind, NONE, stack), start_s, end_s, weight)
            history = self._histories.get(slot_index)
            if not history:
                continue
            # A thread is labelled with the stack of one tick, and each tick is as likely to be it.
            if event == TICK and random.random() * history.ticks.total <= weight:
                self._threads[history.row].stack = stack
            elif kind == "calls" and duration_s >= SHORTEST_WAIT_S:
                key = ("waiting", history.row, stack)
                self._tracks.add(key, start_s, end_s, weight * duration_s)

    def _note_rates(self, counts: Counter[str], *, seconds: float) -> None:
        rates = Counter[str]()
        for name in ("ocall", "traps", "faults", "ticks"):
            amount = sum(count for track, count in counts.items() if track.startswith(name))
            rate = _recent_rate(self.recent_rates[name], amount=amount, seconds=seconds)
            rates[name] = round(rate)
        self.recent_rates = rates

    def built_share(self) -> float | None:
        """Estimate how much of the first enclave has been built, or return None."""
        first = next(iter(self._memory.processes().values()), None)
        if first is None:
            return None
        used = usage.read([first.pid]).get(first.pid)
        return thread_states.built_share(used, self._built_bytes)

    def ending(self) -> Ending:
        """Describe what each thread is doing now, as the program is about to be stopped."""
        if not self._builds:
            return Ending(age_s=None, built_share=self.built_share())
        _, first_built_s = next(iter(self._builds.values()))
        age_s = self._clock_s - first_built_s
        now_ns = time.monotonic_ns()
        threads = []
        for index, slot in self._memory.slots().items():
            tid = slot.base.tid
            history = self._histories.get(index)
            if not (tid and history):
                continue
            thread = ThreadEnd(
                pid=history.pid,
                state=thread_states.state_of(history.pid, tid) if slot.call else "running",
                quiet_s=(now_ns - slot.call_ns) / 1e9 if slot.call_ns else age_s,
                cpu_share=history.recent_cpu_share,
                unmoved_s=self._unwinder.unmoved_s(tid) if self._unwinder else None,
            )
            threads.append(thread)
        return Ending(age_s=age_s, threads=threads)

    def build(self, stack_indexes: Mapping[int, int]) -> Timeline:
        """Return the timeline. `stack_indexes` maps the unwinder's stacks to those in profiles."""
        return self._timeline_of(
            self._tracks.build(),
            threads=self._threads,
            builds=self._builds.values(),
            stack_indexes=stack_indexes,
        )
