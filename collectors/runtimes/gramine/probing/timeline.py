"""Turns the probe's running totals, and the stacks as they are taken, into a timeline."""

from __future__ import annotations

import random
import struct
import threading
import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from .....core.probed import Ticks
from .....core.timeline import FINEST_S, NONE, Ending, Thread, ThreadEnd, Timeline, Tracks
from ...._native import Unwinder
from ....running import usage
from . import thread_states
from .memory import KINDS, PERIOD_NS, TICK, TRAP, GramineProbeMemory, RawLane

_LOOKING_SHARE = 0.02  # of one CPU
_MOST_THREADS = 256  # later ones share the last
_RECENT_S = 1.0
_SHORTEST_WAIT_S = 50e-6  # a quicker call did not give up its core
_EVENT = struct.Struct("3Q2I")  # struct sgxprof_event
_COUNTS = struct.Struct("Q16x" * KINDS)
_PERIOD_S = PERIOD_NS / 1e9


@dataclass
class _Lane:
    """Its totals at the last look."""

    thread: int
    ticks: list[int] = field(default_factory=lambda: [0] * 5)
    counts: tuple[int, ...] = (0,) * KINDS
    aex: int = 0
    traps: int = 0
    calling_ns: int = 0
    held_ns: int = 0
    queued: tuple[int, int] = (0, 0)  # the thread, and its nanoseconds without a core
    owed_s: float = 0  # running that the time in OCALLs has yet to make room for
    state: str = "io"  # that its latest wait had
    cpu_share: float = 0


