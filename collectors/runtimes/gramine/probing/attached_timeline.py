"""Records what the threads of a Gramine program do over time, if it was running already.

Such a program has no probe. The session passes on the counters of Gramine's loader (the untrusted
process around each enclave), and a debug enclave's stacks. The rest comes from /proc, so recording
a timeline neither signals nor stops a thread.

Only stopping a thread would show whether it is inside the enclave. So its time in user mode counts
as inside, and its time in the kernel as in the host.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from .....core.timeline import NONE, OCALL_PREFIX, Thread, Timeline
from ....probing.snapshot import LiveCounts
from ....probing.timeline import SchedulerReading, StateTracker, TimelineRecorder
from ....running import usage
from .running_loader import HostThread
from .thread_states import state_of
from .timeline import MOST_THREADS

# The loader counts a thread's OCALLs, but not their kinds.
_OCALLS = f"{OCALL_PREFIX}of any kind"


@dataclass(kw_only=True)
class _ThreadHistory:
    states: StateTracker
    # This much of its time in the kernel came before the timeline, or is on it already.
    system_ns: int


class AttachedTimelineRecorder(TimelineRecorder):
    """Follows the threads that `note_counts` names, from `start` until `stop`."""

    def __init__(self) -> None:
        super().__init__()
        self._threads: list[Thread] = []
        self._rows: dict[tuple[int, int], int] = {}  # The key is a pid and the address of a TCS.
        self._living: list[tuple[int, HostThread]] = []
        self._histories: dict[tuple[int, HostThread], _ThreadHistory] = {}
        self._faults_by_pid: dict[int, int] = {}
        self._counts = Counter[str]()
        # The two latest calls of `note_counts` came at these times.
        self._counted_before_s = 0.0
        self._counted_s = 0.0

    def note_counts(self, total: LiveCounts, *, threads: Iterable[tuple[int, HostThread]]) -> None:
        """Note the counts since the start, and the threads that live now, each with its pid."""
        counts = Counter({_OCALLS: total.ocalls, "aex": total.aexs, "traps": total.traps})
        with self._lock:
            self._living = list(threads)
            self._counted_before_s = self._counted_s
            self._counted_s = self._elapsed_s()
            for name, gain in (counts - self._counts).items():
                self._tracks.add((name, NONE, NONE), self._counted_before_s, self._counted_s, gain)
            self._counts |= counts
            if not self._threads:
                # The first reading gives the totals that the threads' times start from.
                self._add_gains()

    def note_stack(self, pid: int, thread: HostThread, *, stack: int | None, held_s: float) -> None:
        """Note a running thread's stack, which stands for the time between the two latest counts."""
        with self._lock:
            if history := self._histories.get((pid, thread)):
                history.states.note_held(held_s)
            if stack is not None:
                self._tracks.add(("time", NONE, stack), self._counted_before_s, self._counted_s, 1)
                self._threads[self._row_of(pid, thread)].stack = stack

    def _row_of(self, pid: int, thread: HostThread) -> int:
        """Threads that have one slot of an enclave, one after the other, share a row."""
        key = (pid, thread.tcs)
        if key not in self._rows and len(self._threads) < MOST_THREADS:
            slot = 1 + sum(other.pid == pid for other in self._threads)
            self._rows[key] = len(self._threads)
            self._threads.append(Thread(pid=pid, slot=slot))
        return self._rows.get(key, MOST_THREADS - 1)

    def _add_gains(self) -> None:
        start_s = self._clock_s
        histories = {key: self._followed(*key) for key in self._living}
        self._histories = {key: history for key, history in histories.items() if history}
        self._clock_s = self._elapsed_s()

        # A child enclave is first seen once it is built, so the faults of building are left out.
        before = self._faults_by_pid
        pids = {pid for pid, _ in self._living}
        self._faults_by_pid = {pid: used.faults for pid, used in usage.read(pids).items()}
        faults = sum(count - before.get(pid, count) for pid, count in self._faults_by_pid.items())
        if faults > 0:
            self._tracks.add(("faults", NONE, NONE), start_s, self._clock_s, faults)

    def _followed(self, pid: int, thread: HostThread) -> _ThreadHistory | None:
        """Add a thread's latest states to the tracks. Return its history, or None if it has ended."""
        running_ns, runnable_ns = usage.scheduled_ns(pid, thread.tid)
        if not running_ns:
            return None
        history = self._histories.get((pid, thread))
        now_s = self._elapsed_s()
        if history:
            before = history.states.latest
            # A blocked thread that has not run since is still in the same wait.
            if before.wait_state and running_ns == before.running_ns:
                history.states.add(before._replace(time_s=now_s))
                return history

        system_ns = usage.system_ns(pid, thread.tid)
        reading = SchedulerReading(
            time_s=now_s,
            inside_ns=0,
            running_ns=running_ns,
            runnable_ns=runnable_ns,
            wait_state=_wait_state(pid, thread.tid),
        )
        if not history:
            states = StateTracker(self._tracks, row=self._row_of(pid, thread), first=reading)
            return _ThreadHistory(states=states, system_ns=system_ns)

        # The time in the kernel comes in lumps of 10 ms. What does not fit now is added later.
        ran_ns = running_ns - before.running_ns
        host_ns = min(max(system_ns - history.system_ns, 0), ran_ns)
        history.system_ns += host_ns
        history.states.add(reading._replace(inside_ns=before.inside_ns + ran_ns - host_ns))
        return history

    def build(self, stack_indexes: Mapping[int, int]) -> Timeline:
        """Return the timeline. `stack_indexes` maps the unwinder's stacks to those in profiles."""
        return self._timeline_of(
            self._tracks.build(), threads=self._threads, builds=[], stack_indexes=stack_indexes
        )


def _wait_state(pid: int, tid: int) -> str | None:
    state = state_of(pid, tid)
    if state == "running":
        return None
    # Gramine's own threads wait on its descriptors.
    return "io" if state == "helper" else state
