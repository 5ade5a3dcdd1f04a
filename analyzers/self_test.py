"""Compares what sgxprof recorded of a small test program with what that program is known to do.

`sgxprof doctor --self-test` runs the program, kernels/known.c, in an enclave once for each of the
`CASES`, and once more with nothing to do. That idle run is subtracted where Gramine's own work
would blur a count. The figures come from the probe, the library that sgxprof preloads into Gramine.
An OCALL is a call from the enclave to the host, an EENTER is an entry into the enclave, and an AEX
is an exit from it at an interrupt or at a trap, which is an instruction that is illegal there.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from msgspec import Struct

from ..core import statistics
from ..core.facts import EvidenceKind, Gramine, Machine, Run
from ..core.probed import Calls, Probed, ThreadSlot
from ..core.stacks import Profile, Stack, effective_share
from ..core.units import PAGE_BYTES, format_size, format_time
from .tables import MIN_HOTSPOT_STACKS

# These say how much work the test program is told to do.
WRITES = 20_000
TRAPS = 10_000
PAGES = 8192
THREADS = 3
SPINS = 4000
# These two are fixed in kernels/known.c: the size of each write, and the share of its computing
# that it does in the function known_three_parts.
RECORD_BYTES = 100
_SHARE_OF_THREE_PARTS = 0.75

# What is sampled or timed may be off by this share. It is five standard deviations of 400 samples
# that split 3 to 1.
_SAMPLING_TOLERANCE = 0.11
# Page faults and exits may be off by this share, since the idle run does not have exactly as many
# of its own as the other.
_FAULT_TOLERANCE = 0.1
# Gramine's own threads also enter the enclave, and not equally often in each run.
_ENTRY_TOLERANCE = 0.01


class Finding(Struct, kw_only=True):
    """The outcome of one comparison of a recorded figure with the known one."""

    name: str
    passed: bool
    # This gives both figures in words.
    text: str
    # This names what the user cannot trust in sgxprof's reports if the comparison fails.
    at_stake: str


class SelfTest(Struct, kw_only=True):
    """The file that `doctor --self-test` writes. It holds nothing about the user's programs."""

    schema: int
    # This is sgxprof's version.
    sgxprof: str
    created: str
    emulated: bool
    machine: Machine
    gramine: Gramine
    findings: list[Finding]
    # These are the runs by the names of their cases.
    runs: dict[str, Run]


class SelfTestRun(NamedTuple):
    """One recorded run of the test program, with the call stacks that were sampled in it."""

    run: Run
    profiles: dict[EvidenceKind, Profile]

    @property
    def probe(self) -> Probed:
        assert self.run.probe
        return self.run.probe

    @property
    def enclave_faults(self) -> float:
        return self.run.faults_inside.value if self.run.faults_inside else 0

    def stacks_under(self, kind: EvidenceKind, function: str) -> list[Stack]:
        """Returns the stacks of one kind that contain a function."""
        profile = self.profiles.get(kind, Profile())
        return [
            stack
            for stack in profile.stacks
            if any(frame.function == function for frame in profile.frames_of(stack))
        ]

    def samples_under(self, kind: EvidenceKind, function: str) -> int:
        return sum(stack.samples for stack in self.stacks_under(kind, function))


class SelfTestCase(NamedTuple):
    """One way to run the test program, and the function that judges the run."""

    arguments: str
    with_stacks: bool
    # This is given the case's run, and then the idle run.
    judge: Callable[[SelfTestRun, SelfTestRun], Iterator[Finding]]


def _compare_count(
    name: str, *, recorded: float, expected: int, unit: str, at_stake: str, tolerance: float = 0
) -> Finding:
    """Passes if the recorded count is off by no more than `tolerance`, as a share."""
    return Finding(
        name=name,
        passed=abs(recorded - expected) <= tolerance * expected,
        text=f"{recorded:,.0f} of {expected:,} {unit}",
        at_stake=at_stake,
    )


def _write_count(slot: ThreadSlot) -> int:
    return slot.calls.get("pwrite", Calls()).count


def _judge_ocalls(trial: SelfTestRun, idle: SelfTestRun) -> Iterator[Finding]:
    yield _compare_count(
        "OCALLs",
        recorded=_write_count(trial.probe.whole),
        expected=WRITES,
        unit="writes",
        at_stake="counts of OCALLs, and the size of transitions",
    )
    yield _compare_count(
        "Files",
        recorded=sum(use.written_bytes for use in trial.probe.files if use.path.endswith("known")),
        expected=WRITES * RECORD_BYTES,
        unit="bytes in their file",
        at_stake="the use of files",
    )
    yield _compare_count(
        "EENTERs",
        recorded=trial.probe.whole.eenter - idle.probe.whole.eenter,
        expected=WRITES,
        unit="entries",
        at_stake="the loader's own counters",
        tolerance=_ENTRY_TOLERANCE,
    )


def _judge_traps(trial: SelfTestRun, idle: SelfTestRun) -> Iterator[Finding]:
    yield _compare_count(
        "Traps",
        recorded=trial.probe.whole.sync_signals - idle.probe.whole.sync_signals,
        expected=TRAPS,
        unit="raw SYSCALLs",
        at_stake="the size of emulation",
    )
    # Interrupts add an unknown number of exits, so there is only a lower bound.
    exits = trial.probe.whole.aex - idle.probe.whole.aex
    yield Finding(
        name="AEXs",
        passed=exits >= TRAPS * (1 - _FAULT_TOLERANCE),
        text=f"{exits:,} for {TRAPS:,} traps and the interrupts",
        at_stake="the size of interrupts",
    )


