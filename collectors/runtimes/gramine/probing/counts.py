"""Gathers the probe's counts, for a whole run or from the start of a window."""

from __future__ import annotations

import time
from collections import Counter
from dataclasses import dataclass, field

from msgspec.structs import astuple

from .....core.facts import Counters, Run
from .....core.probed import FileUse, Probed, ThreadSlot, summed
from .....core.statistics import Estimate
from ....running import usage
from .memory import PERIOD_NS, GramineProbeMemory, ProcessRecord

# Beyond this many, the lanes of processes that have ended are kept as one sum.
_MOST_LANES = 1024


@dataclass
class _Enclave:
    pid: int
    started_ns: int
    is_child: bool
    load_s: float | None = None
    faults: int = 0  # since it was built
    cpu_s: float = 0
    faults_before: int = 0  # the window
    lanes_before: dict[int, ThreadSlot] = field(default_factory=dict)
    counters: Counters | None = None
    kinds: dict[str, int] = field(default_factory=dict)
    # By event, the weights of the stacks that were asked for: in the window, and before it.
    asked: Counter[int] = field(default_factory=Counter)
    asked_before: Counter[int] = field(default_factory=Counter)


class CountCollector:
    """Frees the records of processes that have ended, so that a server may fork without end."""

    def __init__(self, memory: GramineProbeMemory) -> None:
        self.most_threads, self.was_loaded = 0, False
        self._memory = memory
        self._living: dict[int, _Enclave] = {}  # by the number of their record
        self._ended: list[_Enclave] = []
        self._lanes: list[ThreadSlot] = []
        self._rest: dict[bool, ThreadSlot] = {}  # by whether they are exitless workers
        self._files_before: dict[int, FileUse] = {}

    @property
    def has_enclave(self) -> bool:
        return any(one.load_s is not None for one in (*self._living.values(), *self._ended[:1]))

    def look(self, at_end: bool = False) -> None:
        records = dict(self._memory.processes())
        self.was_loaded |= bool(records)
        used = usage.read(record.pid for record in records.values())
        for number, record in records.items():
            new = _Enclave(record.pid, record.started_ns, bool(record.is_child))
            enclave = self._living.setdefault(number, new)
            now = used.get(record.pid)
            if record.ended_ns:
                now = usage.Usage(record.ended_cpu_ns / 1e9, faults=record.ended_faults)
            if record.built_ns:
                enclave.load_s = (record.built_ns - record.started_ns) / 1e9
            if record.built_ns and now:
                enclave.faults = max(now.faults - record.built_faults, enclave.faults)
                enclave.cpu_s = max(now.cpu_s, enclave.cpu_s)
                self.most_threads = max(self.most_threads, now.threads)
            if at_end or record.pid not in used:
                self._keep(self._count(enclave, number, record))
                self._ended.append(self._living.pop(number))
                self._memory.free(number)

    def _read(self, number: int, record: ProcessRecord) -> dict[int, ThreadSlot]:
        """By their slots."""
        own = {raw.slot: raw for _, raw in self._memory.lanes() if raw.process == number}
        now_ns = record.ended_ns or time.monotonic_ns()
        return {slot: self._memory.read(own[slot], record.pid, now_ns) for slot in sorted(own)}

    def _read_asked(self, number: int) -> Counter[int]:
        asked = Counter[int]()
        for _, raw in self._memory.lanes():
            if raw.process == number:
                asked.update(dict(enumerate(raw.asked[:])))
        return asked

    def _count(self, enclave: _Enclave, number: int, record: ProcessRecord) -> list[ThreadSlot]:
        before, now = enclave.lanes_before, self._read(number, record)
        lanes = [lane.since(before[slot]) if slot in before else lane for slot, lane in now.items()]
        whole = summed(lane for lane in lanes if not lane.exitless)
        enclave.counters = Counters(
            pid=enclave.pid,
            eenter=whole.eenter,
            eexit=whole.ocalls,
            aex=whole.aex,
            sync_signals=whole.sync_signals,
            async_signals=whole.async_signals,
        )
        enclave.kinds = {kind: calls.count for kind, calls in whole.calls.items()}
        enclave.asked = self._read_asked(number) - enclave.asked_before
        return lanes

    def _keep(self, lanes: list[ThreadSlot]) -> None:
        if len(self._lanes) < _MOST_LANES:
            self._lanes += lanes
            return
        for lane in lanes:
            self._rest[lane.exitless] = summed(filter(None, (self._rest.get(lane.exitless), lane)))

    def restart(self) -> None:
        """A window opens."""
        self.look()
        self._ended, self._lanes, self._rest = [], [], {}
        self._files_before = self._memory.files()
        for number, record in self._memory.processes():
            if enclave := self._living.get(number):
                enclave.faults_before = enclave.faults
                enclave.lanes_before = self._read(number, record)
                enclave.asked_before = self._read_asked(number)

    def _files(self) -> list[FileUse]:
        sums: dict[str, list[int]] = {}
        for number, now in self._memory.files().items():
            then = astuple(self._files_before.get(number, FileUse("", 0, 0, 0, 0)))[1:]
            parts = zip(sums.get(now.path, [0] * len(then)), astuple(now)[1:], then, strict=True)
            sums[now.path] = [so_far + late - early for so_far, late, early in parts]
        return [FileUse(path, *amounts) for path, amounts in sums.items() if any(amounts)]

    def totals(self) -> Totals:
        lanes = [*self._lanes, *self._rest.values()]
        for number, record in self._memory.processes():
            if number in self._living:
                lanes += self._count(self._living[number], number, record)
        every = sorted((*self._ended, *self._living.values()), key=lambda one: one.started_ns)
        built = [one for one in every if one.load_s is not None and one.counters]
        # Of the enclaves that were built before a window, only the first is ever asked about.
        timed = (one for one in built if not (one.lanes_before and one.is_child))
        return Totals(
            Probed(period_s=PERIOD_NS / 1e9, thread_slots=lanes, files=self._files()),
            [one.counters for one in built if one.counters],
            [one.load_s or 0 for one in timed],
            sum(one.faults - one.faults_before for one in built),
            sum(one.cpu_s for one in built if one.is_child),
            {one.pid: one.kinds for one in built},
            {enclave.pid: enclave.asked for enclave in built},
        )


@dataclass(frozen=True)
class Totals:
    probed: Probed
    counters: list[Counters]
    load_times_s: list[float]
    faults: int
    children_cpu_s: float
    kinds: dict[int, dict[str, int]]  # the OCALLs of each process
    asked: dict[int, Counter[int]]  # by process and event, the weights of the stacks that were due

    def fill(self, run: Run) -> None:
        run.probe, run.faults_inside = self.probed, Estimate.exact(self.faults)
        run.log.counters, run.log.load_times_s = self.counters, self.load_times_s
        # Gramine never waits for a child, so the kernel's total leaves them out.
        if run.cpu_s is not None and not (run.load or run.by_perf):
            run.cpu_s += self.children_cpu_s