class GramineTimelineRecorder:
    """It looks from a thread of its own, as often as that stays cheap."""

    def __init__(
        self, memory: GramineProbeMemory, unwinder: Unwinder | None, size_bytes: int | None
    ) -> None:
        self.rates = Counter[str]()  # a second, of late
        self._memory, self._unwinder, self._size_bytes = memory, unwinder, size_bytes
        self._tracks, self._threads = Tracks(), list[Thread]()
        self._lanes: dict[int, tuple[int, _Lane]] = {}  # by their index, with their pid
        self._faults: dict[int, int] = {}
        self._builds: dict[int, tuple[float, float]] = {}
        self._load: list[float] = []
        self._looked_ns, self._clock_s = 0, 0.0
        self._lock, self._stop = threading.Lock(), threading.Event()
        self._looker = threading.Thread(target=self._keep_looking, daemon=True)

    def start(self) -> None:
        self._looked_ns = time.monotonic_ns()
        self._looker.start()

    def stop(self) -> None:
        if self._looker.is_alive():
            self._stop.set()
            self._looker.join()
            self.look()

    def _keep_looking(self) -> None:
        pause_s = FINEST_S
        while not self._stop.wait(pause_s):
            spent_s = time.thread_time()
            self.look()
            affordable_s = (time.thread_time() - spent_s) / _LOOKING_SHARE
            pause_s = max((3 * pause_s + affordable_s) / 4, FINEST_S)

    def mark_load(self) -> None:
        self.look()
        self._load.append(self._clock_s)

    def _lane(self, index: int, raw: RawLane, pid: int) -> _Lane:
        if self._lanes.get(index, (0,))[0] != pid:
            self._threads += [Thread(pid, raw.slot)] * (len(self._threads) < _MOST_THREADS)
            self._lanes[index] = pid, _Lane(len(self._threads) - 1)
        return self._lanes[index][1]

    def look(self) -> None:
        with self._lock:
            now_ns, records = time.monotonic_ns(), dict(self._memory.processes())
            lanes = [
                (raw, self._lane(index, raw, pid), pid)
                for index, raw in self._memory.lanes()
                if raw.tcs and (owner := records.get(raw.process)) and (pid := owner.pid)
            ]
            held_ns = running = 0
            for raw, lane, _ in lanes:
                so_far_ns = raw.held_ns + (max(now_ns - raw.asked_ns, 0) if raw.asked_ns else 0)
                held_ns += max(so_far_ns - lane.held_ns, 0)
                running += so_far_ns > lane.held_ns or bool(raw.tid and not raw.call)
                lane.held_ns = max(so_far_ns, lane.held_ns)
            # Threads that run side by side also wait side by side.
            start_s, passed_ns = self._clock_s, now_ns - self._looked_ns
            self._clock_s += max(passed_ns - held_ns / max(running, 1), 0) / 1e9
            counts, pace = Counter[str](), (self._clock_s - start_s) / max(passed_ns, 1)

            def clock_s(time_ns: int) -> float:
                late_ns = min(max(time_ns - self._looked_ns, -passed_ns), passed_ns)
                return start_s + late_ns * pace

            for raw, lane, pid in lanes:
                self._follow(raw, lane, pid, now_ns, start_s, counts)
            for record in records.values():
                if (
                    record.built_ns
                    and record.pid not in self._builds
                    and len(self._builds) < _MOST_THREADS
                ):
                    end_s = clock_s(record.built_ns)
                    self._builds[record.pid] = (
                        end_s - (record.built_ns - record.started_ns) / 1e9,
                        end_s,
                    )
            counts["faults"] = self._new_faults(
                {r.pid: r.built_faults for r in records.values() if r.built_ns}
            )
            for name, count in (+counts).items():
                self._tracks.add((name, NONE, NONE), start_s, self._clock_s, count)
            for time_ns, *event in _EVENT.iter_unpack(
                self._unwinder.events() if self._unwinder else b""
            ):
                self._note_stack(clock_s(time_ns), *event)
            self._note_rates(counts, passed_ns / 1e9)
            self._looked_ns = now_ns

    def _note_rates(self, counts: Counter[str], seconds: float) -> None:
        kept, rates = max(1 - seconds / _RECENT_S, 0), Counter[str]()
        for name in ("ocall", "traps", "faults", "ticks"):
            count = sum(count for key, count in counts.items() if key.startswith(name))
            rates[name] = round(kept * self.rates[name] + (1 - kept) * count / (seconds or 1))
        self.rates = rates

    def _new_faults(self, at_build: Mapping[int, int]) -> int:
        before, used = self._faults, usage.read(at_build)
        self._faults = {pid: now.faults for pid, now in used.items()}
        return sum(now - before.get(pid, at_build[pid]) for pid, now in self._faults.items())

    def _follow(
        self, raw: RawLane, lane: _Lane, pid: int, now_ns: int, start_s: float, counts: Counter[str]
    ) -> None:
        call, ticks, tid = raw.call, raw.ticks[:], raw.tid
        calling_ns = raw.host_ns + (max(now_ns - raw.call_ns, 0) if call else 0)
        new = Ticks(*(max(late - early, 0) for late, early in zip(ticks, lane.ticks, strict=True)))
        queued_s, span_s = 0.0, self._clock_s - start_s
        if (made := _COUNTS.unpack_from(raw.calls)) != lane.counts or new.total or not call:
            for kind, late, early in zip(self._memory.kinds, made, lane.counts, strict=False):
                counts[f"ocall {kind}"] += max(late - early, 0)
            for place in Ticks.__struct_fields__[:-1]:
                counts[f"ticks {place}"] += getattr(new, place)
            aex, traps = (raw.ended[index] + raw.current[index] for index in (2, 3))
            counts.update(aex=max(aex - lane.aex, 0), traps=max(traps - lane.traps, 0))
            lane.aex, lane.traps = max(aex, lane.aex), max(traps, lane.traps)
            queued = tid, usage.scheduled_ns(pid, tid)[1] if tid else 0
            queued_s = max(queued[1] - lane.queued[1] * (tid == lane.queued[0]), 0) / 1e9
            lane.counts, lane.ticks, lane.queued = made, ticks, queued
        inside_s = (new.inside + new.trapping) * _PERIOD_S
        host_s = (new.crossing + new.host) * _PERIOD_S
        # Ticks come in lumps, so what they take from the time in OCALLs is spread over later looks.
        waited_s = max(calling_ns - lane.calling_ns, 0) / 1e9 - lane.owed_s - new.host * _PERIOD_S
        lane.calling_ns, lane.owed_s = (
            max(calling_ns, lane.calling_ns),
            min(max(-waited_s, 0), _PERIOD_S),
        )
        blocked_s = min(
            waited_s, span_s - inside_s - host_s - queued_s + _PERIOD_S * bool(new.total)
        )
        if call:
            is_futex = self._memory.kinds[(call - 1) % len(self._memory.kinds)] == "futex"
            lane.state = "io" if not is_futex else "sleep" if raw.has_limit else "lock"
        for state, amount in (("inside", inside_s), ("host", host_s), (lane.state, blocked_s)):
            if amount > 0:
                self._tracks.add((state, lane.thread, NONE), start_s, self._clock_s, amount)
        if queued_s:  # the kernel adds it when the wait is over
            key = "runnable", lane.thread, NONE
            self._tracks.add(key, min(start_s, self._clock_s - queued_s), self._clock_s, queued_s)
        kept = max(1 - span_s / _RECENT_S, 0)
        lane.cpu_share = kept * lane.cpu_share + (1 - kept) * (inside_s + host_s) / (span_s or 1)

    def _note_stack(
        self, time_s: float, weight: int, host_ns: int, stack: int, source: int
    ) -> None:
        index, event = divmod(source, KINDS)
        name = {TICK: "time", TRAP: "traps"}.get(event, "calls")
        since_s = weight * _PERIOD_S if event == TICK else host_ns / 1e9
        self._tracks.add((name, NONE, stack), time_s - since_s, time_s, weight)
        if not (lane := self._lanes.get(index, (0, None))[1]):
            return
        if (
            event == TICK and random.random() * sum(lane.ticks) <= weight
        ):  # each is as likely to stay
            self._threads[lane.thread].stack = stack
        elif name == "calls" and since_s >= _SHORTEST_WAIT_S:
            key = "waiting", lane.thread, stack
            self._tracks.add(key, time_s - since_s, time_s, weight * since_s)

    @property
    def built_share(self) -> float | None:
        pids = [record.pid for _, record in self._memory.processes()][:1]
        return thread_states.built_share(
            next(iter(usage.read(pids).values()), None), self._size_bytes
        )

    def ending(self) -> Ending:
        """While the threads are still there."""
        if not self._builds:
            return Ending(age_s=None, built_share=self.built_share)
        found, now_ns = (
            Ending(age_s=self._clock_s - next(iter(self._builds.values()))[1]),
            time.monotonic_ns(),
        )
        for index, raw in self._memory.lanes():
            if raw.tid and index in self._lanes:
                pid, lane = self._lanes[index]
                quiet_s = (now_ns - raw.call_ns) / 1e9 if raw.call_ns else found.age_s or 0
                state = thread_states.state_of(pid, raw.tid) if raw.call else "running"
                unmoved_s = self._unwinder.unmoved_s(raw.tid) if self._unwinder else None
                found.threads.append(
                    ThreadEnd(
                        pid=pid,
                        state=state,
                        quiet_s=quiet_s,
                        cpu_share=lane.cpu_share,
                        unmoved_s=unmoved_s,
                    )
                )
        return found

    def timeline(self, stacks: Mapping[int, int]) -> Timeline:
        """`stacks` has the index that each of the unwinder's got in its profile."""
        tracks = [
            replace(track, stack=stacks.get(track.stack, NONE))
            for track in self._tracks.build()
            if track.stack == NONE or track.stack in stacks
        ]
        threads = [
            replace(thread, stack=stacks.get(thread.stack, NONE)) for thread in self._threads
        ]
        load = (self._load[0], self._load[-1]) if self._load else None
        return Timeline(
            seconds=self._clock_s,
            threads=threads,
            tracks=tracks,
            builds=[*self._builds.values()],
            load=load,
        )
