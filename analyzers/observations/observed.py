"""All that is priced, for one span of one recording. Unknown is None.

Recorded, imported and forecast evidence differ only in how a runtime's model fills these in.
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
from .uses import Use

_USUAL_TICK_S = 1 / 250


def sum_of(blocks: list[Counters], name: str) -> int | None:
    values = [value for block in blocks if (value := getattr(block, name)) is not None]
    return sum(values) if values else None


@dataclass
class Tally:
    """How many OCALLs, traps and processes the timed build had."""

    source: Literal["runtime", "host", "application"] | None = None
    ocalls: Estimate | None = None
    by_kind: dict[str, int] = field(default_factory=dict)
    aex: int | None = None
    signals: int = 0  # synchronous and asynchronous, in the run that `aex` comes from
    traps: int | None = None
    traps_by_kind: dict[str, float] = field(default_factory=dict)
    processes: int | None = None
    warnings: list[str] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    run: Run | None = None  # that the probe counted


@dataclass(frozen=True)
class EnclaveFacts:
    size_bytes: int | None = None
    peaks: Sequence[int] = ()  # each process's memory, the first process first
    edmm: bool = False
    preheated: bool = False
    logs: bool = False  # more than errors
    exitless_workers: int = 0
    building: Estimate | None = None  # the measured seconds for the first one
    building_children: Estimate | None = None  # and for all the others
    may_be_untimed: bool = False  # its building, by a time that the user gave

    @property
    def peak_bytes(self) -> int | None:
        return max(self.peaks, default=None)


@dataclass(frozen=True)
class Observations:
    costs: Costs
    machine: Machine
    enclave: EnclaveFacts
    tally: Tally
    threads: int | None  # of the application
    children: int  # enclaves that were forked within the span
    in_load: bool  # the span is a server's load, so it has no start-up
    unfinished: bool
    is_gramine: bool
    debug_kinds: frozenset[str]  # of the tally's OCALLs, those that only a debug build makes

    runs: list[Run]
    sgx_runs: list[Run]  # the timed ones, if there are any on SGX
    native_runs: list[Run]
    faulting_runs: list[Run]  # whose page faults are the enclave's
    sampled_runs: list[Run]  # that gave `time_rows`
    running: Estimate | None  # the CPU time that timer ticks interrupt

    host_cpu: Estimate | None  # that ticks found in OCALLs, in a timed run

    time_rows: list[Samples]
    call_rows: list[Samples]
    trap_rows: list[Samples]  # where traps have stacks of their own
    native_rows: list[Samples]
    files: Sequence[FileUse]
    period_s: float  # between samples of time
    sample_s: Estimate | None  # what one stands for, where that was measured

    uses: Sequence[Use]  # beside those that the causes find
    verdicts: Mapping[str, Unjudged | None]  # causes on which the model knows better than they do
    signs: Mapping[str, str]  # hints at causes, for where they cannot be sized
    serial: frozenset[str]  # causes in which only one thread runs
    parallelism: Estimate | None  # where no timed run can show it
    sampled_at_once: float | None  # the mean of the rows' `at_once`, where they have that
    undisturbed_share: float  # of the timed runs, on a busy machine
    record_command: Callable[[dict[str, str]], str]  # for a fuller recording, with these options
    has_host_code: bool = False  # the program also runs outside, where it is not sampled

    @cached_property
    def wall(self) -> Estimate | None:
        return mean_of(self.sgx_runs, "wall_s")

    @cached_property
    def cpu(self) -> Estimate | None:
        return mean_of(self.sgx_runs, "cpu_s")

    @property
    def tick_s(self) -> float:
        return self.machine.tick_s or _USUAL_TICK_S

    def faults(self, runs: list[Run]) -> Estimate | None:
        """Inside the enclaves, in the mean of these runs."""
        built_bytes = 0 if self.enclave.edmm else self.enclave.size_bytes
        return faults.inside(runs, self.children + (not self.in_load), built_bytes)

    def open(
        self, cause: str, hint: str | None = None, options: dict[str, str] | None = None
    ) -> Unjudged:
        return Unjudged(cause, self.record_command(options or {}), hint or self.signs.get(cause))
