"""Holds what was recorded of small enclaves against what they are known to do."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from msgspec import Struct

from ..core.facts import EvidenceKind, Gramine, Machine, Run
from ..core.probed import Calls, Probed, ThreadSlot
from ..core.stacks import Profile
from ..core.units import format_size, format_time

WRITES, TRAPS, PAGES, THREADS, SPINS = 20_000, 10_000, 8192, 3, 4000
RECORD_BYTES = 100  # as in kernels/known.c
_PAGE_BYTES = 4096
# For what is sampled or timed: five standard deviations of 400 samples that split 3 to 1.
_SHARE_TOLERANCE = 0.11
_FAULT_TOLERANCE = 0.1  # where the program and its stack land is the same in each run


class Finding(Struct):
    name: str
    passed: bool
    text: str
    at_stake: str  # what cannot be trusted if it fails


class SelfTest(Struct):
    """The file that `doctor --self-test` writes. It has nothing of the user's."""

    schema: int
    sgxprof: str
    created: str
    emulated: bool
    machine: Machine
    gramine: Gramine
    findings: list[Finding]
    runs: dict[str, Run]


class SelfTestRun(NamedTuple):
    run: Run
    profiles: dict[EvidenceKind, Profile]

    @property
    def probe(self) -> Probed:
        assert self.run.probe
        return self.run.probe

    def under(self, kind: EvidenceKind, function: str) -> int:
        profile = self.profiles.get(kind, Profile())
        stacks = ((one.samples, profile.frames_of(one)) for one in profile.stacks)
        return sum(n for n, frames in stacks if any(f.function == function for f in frames))


class SelfTestCase(NamedTuple):
    arguments: str  # of kernels/known.c
    with_stacks: bool
    judge: Callable[
        [SelfTestRun, SelfTestRun], Iterator[Finding]
    ]  # is also given a run without any work


def _near(name: str, found: float, known: int, what: str, stake: str, share: float = 0) -> Finding:
    passed = abs(found - known) <= share * known
    return Finding(name, passed, f"{found:,.0f} of {known:,} {what}", stake)


def _writes_of(lane: ThreadSlot) -> int:
    return lane.calls.get("pwrite", Calls()).count


def _ocalls(trial: SelfTestRun, idle: SelfTestRun) -> Iterator[Finding]:
    whole, stake = trial.probe.whole, "counts of OCALLs, and the size of transitions"
    yield _near("OCALLs", _writes_of(whole), WRITES, "writes", stake)
    written = sum(use.written_bytes for use in trial.probe.files if use.path.endswith("known"))
    yield _near("Files", written, WRITES * RECORD_BYTES, "bytes in their file", "the use of files")
    entries = whole.eenter - idle.probe.whole.eenter
    yield _near("EENTERs", entries, WRITES, "entries", "the loader's own counters", 0.01)


def _traps(trial: SelfTestRun, idle: SelfTestRun) -> Iterator[Finding]:
    whole, before = trial.probe.whole, idle.probe.whole
    traps, exits = whole.sync_signals - before.sync_signals, whole.aex - before.aex
    yield _near("Traps", traps, TRAPS, "raw SYSCALLs", "the size of emulation")
    text = f"{exits:,} for {TRAPS:,} traps and the interrupts"
    yield Finding("AEXs", exits >= TRAPS * (1 - _FAULT_TOLERANCE), text, "the size of interrupts")


def _faults(trial: SelfTestRun, idle: SelfTestRun) -> Iterator[Finding]:
    late, early = (
        one.run.faults_inside.value if one.run.faults_inside else 0 for one in (trial, idle)
    )
    stake = "the sizes of first touches and of paging"
    yield _near("Faults", late - early, PAGES, "new pages", stake, _FAULT_TOLERANCE)


def _threads(trial: SelfTestRun, idle: SelfTestRun) -> Iterator[Finding]:
    exact = sum(_writes_of(lane) == WRITES for lane in trial.probe.thread_slots)
    yield _near("Threads", exact, THREADS, "with their own writes", "the figures of threads")


def _fork(trial: SelfTestRun, idle: SelfTestRun) -> Iterator[Finding]:
    parent = trial.run.log.counters[0].pid
    writes = sum(_writes_of(lane) for lane in trial.probe.thread_slots if lane.pid != parent)
    yield _near("Fork", writes, WRITES, "writes of a child", "the figures of child processes")


def _ticks(trial: SelfTestRun, idle: SelfTestRun) -> Iterator[Finding]:
    inside_s = (
        trial.probe.whole.ticks.inside - idle.probe.whole.ticks.inside
    ) * trial.probe.period_s
    spent_s = (trial.run.cpu_s or 0) - (idle.run.cpu_s or 0)
    text = f"{format_time(inside_s)} inside, of {format_time(spent_s)} of computing"
    passed = abs(inside_s - spent_s) <= _SHARE_TOLERANCE * spent_s
    yield Finding("Ticks", passed, text, "unit costs that are marked as measured")


def _stacks(trial: SelfTestRun, idle: SelfTestRun) -> Iterator[Finding]:
    three, one = (trial.under("time", f"known_{name}") for name in ("three_parts", "one_part"))
    share = three / (three + one or 1)
    text = f"{share:.0%} in a function that has 75% of the work"
    yield Finding("Stacks", abs(share - 0.75) <= _SHARE_TOLERANCE, text, "flame graphs of time")
    for name, kind, function, known in _CALLERS:
        found, what = trial.under(kind, function), "under their function"
        yield _near(name, found, known, what, "culprits", _SHARE_TOLERANCE)
    peak, least = max(trial.run.peak_bytes.values(), default=0), PAGES * _PAGE_BYTES
    text = f"{format_size(peak)}, with a buffer of {format_size(least)}"
    yield Finding("Peak memory", least <= peak <= 2 * least, text, "advice on the enclave's size")


_CALLERS: tuple[tuple[str, EvidenceKind, str, int], ...] = (
    ("OCALLs' callers", "calls", "known_writer", WRITES),
    ("Traps' callers", "traps", "known_trapper", TRAPS),
)
_WRITING, _TRAPPING = f"known_writes:{WRITES}", f"known_traps:{TRAPS}"
_TOUCHING, _SPINNING = f"known_pages:{PAGES}", f"known_spin:{SPINS}"
IDLE = "known_writes:0"
CASES = {
    "OCALLs": SelfTestCase(_WRITING, False, _ocalls),
    "Traps": SelfTestCase(_TRAPPING, False, _traps),
    "Faults": SelfTestCase(_TOUCHING, False, _faults),
    "Threads": SelfTestCase(f"-t {THREADS} {_WRITING}", False, _threads),
    "Fork": SelfTestCase(f"known_fork:{WRITES}", False, _fork),
    "Ticks": SelfTestCase(_SPINNING, False, _ticks),
    "Stacks": SelfTestCase(f"{_SPINNING} {_WRITING} {_TRAPPING} {_TOUCHING}", True, _stacks),
}
