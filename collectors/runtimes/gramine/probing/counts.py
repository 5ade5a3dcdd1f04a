"""Collects the counts that Gramine's probe keeps in shared memory, across processes.

Each enclave has a process of its own, its loader, with one record and some thread slots in that
memory. When the process ends, its counts are copied out and its records are freed, so that a server
may fork without end. A recording covers a window, which is the whole run unless `begin_window`
starts it later, as for the load on a server.
"""

from __future__ import annotations

import time
from collections import Counter
from dataclasses import dataclass, field

from .....core.facts import Counters, Run, Teardown
from .....core.probed import FileUse, Probed, ThreadSlot, summed
from .....core.statistics import Estimate
from ....probing.snapshot import LiveCounts
from ....running import usage
from ....running.exits import ExitWatch
from . import teardown
from .memory import PERIOD_S, TRAP, GramineProbeMemory, ProcessRecord

# Beyond this many, the thread slots of processes that have ended are kept only as sums.
_MOST_SLOTS = 1024


@dataclass(kw_only=True)
class _Process:
    """What is known about one loader."""

    pid: int
    started_ns: int
    is_child: bool
    exit_watch: ExitWatch
    last_ocall_ns: int | None = None
    exited_ns: int | None = None
    build_s: float | None = None  # This stays None until its enclave is built.
    faults: int = 0  # These are the page faults since then.
    cpu_s: float = 0
    has_forked: bool = False
    # These had been counted when the window began. The slots are by their number in the loader.
    faults_before: int = 0
    slots_before: dict[int, ThreadSlot] = field(default_factory=dict)
    asked_before: Counter[int] = field(default_factory=Counter)
    # These cover the window. `WindowTotals` explains the last two.
    counters: Counters | None = None
    event_counts: dict[int, int] = field(default_factory=dict)
    asked_weights: Counter[int] = field(default_factory=Counter)


@dataclass(frozen=True, kw_only=True)
class WindowTotals:
    """The counts of a window, over all the loaders that had built their enclave."""

    probed: Probed
    counters: list[Counters]
    build_times_s: list[float]
    faults: int
    children_cpu_s: float
    forking_pids: set[int]  # These have forked, if only before the window.
    # Both are by pid and event, which is the number of a kind of OCALL, or TRAP, or TICK. The first
    # counts the events, and the second sums the weights of the stacks that the probe asked for.
    event_counts: dict[tuple[int, int], int]
    asked_weights: dict[tuple[int, int], int]

    def store_in(self, run: Run) -> None:
        run.probe = self.probed
        run.faults_inside = Estimate.exact(self.faults)
        run.log.counters = self.counters
        run.log.load_times_s = self.build_times_s
        # Gramine never waits for a child, so the kernel's total for the command leaves them out.
        if run.cpu_s is not None and not (run.load or run.by_perf):
            run.cpu_s += self.children_cpu_s


class _SlotSums:
    """Adds thread slots up in constant memory, and keeps those of exitless workers apart."""

    def __init__(self) -> None:
        self._by_exitless: dict[bool, ThreadSlot] = {}

    def add(self, slots: list[ThreadSlot]) -> None:
        for slot in slots:
            so_far = self._by_exitless.get(slot.exitless)
            self._by_exitless[slot.exitless] = summed([so_far, slot] if so_far else [slot])

    @property
    def slots(self) -> list[ThreadSlot]:
        return list(self._by_exitless.values())


def _live_counts_of(slots: list[ThreadSlot]) -> LiveCounts:
    enclave_threads = summed(slot for slot in slots if not slot.exitless)
    return LiveCounts(
        ocalls=enclave_threads.ocalls,
        eenters=enclave_threads.eenter,
        aexs=enclave_threads.aex,
        traps=enclave_threads.sync_signals,
        calls=summed(slots).calls,
    )