def _judge_faults(trial: SelfTestRun, idle: SelfTestRun) -> Iterator[Finding]:
    yield _compare_count(
        "Faults",
        recorded=trial.enclave_faults - idle.enclave_faults,
        expected=PAGES,
        unit="new pages",
        at_stake="the sizes of first touches and of paging",
        tolerance=_FAULT_TOLERANCE,
    )


def _judge_threads(trial: SelfTestRun, idle: SelfTestRun) -> Iterator[Finding]:
    yield _compare_count(
        "Threads",
        recorded=sum(_write_count(slot) == WRITES for slot in trial.probe.thread_slots),
        expected=THREADS,
        unit="with their own writes",
        at_stake="the figures of threads",
    )


def _judge_fork(trial: SelfTestRun, idle: SelfTestRun) -> Iterator[Finding]:
    parent_pid = trial.run.log.counters[0].pid
    child_slots = [slot for slot in trial.probe.thread_slots if slot.pid != parent_pid]
    yield _compare_count(
        "Fork",
        recorded=sum(map(_write_count, child_slots)),
        expected=WRITES,
        unit="writes of a child",
        at_stake="the figures of child processes",
    )


def _judge_ticks(trial: SelfTestRun, idle: SelfTestRun) -> Iterator[Finding]:
    """Compares the timer ticks that fell inside the enclave with the CPU time of the computing."""
    ticks_inside = trial.probe.whole.ticks.inside - idle.probe.whole.ticks.inside
    inside_s = ticks_inside * trial.probe.period_s
    cpu_s = (trial.run.cpu_s or 0) - (idle.run.cpu_s or 0)
    yield Finding(
        name="Ticks",
        passed=abs(inside_s - cpu_s) <= _SAMPLING_TOLERANCE * cpu_s,
        text=f"{format_time(inside_s)} inside, of {format_time(cpu_s)} of computing",
        at_stake="unit costs that are marked as measured",
    )


def judge_time_stacks(trial: SelfTestRun) -> Finding:
    """Compares the sampled split of the computing with the known one, if enough stacks were read."""
    larger_samples = trial.samples_under("time", "known_three_parts")
    computing = trial.stacks_under("time", "known_three_parts")
    computing += trial.stacks_under("time", "known_one_part")
    all_samples = sum(stack.samples for stack in computing)
    share = larger_samples / all_samples if all_samples else 0
    stacks = all_samples * effective_share(computing)
    ends = statistics.share(share * stacks, stacks)
    passed = abs(share - _SHARE_OF_THREE_PARTS) <= _SAMPLING_TOLERANCE
    may_be_chance = not passed and ends.low <= _SHARE_OF_THREE_PARTS <= ends.high
    text = f"{share:.0%} in a function that has {_SHARE_OF_THREE_PARTS:.0%} of the work"
    if all_samples and (stacks < MIN_HOTSPOT_STACKS or may_be_chance):
        passed = False
        text = f"too few stacks to judge ({stacks:.0f} in effect); try again on a quiet machine"
    return Finding(name="Stacks", passed=passed, text=text, at_stake="flame graphs of time")


def _judge_stacks(trial: SelfTestRun, idle: SelfTestRun) -> Iterator[Finding]:
    """Checks that time, OCALLs and traps are traced to the right functions, and the peak memory."""
    yield judge_time_stacks(trial)
    yield _compare_count(
        "OCALLs' callers",
        recorded=trial.samples_under("calls", "known_writer"),
        expected=WRITES,
        unit="under their function",
        at_stake="culprits",
        tolerance=_SAMPLING_TOLERANCE,
    )
    yield _compare_count(
        "Traps' callers",
        recorded=trial.samples_under("traps", "known_trapper"),
        expected=TRAPS,
        unit="under their function",
        at_stake="culprits",
        tolerance=_SAMPLING_TOLERANCE,
    )
    peak_bytes = max(trial.run.peak_bytes.values(), default=0)
    buffer_bytes = PAGES * PAGE_BYTES
    yield Finding(
        name="Peak memory",
        passed=buffer_bytes <= peak_bytes <= 2 * buffer_bytes,
        text=f"{format_size(peak_bytes)}, with a buffer of {format_size(buffer_bytes)}",
        at_stake="advice on the enclave's size",
    )


# Each of these is an argument of the test program, which names a task and its amount.
IDLE = "known_writes:0"
_WRITE = f"known_writes:{WRITES}"
_WRITE_IN_CHILD = f"known_fork:{WRITES}"
_TRAP = f"known_traps:{TRAPS}"
_TOUCH_PAGES = f"known_pages:{PAGES}"
_COMPUTE = f"known_spin:{SPINS}"
CASES = {
    "OCALLs": SelfTestCase(arguments=_WRITE, with_stacks=False, judge=_judge_ocalls),
    "Traps": SelfTestCase(arguments=_TRAP, with_stacks=False, judge=_judge_traps),
    "Faults": SelfTestCase(arguments=_TOUCH_PAGES, with_stacks=False, judge=_judge_faults),
    "Threads": SelfTestCase(
        arguments=f"-t {THREADS} {_WRITE}", with_stacks=False, judge=_judge_threads
    ),
    "Fork": SelfTestCase(arguments=_WRITE_IN_CHILD, with_stacks=False, judge=_judge_fork),
    "Ticks": SelfTestCase(arguments=_COMPUTE, with_stacks=False, judge=_judge_ticks),
    "Stacks": SelfTestCase(
        arguments=f"{_COMPUTE} {_WRITE} {_TRAP} {_TOUCH_PAGES}",
        with_stacks=True,
        judge=_judge_stacks,
    ),
}
