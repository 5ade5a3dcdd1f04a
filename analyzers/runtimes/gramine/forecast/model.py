"""Supplies the evidence for a forecast: what a program would cost under Gramine on an SGX platform.

A model reads a recording, and gives the rest of the analysis its runs, its counts of events and the
unit costs to price them with. The two models here read recordings that were made without SGX
hardware, and so have no timed run of a real enclave. The EPC is the part of RAM that the CPU keeps
for enclaves, and an OCALL is a call from the enclave to the host.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from msgspec.structs import replace

from .....core.costs import Costs, platforms
from .....core.facts import FORK_BUFFER_BYTES, Facts, Machine, Run
from .....core.memory import MemoryProfile
from .....core.recording import Recording
from .....core.statistics import Estimate
from .....core.trace import Trace, TracedProcess
from .....core.units import MIB, format_size, manifest_size
from ....causes import (
    emulation,
    epc_paging,
    fork,
    malloc_arena,
    memory_encryption,
    store_bypass,
    teardown,
)
from ....observations.observed import Observations, Tally
from ....observations.processes import in_start_order
from ....observations.runs import mean_of, overlap, values
from ....observations.uses import Use
from ....result import Forecast, Unjudged
from ... import next_step
from ...span import Span
from ...split import Split
from ..model import GramineModel
from . import memory, memory_table, summary
from .replay import TraceReplay

# An emulated EPC stands for a platform's if their sizes differ by at most this share.
_EPC_SIZE_TOLERANCE = 0.1
_EMULATE_COMMAND = "sgxprof record --emulate -- gramine-sgx APP"


class ForecastModel(GramineModel):
    """Forecasts from runs on an SGX emulator, under gramine-direct, or native but not traced."""

    is_forecast = True

    def __init__(self, recording: Recording, costs: Costs, *, beyond_load: bool = False) -> None:
        super().__init__(recording, costs, beyond_load=beyond_load)
        if costs.is_calibrated("build_gib"):
            # `calibrate` times whole runs, so the teardown is a part of their start-up here.
            self.causes = tuple(cause for cause in self.causes if cause.id != teardown.ID)

    @staticmethod
    def recognises(facts: Facts) -> bool:
        return facts.forecast or facts.runtime in ("native", "gramine-direct")

    @cached_property
    def span(self) -> Span:
        """The runs and profiles of the recording that the forecast uses.

        A recording may have runs in which the enclave was denied the CPU's time-stamp counter, so
        that each reading of the clock was an OCALL. If the platform is like that, they replace the
        other runs that counted OCALLs. Otherwise they are left out.
        """
        runs_without_tsc = {index for index, run in enumerate(self.facts.runs) if run.traps_rdtsc}
        if not (runs_without_tsc and self.costs.clock_is_ocall):
            return Span(self.recording, runs_without_tsc)
        runs_counting_ocalls = {
            profile.run
            for profile in self.facts.profiles.values()
            if profile.kind in ("calls", "call_kinds") and profile.run is not None
        }
        return Span(self.recording, runs_counting_ocalls - runs_without_tsc)

    @property
    def sgx_runs(self) -> list[Run]:
        return []

    @property
    def native_runs(self) -> list[Run]:
        return self.timed_runs if self.facts.runtime == "native" else super().native_runs

    @property
    def direct_runs(self) -> list[Run]:
        return self.timed_runs if self.facts.runtime == "gramine-direct" else super().direct_runs

    @property
    def _runs_with_platforms_epc(self) -> list[Run]:
        """The emulated runs whose EPC had the platform's size, so that their page faults count."""
        return [
            run
            for run in self.span.runs
            if abs((run.epc_bytes or 0) / self.costs.epc_bytes - 1) <= _EPC_SIZE_TOLERANCE
        ]

    @property
    def machine(self) -> Machine:
        """The machine that made the recording, with the platform's EPC in place of its own SGX."""
        return replace(self.facts.machine, epc_bytes=self.costs.epc_bytes, sgx_level=None)

    @property
    def size_bytes(self) -> int | None:
        """The enclave's size in the manifest, or else a size that the program would fit into."""
        resident_bytes = round(max(values(self.native_runs, "max_rss_bytes"), default=0))
        needed_bytes = self._bytes_in_memory_table or max(self.needs, default=resident_bytes)
        return super().size_bytes or memory.enclave_bytes(needed_bytes)

    @property
    def _native_memory(self) -> MemoryProfile | None:
        return self.recording.memory_profile() if self.facts.runtime == "native" else None

    @cached_property
    def _bytes_in_memory_table(self) -> int | None:
        """What the largest process needs, if the mappings of a native run were followed."""
        if not (native := self._native_memory):
            return None
        return memory_table.needed_bytes(native, self.recording.trace(), self.manifest)

    def memory_profile(self) -> MemoryProfile | None:
        """Returns what the enclave would hold."""
        if not (native := self._native_memory):
            return super().memory_profile()
        return memory_table.in_enclave(
            native, self.recording.trace(), self.manifest, enclave_bytes=self.size_bytes or 0
        )

    @property
    def working_set_bytes(self) -> int | None:
        """The memory that is in use at one time. Without a trace, the peak stands in for it."""
        return self.enclave.peak_bytes

    def _parallelism(self) -> Estimate:
        """Returns the number of threads that run at once, over which the overhead is spread."""
        runs = self.enclave_runs or self.native_runs or self.direct_runs
        return overlap(runs, mean_of(runs, "cpu_s"), 0, self.threads, self.machine.cores)

    def observe(self) -> Observations:
        """Returns the evidence, with other runs standing in for the timed runs on SGX."""
        observations = super().observe()
        faulting_runs = self._runs_with_platforms_epc or self.enclave_runs
        runs = dataclasses.replace(observations.runs, faulting=faulting_runs)
        cpu_use = dataclasses.replace(
            observations.cpu_use,
            interruptible=mean_of(self.native_runs or self.direct_runs, "cpu_s"),
            parallelism=self._parallelism(),
        )
        uses = [*observations.findings.uses, *teardown.by_size(observations)]
        findings = dataclasses.replace(observations.findings, uses=uses)
        return dataclasses.replace(
            observations,
            costs=self.costs.at_any_clock(),
            runs=runs,
            cpu_use=cpu_use,
            findings=findings,
        )

    def verdicts(self) -> Mapping[str, Unjudged | None]:
        """Says, by a cause's id, why the forecast cannot size it, or gives None if it can."""
        verdicts: dict[str, Unjudged | None] = {memory_encryption.ID: None}
        verdicts[teardown.ID] = None
        cache_bytes = self.costs.platform.cache_mib * MIB
        if not self.working_set_bytes or self.working_set_bytes > cache_bytes:
            verdicts[memory_encryption.ID] = Unjudged(
                id=memory_encryption.ID,
                command=next_step.fuller(self.facts, {}, needs_sgx=True),
                hint="only real SGX shows it; random access beyond the cache can take 2 to 3 "
                "times as long",
            )
        if self.facts.forecast and not self._runs_with_platforms_epc:
            verdicts[epc_paging.ID] = None
            epc_bytes = self.costs.epc_bytes
            if (self.enclave.peak_bytes or self.size_bytes or 0) > epc_bytes:
                options = {"--emulate": "", "--epc": manifest_size(epc_bytes)}
                verdicts[epc_paging.ID] = Unjudged(
                    id=epc_paging.ID,
                    command=self.record_command(options),
                    hint="it needs more than the EPC",
                )
        return verdicts

    def about_costs(self, published: bool) -> Iterator[str]:
        """Yields a note on where the unit costs come from, or on what a calibration lacks."""
        costs = self.costs
        if not costs.calibration:
            others = ", ".join(name for name in platforms() if name != costs.platform_name)
            yield (
                f"Priced with published costs for {costs.platform_name} ({costs.platform.title}). "
                f"--platform also knows {others}, and --calibration takes the target machine's own."
            )
        elif costs.is_calibrated("ocall") and not costs.is_calibrated("ocall_refill"):
            yield (
                "The calibration has only the bare cost of an OCALL, which is too low for a real "
                "program. Run `sgxprof calibrate` again on the target machine."
            )

    def forecast(self, split: Split) -> Forecast | None:
        """Returns what the forecast reports besides times."""
        return summary.describe(
            self.span, costs=self.costs, enclave=self.enclave, threads=self.threads, split=split
        )


