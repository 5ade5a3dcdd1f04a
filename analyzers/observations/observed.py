"""Defines `Observations`, the evidence about one recording from which its overhead is worked out.

Recorded, imported and forecast evidence differ only in how a runtime's model fills these types in.
None always means that a figure is unknown, and never that it is zero.

An OCALL is a call out of the enclave to the host. An AEX is an exit that an interrupt or a fault
forces. A trap is an instruction that the enclave cannot execute, so that the runtime emulates it.
A cause is one kind of overhead, such as start-up or paging, and a budget gives each its seconds.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from ...core.costs import Costs
from ...core.facts import Counters, Machine, Run
from ...core.probed import FileUse
from ...core.statistics import Estimate
from ..result import Check, Unjudged
from . import faults
from .runs import mean_of
from .samples import Samples
from .ssbd import SsbdEvidence
from .uses import Use

# Debian's kernels tick 250 times a second. This is used only where the machine's rate is unknown.
_USUAL_TICK_S = 1 / 250


def sum_of(blocks: list[Counters], name: str) -> int | None:
    """Add up one counter over blocks of Gramine's statistics, or return None if none has it."""
    values = [value for block in blocks if (value := getattr(block, name)) is not None]
    return sum(values) if values else None


@dataclass
class Tally:
    """How many OCALLs, AEXs, traps and processes one timed run had."""

    # Where the number of OCALLs comes from: the runtime's own count, the system calls that the host
    # saw, or an estimate from the application's system calls.
    source: Literal["runtime", "host", "application"] | None = None
    ocalls: Estimate | None = None
    # The runtime's count lacked threads that had ended, so the host's system calls stand in for it.
    ocalls_are_from_host: bool = False
    # The number of OCALLs by their name, such as "pwrite".
    by_kind: dict[str, int] = field(default_factory=dict)
    aex: int | None = None
    # The synchronous and asynchronous signals of the run that `aex` comes from. Each caused an AEX.
    signals: int = 0
    traps: int | None = None
    # The number of traps by the instruction, such as "cpuid".
    traps_by_kind: dict[str, float] = field(default_factory=dict)
    processes: int | None = None
    warnings: list[str] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    # The run that these counts are from, if sgxprof's preloaded library counted them.
    run: Run | None = None
    # The keys of `by_kind` that only a debug build of the runtime makes.
    debug_kinds: frozenset[str] = frozenset()


@dataclass(frozen=True)
class EnclaveFacts:
    """The enclave's size and settings, and how long it took to build."""

    size_bytes: int | None = None
    # Where a host creates its enclaves itself, this counts them, and `size_bytes` is their sum.
    counts_by_size: Mapping[int, int] = field(default_factory=dict)
    # The most bytes of enclave memory that each process used, in the order in which they started.
    peaks: Sequence[int] = ()
    # The same without the buffer for a fork, which is touched, but shrinks to fit the enclave.
    needs: Sequence[int] = ()
    # The need of a process that has forked is only sampled. This is the most that it can have been.
    most_after_fork_bytes: int = 0
    # The name of each process's command, or "", in the order of their start. Empty if unknown.
    commands: Sequence[str] = ()
    # Whether pages are added while the enclave runs (EDMM), instead of all when it is built.
    edmm: bool = False
    # Whether the runtime touches every page before the program starts.
    preheated: bool = False
    # Whether the runtime logs more than errors.
    logs: bool = False
    # The number of host threads that serve OCALLs, so that the caller need not leave the enclave.
    exitless_workers: int = 0
    # The measured seconds that it took to build the first enclave.
    building: Estimate | None = None
    # The measured seconds that it took to build all the forked enclaves together.
    building_children: Estimate | None = None
    # Whether the wall time, which the user gave, may have been taken after the enclave was built.
    may_be_untimed: bool = False

    @property
    def peak_bytes(self) -> int | None:
        """The most memory that any one process needed."""
        return max(self.needs or self.peaks, default=None)

    @property
    def peak_limit_bytes(self) -> int:
        """The same, but never too low: no peak that the samples have missed is above it."""
        return max(self.peak_bytes or 0, self.most_after_fork_bytes)


@dataclass(frozen=True, kw_only=True)
class ProgramFacts:
    """What kind of program was measured, and which part of its run."""

    # The number of the application's own threads.
    threads: int | None
    # The number of child enclaves that were forked in the measured period.
    children: int
    # Whether the measured period is a server's load, which leaves the start-up out.
    in_load: bool
    # Whether a run was stopped before the program had finished.
    unfinished: bool
    is_gramine: bool
    # Whether part of the program runs outside the enclave, where it is not sampled.
    has_host_code: bool = False