class CountCollector:
    """Follows the loaders of one run. It is not thread-safe."""

    def __init__(self, memory: GramineProbeMemory) -> None:
        self.most_threads = 0
        self.has_seen_loader = False
        self.has_built_enclave = False
        self._memory = memory
        self._is_finished = False
        self._living: dict[int, _Process] = {}  # The key is the number of the process's record.
        self._ended_since_start = _SlotSums()
        # These hold the processes that have ended within the window, and their slots.
        self._ended: list[_Process] = []
        self._ended_slots: list[ThreadSlot] = []
        self._further_ended_slots = _SlotSums()
        self._files_before: dict[int, FileUse] = {}

    def update(self) -> None:
        """Take note of new loaders, and free the records of those that have ended."""
        if self._is_finished:
            return
        records = self._memory.processes()
        usage_by_pid = usage.read(record.pid for record in records.values())
        for number, record in records.items():
            self.has_seen_loader = True
            if number not in self._living:
                self._living[number] = _Process(
                    pid=record.pid,
                    started_ns=record.started_ns,
                    is_child=bool(record.is_child),
                    exit_watch=ExitWatch(record.pid),
                )
            self._note_usage(self._living[number], record, usage_by_pid.get(record.pid))
            if record.pid not in usage_by_pid:
                self._retire(number)
                self._memory.free_process(number)

    def finish(self) -> None:
        """Take the final counts. A loader that runs on keeps its records, which are read no more."""
        self.update()
        self._is_finished = True
        for number in list(self._living):
            self._retire(number)

    def _note_usage(
        self, process: _Process, record: ProcessRecord, used: usage.Usage | None
    ) -> None:
        if not record.built_ns:
            return
        self.has_built_enclave = True
        process.build_s = (record.built_ns - record.started_ns) / 1e9
        if record.ended_ns:
            process.last_ocall_ns = record.ended_ns
            used = usage.Usage(cpu_s=record.ended_cpu_ns / 1e9, faults=record.ended_faults)
        if used:
            process.faults = max(used.faults - record.built_faults, process.faults)
            process.cpu_s = max(used.cpu_s, process.cpu_s)
            self.most_threads = max(self.most_threads, used.threads)

    def _retire(self, number: int) -> None:
        """Copy a process's counts out of the shared memory, and stop following it."""
        slots = self._read_slots(number)
        self._ended_since_start.add(list(slots.values()))
        window_slots = self._count_window(number, slots)
        if len(self._ended_slots) < _MOST_SLOTS:
            self._ended_slots += window_slots
        else:
            self._further_ended_slots.add(window_slots)
        process = self._living.pop(number)
        process.exited_ns = process.exit_watch.close()
        if process.exit_watch.came_too_late:
            # Its whole life fell between two updates, so its teardown was too short to matter.
            process.exited_ns = process.last_ocall_ns
        self._ended.append(process)

    def measure_teardown(self, command_ended_s: float) -> Teardown | None:
        """Return how long the enclaves took to end, after `finish`, or None if that is unknown."""
        lives = [
            teardown.LoaderLife(
                is_child=process.is_child,
                started_ns=process.started_ns,
                last_ocall_ns=process.last_ocall_ns,
                exited_ns=process.exited_ns,
                cpu_s=process.cpu_s,
            )
            for process in self._ended
            if process.build_s is not None
        ]
        return teardown.measure(lives, command_ended_ns=round(command_ended_s * 1e9))

    def _read_slots(self, number: int) -> dict[int, ThreadSlot]:
        """Return a process's thread slots, by their number in its loader."""
        now_ns = self._memory.process(number).ended_ns or time.monotonic_ns()
        pid = self._living[number].pid
        records = sorted(self._memory.slots_of(number), key=lambda record: record.number)
        return {
            record.number: self._memory.read_slot(record, pid=pid, now_ns=now_ns)
            for record in records
        }

    def _read_asked_weights(self, number: int) -> Counter[int]:
        weights = Counter[int]()
        for record in self._memory.slots_of(number):
            weights.update(dict(enumerate(record.asked[:])))
        return weights

    def _count_window(self, number: int, slots: dict[int, ThreadSlot]) -> list[ThreadSlot]:
        """Return what a process's slots have gained in the window, and note the sums of that."""
        process = self._living[number]
        process.has_forked = any("create_process" in slot.calls for slot in slots.values())
        window_slots = []
        for slot_number, slot in slots.items():
            before = process.slots_before.get(slot_number)
            window_slots.append(slot.since(before) if before else slot)
        threads = summed(slot for slot in window_slots if not slot.exitless)
        process.counters = Counters(
            pid=process.pid,
            eenter=threads.eenter,
            eexit=threads.ocalls,
            aex=threads.aex,
            sync_signals=threads.sync_signals,
            async_signals=threads.async_signals,
        )
        kinds = self._memory.ocall_kinds
        process.event_counts = {
            kinds.index(kind): calls.count for kind, calls in threads.calls.items()
        }
        process.event_counts[TRAP] = threads.sync_signals
        process.asked_weights = self._read_asked_weights(number) - process.asked_before
        return window_slots

    def live_counts(self) -> tuple[LiveCounts, dict[int, LiveCounts]]:
        """Return the counts since the start of the run: their total, and each living process's."""
        self.update()
        all_slots = self._ended_since_start.slots
        by_pid = {}
        for number, process in self._living.items():
            slots = list(self._read_slots(number).values())
            by_pid[process.pid] = _live_counts_of(slots)
            all_slots += slots
        return _live_counts_of(all_slots), by_pid

    def begin_window(self) -> None:
        """Leave all that was counted up to the last `update` out of `window_totals`."""
        self._ended = []
        self._ended_slots = []
        self._further_ended_slots = _SlotSums()
        self._files_before = self._memory.files()
        for number, process in self._living.items():
            process.faults_before = process.faults
            process.slots_before = self._read_slots(number)
            process.asked_before = self._read_asked_weights(number)

    def _files_in_window(self) -> list[FileUse]:
        """Return the use of each path. Several records of the probe can have the same path."""
        by_path: dict[str, FileUse] = {}
        for number, now in self._memory.files().items():
            unused = FileUse(path=now.path, opens=0, ocalls=0, read_bytes=0, written_bytes=0)
            before = self._files_before.get(number, unused)
            so_far = by_path.get(now.path, unused)
            by_path[now.path] = FileUse(
                path=now.path,
                opens=so_far.opens + now.opens - before.opens,
                ocalls=so_far.ocalls + now.ocalls - before.ocalls,
                read_bytes=so_far.read_bytes + now.read_bytes - before.read_bytes,
                written_bytes=so_far.written_bytes + now.written_bytes - before.written_bytes,
            )
        return [
            use
            for use in by_path.values()
            if use.opens or use.ocalls or use.read_bytes or use.written_bytes
        ]

    def window_totals(self) -> WindowTotals:
        """Return the counts from the beginning of the window until now."""
        slots = [*self._ended_slots, *self._further_ended_slots.slots]
        for number in self._living:
            slots += self._count_window(number, self._read_slots(number))
        built = [
            process
            for process in (*self._ended, *self._living.values())
            if process.build_s is not None
        ]
        built.sort(key=lambda process: process.started_ns)
        # The time of a child that was built before the window is no part of the result.
        timed = [process for process in built if not (process.slots_before and process.is_child)]
        return WindowTotals(
            probed=Probed(period_s=PERIOD_S, thread_slots=slots, files=self._files_in_window()),
            counters=[process.counters for process in built if process.counters],
            build_times_s=[process.build_s or 0 for process in timed],
            faults=sum(process.faults - process.faults_before for process in built),
            children_cpu_s=sum(process.cpu_s for process in built if process.is_child),
            forking_pids={process.pid for process in built if process.has_forked},
            event_counts={
                (process.pid, event): count
                for process in built
                for event, count in process.event_counts.items()
            },
            asked_weights={
                (process.pid, event): weight
                for process in built
                for event, weight in process.asked_weights.items()
            },
        )
