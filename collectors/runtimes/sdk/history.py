"""The timeline of an SDK program, from its probe's running totals."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Mapping

from msgspec.structs import replace

from ....core.timeline import FINEST_S, NONE, Thread, Timeline, Tracks
from ...running import usage
from .memory import INSIDE, OCALL, SdkProbeMemory, SdkSlotRecord
from .stacks import PERIOD_S, TICK

_LOOKING_SHARE = 0.02
_WAITS = {202: "lock", 35: "sleep", 230: "sleep"}  # futex, nanosleep and clock_nanosleep
_SHORTEST_WAIT_S = 50e-6


class SdkTimelineRecorder:
    """Only threads that call an enclave, or serve one, are seen."""

    def __init__(self, memory: SdkProbeMemory) -> None:
        self.load: list[float] = []
        self._memory, self._tracks = memory, Tracks()
        self._started_ns, self._looked_s = 0, 0.0
        self._totals: dict[int, tuple[int, int, int, int]] = {}  # the thread, and its nanoseconds
        self._counts: dict[tuple[int, int], int] = {}  # by lane and call
        self._stacks = deque[tuple[float, int, int, int, int, int]]()
        self._waiting: dict[int, str] = {}  # how each lane was last seen to be blocked
        self._ticked: dict[int, int] = {}
        self._stop = threading.Event()
        self._looker = threading.Thread(target=self._keep_looking, daemon=True)

    @property
    def clock_s(self) -> float:
        return (time.monotonic_ns() - self._started_ns) / 1e9

    def start(self) -> None:
        self._started_ns = time.monotonic_ns()
        self._looker.start()

    def stop(self) -> None:
        if self._looker.is_alive():
            self._stop.set()
            self._looker.join()
            self._look()

    def note(self, lane: int, stack: int, event: int, weight: int, self_ns: int) -> None:
        self._stacks.append((self.clock_s, lane, stack, event, weight, self_ns))

    def _keep_looking(self) -> None:
        pause_s = FINEST_S
        while not self._stop.wait(pause_s):
            spent_s = time.thread_time()
            self._look()
            pause_s = max(
                (3 * pause_s + (time.thread_time() - spent_s) / _LOOKING_SHARE) / 4, FINEST_S
            )

    def _look(self) -> None:
        span, calls = (self._looked_s, self.clock_s), len(self._memory.calls)
        for number, lane in enumerate(self._memory.lanes):
            self._follow(number, lane, span)
            for call, (count, _) in enumerate(lane.calls[:calls]):
                if (new := count - self._counts.get((number, call), 0)) > 0:
                    self._counts[number, call] = count
                    self._tracks.add(("call", NONE, call), *span, new)
        while self._stacks:
            time_s, thread, stack, event, weight, self_ns = self._stacks.popleft()
            since_s = weight * PERIOD_S if event == TICK else self_ns / 1e9
            name = "time" if event == TICK else "calls"
            self._tracks.add((name, NONE, stack), time_s - since_s, time_s, weight)
            if event == TICK:
                self._ticked[thread] = stack
            elif since_s >= _SHORTEST_WAIT_S and self._memory.calls[event].kind == OCALL:
                self._tracks.add(
                    ("waiting", thread, stack), time_s - since_s, time_s, weight * since_s
                )
        self._looked_s = span[1]

    def _follow(self, number: int, lane: SdkSlotRecord, span: tuple[float, float]) -> None:
        if not (tid := lane.tid):
            return
        so_far_ns = max(time.monotonic_ns() - lane.since_ns, 0) * (lane.place == INSIDE)
        now = tid, lane.inside_ns + so_far_ns, *usage.scheduled_ns(lane.pid, tid)
        if (call := usage.blocked_in(lane.pid, tid)) is not None:
            self._waiting[number] = _WAITS.get(call, "io")
        before = self._totals.get(number)
        self._totals[number] = now
        if not before or before[0] != tid or not now[2]:
            return
        inside_s, ran_s, queued_s = (
            max(late - early, 0) / 1e9 for late, early in zip(now[1:], before[1:], strict=True)
        )
        inside_s = min(inside_s, ran_s)
        blocked_s = span[1] - span[0] - ran_s - queued_s
        states = {
            "inside": inside_s,
            "host": ran_s - inside_s,
            "runnable": queued_s,
            self._waiting.get(number, "io"): blocked_s,
        }
        for state, seconds in states.items():
            if seconds > 0:
                self._tracks.add((state, number, NONE), *span, seconds)

    def timeline(self, keys: list[str], stacks: Mapping[int, int]) -> Timeline:
        tracks = [
            replace(track, name=f"ocall {keys[track.stack]}", stack=NONE)
            if track.name == "call"
            else replace(track, stack=stacks.get(track.stack, NONE))
            for track in self._tracks.build()
            if track.name == "call" or track.stack == NONE or track.stack in stacks
        ]
        threads = [
            Thread(lane.pid, number + 1, stacks.get(self._ticked.get(number, NONE), NONE))
            for number, lane in enumerate(self._memory.lanes)
        ]
        made = (one for one in self._memory.enclaves if one.created)
        ends = sorted(
            ((one.first_ns - self._started_ns) / 1e9, one.creating_ns / one.created / 1e9)
            for one in made
        )
        builds = [(end_s - length_s, end_s) for end_s, length_s in ends]
        load = (self.load[0], self.load[-1]) if self.load else None
        return Timeline(
            seconds=self._looked_s, threads=threads, tracks=tracks, builds=builds, load=load
        )