class TraceForecastModel(ForecastModel):
    """Forecasts from the trace of a native run, by working out what Gramine does for each call."""

    @staticmethod
    def recognises(facts: Facts) -> bool:
        return facts.trace is not None

    @cached_property
    def trace(self) -> Trace:
        trace = self.recording.trace()
        assert trace
        return trace

    @cached_property
    def _replay(self) -> TraceReplay:
        return TraceReplay(
            self.trace,
            manifest=self.manifest,
            costs=self.costs,
            enclave_bytes=self.size_bytes or 0,
            load_scale=self.span.scale(self.facts.trace) if self.span.in_load else None,
        )

    @cached_property
    def needs(self) -> list[int]:
        """The most bytes of enclave memory that each process would need.

        The table of memory is from another run, but is more exact, so it gives the largest.
        """
        estimates = memory.peaks(self.trace, self.manifest)
        if not (most_bytes := self._bytes_in_memory_table):
            return estimates
        largest = max(estimates)
        return [most_bytes if size == largest else min(size, most_bytes) for size in estimates]

    @cached_property
    def peaks(self) -> list[int]:
        """The same with the buffer that Gramine maps for a fork."""
        return [
            needed_bytes + (FORK_BUFFER_BYTES if process.forked_bytes else 0)
            for process, needed_bytes in zip(self.trace.processes, self.needs, strict=True)
        ]

    @cached_property
    def traced_processes(self) -> list[TracedProcess]:
        """The processes that the forecast covers, in the order of their start.

        Of a server, these are the ones that lived under its load.
        """
        by_pid = {
            process.pid: process
            for process in self.trace.processes
            if process.in_load or not self.span.in_load
        }
        return [by_pid[pid] for pid in in_start_order(by_pid)]

    @cached_property
    def commands(self) -> list[str]:
        return [process.command for process in self.traced_processes]

    @property
    def children(self) -> int:
        """The number of forks to price. A server's workers are forked before its load."""
        return self._replay.forks

    @cached_property
    def tally(self) -> Tally:
        """The numbers of OCALLs, trapping instructions and processes that there would be."""
        processes = max(len(self.traced_processes), 1 + self._replay.forks)
        return self._replay.demand.tally(
            processes=processes, traps_were_counted=self.trace.instructions
        )

    @property
    def threads(self) -> int:
        return max(process.threads for process in self.trace.processes)

    @property
    def working_set_bytes(self) -> int:
        return max(self.trace.working_set_bytes, 1)

    def uses(self) -> Sequence[Use]:
        """Returns the counts of all the events to be priced."""
        return self._replay.demand.uses

    def _parallelism(self) -> Estimate:
        """Returns a range, since the overhead may overlap more than the native work did.

        At best it is spread as evenly as the traced events are over the threads.
        """
        native = super()._parallelism().value
        best = min(1 / self.trace.busiest_share, self.threads, self.machine.cores or self.threads)
        return Estimate.spanning(max(best, native), native)

    def observe(self) -> Observations:
        """Returns the evidence, in which forks are taken not to overlap with other work."""
        observations = super().observe()
        serial_causes = observations.cpu_use.serial_causes | {fork.ID}
        cpu_use = dataclasses.replace(observations.cpu_use, serial_causes=serial_causes)
        return dataclasses.replace(observations, cpu_use=cpu_use)

    def verdicts(self) -> Mapping[str, Unjudged | None]:
        """Says that a trace can size every cause, except where it lacks some count."""
        trace = self.trace
        epc_bytes = self.costs.epc_bytes
        hints = {}
        if not trace.instructions:
            hints[emulation.ID] = "CPUID, RDTSC and time queries were not counted"
        if max(process.resident_bytes for process in trace.processes) > epc_bytes:
            hints[epc_paging.ID] = (
                f"it needs more than the EPC's {format_size(epc_bytes)}: reloads may be far more"
            )
        lacks_arenas = any(use.account == malloc_arena.WITHOUT_ARENA for use in self.uses())
        if trace.more_mallocs and lacks_arenas:
            hints[malloc_arena.ID] = "only each thread's first mallocs were counted"

        verdicts: dict[str, Unjudged | None] = {cause.id: None for cause in self.causes}
        del verdicts[store_bypass.ID]  # It is measured by runs of its own, and not by the trace.
        for cause_id, hint in hints.items():
            verdicts[cause_id] = Unjudged(id=cause_id, command=_EMULATE_COMMAND, hint=hint)
        return {**verdicts, **super().verdicts()}