@dataclass(frozen=True, kw_only=True)
class RunSets:
    """The runs of the recording, sorted by what each can be used for. The sets overlap."""

    all: list[Run]
    # The timed runs on SGX. A forecast has none.
    sgx: list[Run]
    # The runs without an enclave, which are the baseline.
    native: list[Run]
    # The runs whose page faults stand for those of the enclave.
    faulting: list[Run]
    # The run that gave the samples of time, if its figures can be compared with the timed runs'.
    sampled: list[Run]
    # The share of the timed runs' time that was not lost to a busy machine.
    undisturbed_share: float


@dataclass(frozen=True, kw_only=True)
class SampledStacks:
    """The call stacks that were recorded, by the event at which each was taken."""

    # Stacks that were taken at timer ticks inside the enclave, so they measure time.
    time: list[Samples]
    # Stacks that were taken at OCALLs.
    calls: list[Samples]
    # Stacks that were taken at traps, where the recording keeps those apart from `time`.
    traps: list[Samples]
    # Stacks that were taken at timer ticks in a run without an enclave.
    native: list[Samples]
    # The nominal time between two samples of `time`, or 0 if there are none.
    period_s: float
    # The CPU time that one sample of `time` stands for, where that was measured.
    sample_s: Estimate | None
    # The mean number of threads that ran at once in the sampled run, if it has a timeline.
    mean_running_threads: float | None


@dataclass(frozen=True, kw_only=True)
class CpuUse:
    """Where the program's CPU time was spent, and how much of it ran in parallel."""

    # The CPU seconds in which a timer tick throws a thread out of the enclave.
    interruptible: Estimate | None
    # The CPU seconds of a timed run that were spent on the host's side of OCALLs.
    in_host_calls: Estimate | None
    # The ids of the causes during which only one thread runs.
    serial_causes: frozenset[str]
    # The number of threads that run at once, given only where the timed runs cannot show it.
    parallelism: Estimate | None = None


@dataclass(frozen=True, kw_only=True)
class ModelFindings:
    """What a runtime's model knows about the causes, beyond what their own modules work out."""

    # Events to price in addition to those that the causes count.
    uses: Sequence[Use]
    # By a cause's id, why it cannot be sized, or None if it can. This overrides the cause's view.
    verdicts: Mapping[str, Unjudged | None]
    # By a cause's id, a hint that it matters, which is shown where it cannot be sized.
    signs: Mapping[str, str]


@dataclass(frozen=True, kw_only=True)
class Observations:
    """All the evidence from which a budget is made."""

    # The seconds that one event of each kind costs.
    costs: Costs
    machine: Machine
    enclave: EnclaveFacts
    program: ProgramFacts
    tally: Tally
    runs: RunSets
    stacks: SampledStacks
    cpu_use: CpuUse
    files: Sequence[FileUse]
    findings: ModelFindings
    # What native runs show about the cost of disabling speculative store bypass, as enclaves do.
    ssbd: SsbdEvidence
    # Returns the command for a fuller recording that also has the given options.
    record_command: Callable[[dict[str, str]], str]

    @cached_property
    def wall(self) -> Estimate | None:
        """The mean wall time of the timed runs on SGX, in seconds."""
        return mean_of(self.runs.sgx, "wall_s")

    @cached_property
    def cpu(self) -> Estimate | None:
        """The mean CPU time of the timed runs on SGX, in seconds over all threads."""
        return mean_of(self.runs.sgx, "cpu_s")

    @property
    def tick_s(self) -> float:
        """The time between two of the kernel's timer interrupts."""
        return self.machine.tick_s or _USUAL_TICK_S

    def faults(self, runs: list[Run]) -> Estimate | None:
        """Return the mean number of page faults inside the enclaves of these runs."""
        built_bytes = 0 if self.enclave.edmm else self.enclave.size_bytes
        enclaves_built = self.program.children
        if not self.program.in_load:
            enclaves_built += 1
        return faults.inside(runs, enclaves_built=enclaves_built, built_bytes=built_bytes)

    def unjudged(
        self, cause: str, hint: str | None = None, options: dict[str, str] | None = None
    ) -> Unjudged:
        """Return the statement that a cause cannot be sized, with the command that would size it."""
        command = self.record_command(options or {})
        return Unjudged(id=cause, command=command, hint=hint or self.findings.signs.get(cause))
