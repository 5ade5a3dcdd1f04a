"""Reads a recording that was made without SGX, for what Gramine would do on a platform."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from msgspec.structs import replace

from .....core.costs import platforms
from .....core.facts import Facts, Machine, Run
from .....core.statistics import Estimate
from .....core.trace import Trace
from .....core.units import MIB, format_size, manifest_size
from ....causes import emulation, epc_paging, fork, malloc_arena, memory_encryption
from ....observations.observed import Observations, Tally
from ....observations.runs import mean_of, overlap, values
from ....observations.uses import Use
from ....result import Forecast, Unjudged
from ... import next_step
from ...span import Span
from ...split import Split
from ..model import GramineModel
from . import memory, summary
from .native import Replay

# The emulated EPC stands for a platform's if their sizes are this close.
_SAME_EPC = 0.1
_EMULATE = "sgxprof record --emulate -- gramine-sgx APP"


class ForecastModel(GramineModel):
    """From the emulator, from gramine-direct, or from a native run without its trace."""

    is_forecast = True

    @staticmethod
    def recognises(facts: Facts) -> bool:
        return facts.forecast or facts.runtime in ("native", "gramine-direct")

    @cached_property
    def span(self) -> Span:
        """Where the enclave has no TSC, the run that had none gives the OCALLs."""
        without = {index for index, run in enumerate(self.facts.runs) if run.traps_rdtsc}
        if without and self.costs.clock_is_ocall:
            sources = (s for s in self.facts.profiles.values() if s.kind in ("calls", "call_kinds"))
            without = {source.run for source in sources if source.run is not None} - without
        return Span(self.recording, without)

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
    def _paging_runs(self) -> list[Run]:
        """Those whose page faults are the platform's."""
        size = self.costs.epc_bytes
        return [run for run in self.span.runs if abs((run.epc_bytes or 0) / size - 1) <= _SAME_EPC]

    @property
    def machine(self) -> Machine:
        """This one's SGX, if it has any, is beside the point."""
        return replace(self.facts.machine, epc_bytes=self.costs.epc_bytes, sgx_level=None)

    @property
    def size_bytes(self) -> int | None:
        resident = round(max(values(self.native_runs, "max_rss_bytes"), default=0))
        return super().size_bytes or memory.enclave_bytes(max(self.peaks, default=resident))

    @property
    def working_set_bytes(self) -> int | None:
        return self.enclave.peak_bytes

    def _parallelism(self) -> Estimate:
        runs = self.enclave_runs or self.native_runs or self.direct_runs
        return overlap(runs, mean_of(runs, "cpu_s"), 0, self.threads, self.machine.cores)

    def observe(self) -> Observations:
        observations = super().observe()
        runs = dataclasses.replace(
            observations.runs, faulting=self._paging_runs or self.enclave_runs
        )
        cpu_use = dataclasses.replace(
            observations.cpu_use,
            interruptible=mean_of(self.native_runs or self.direct_runs, "cpu_s"),
            parallelism=self._parallelism(),
        )
        return dataclasses.replace(
            observations, costs=self.costs.at_any_clock(), runs=runs, cpu_use=cpu_use
        )

    def verdicts(self) -> Mapping[str, Unjudged | None]:
        found: dict[str, Unjudged | None] = {memory_encryption.ID: None}
        if (self.working_set_bytes or float("inf")) > self.costs.platform.cache_mib * MIB:
            hint = "only real SGX shows it; random access beyond the cache can take 2 to 3 times as long"
            command = next_step.fuller(self.facts, {}, needs_sgx=True)
            found[memory_encryption.ID] = Unjudged(memory_encryption.ID, command, hint)
        if self.facts.forecast and not self._paging_runs:
            epc_bytes, found[epc_paging.ID] = self.costs.epc_bytes, None
            if (self.enclave.peak_bytes or self.size_bytes or 0) > epc_bytes:
                command = self.record_command({"--emulate": "", "--epc": manifest_size(epc_bytes)})
                found[epc_paging.ID] = Unjudged(
                    epc_paging.ID, command, "it needs more than the EPC"
                )
        return found

    def about_costs(self, published: bool) -> Iterator[str]:
        costs = self.costs
        if not costs.calibration:
            others = ", ".join(name for name in platforms() if name != costs.platform_name)
            yield (
                f"Priced with published costs for {costs.platform_name} ({costs.platform.title}). "
                f"--platform also knows {others}, and --calibration takes the target machine's own."
            )

    def forecast(self, split: Split) -> Forecast | None:
        return summary.describe(self.span, self.costs, self.enclave, self.threads, split)


class TraceForecastModel(ForecastModel):
    """From the trace of a native run."""

    @staticmethod
    def recognises(facts: Facts) -> bool:
        return facts.trace is not None

    @cached_property
    def trace(self) -> Trace:
        trace = self.recording.trace()
        assert trace
        return trace

    @cached_property
    def _replay(self) -> Replay:
        scale = self.span.scale(self.facts.trace) if self.span.in_load else None
        return Replay(self.trace, self.manifest, self.costs, self.size_bytes or 0, scale)

    @cached_property
    def peaks(self) -> list[int]:
        return memory.peaks(self.trace, self.manifest)

    @cached_property
    def tally(self) -> Tally:
        return self._replay.demand.tally(1 + self._replay.forks, self.trace.instructions)

    @property
    def threads(self) -> int:
        return max(process.threads for process in self.trace.processes)

    @property
    def working_set_bytes(self) -> int:
        return max(self.trace.working_set_bytes, 1)

    def uses(self) -> Sequence[Use]:
        return self._replay.demand.uses

    def _parallelism(self) -> Estimate:
        """Overhead spreads as the events do, but only if their threads really overlap."""
        native = super()._parallelism().value
        most = min(1 / self.trace.busiest_share, self.threads, self.machine.cores or self.threads)
        return Estimate.spanning(max(most, native), native)

    def observe(self) -> Observations:
        observations = super().observe()
        serial_causes = observations.cpu_use.serial_causes | {fork.ID}
        cpu_use = dataclasses.replace(observations.cpu_use, serial_causes=serial_causes)
        return dataclasses.replace(observations, cpu_use=cpu_use)

    def verdicts(self) -> Mapping[str, Unjudged | None]:
        trace, epc_bytes = self.trace, self.costs.epc_bytes
        starved = any(use.account == malloc_arena.WITHOUT_ARENA for use in self.uses())
        beyond = max(process.resident_bytes for process in trace.processes) > epc_bytes
        paging = f"it needs more than the EPC's {format_size(epc_bytes)}: reloads may be far more"
        gaps = (
            (
                emulation.ID,
                not trace.instructions,
                "CPUID, RDTSC and time queries were not counted",
            ),
            (epc_paging.ID, beyond, paging),
            (
                malloc_arena.ID,
                trace.more_mallocs and starved,
                "only each thread's first mallocs were counted",
            ),
        )
        return {
            **dict.fromkeys(cause.id for cause in self.causes),
            **{name: Unjudged(name, _EMULATE, hint) for name, is_open, hint in gaps if is_open},
            **super().verdicts(),
        }
