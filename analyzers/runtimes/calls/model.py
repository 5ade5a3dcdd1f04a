"""Reads a recording of a program whose calls into and out of its enclaves were counted by name.

Such a program runs partly on the host. It enters its enclaves by ECALLs, and they call out by OCALLs.
A switchless call is handed to a worker thread on the other side, and falls back to crossing the
boundary if none is free. A program in simulation mode runs without SGX, so
its counts are priced as a forecast. `RuntimeModel` says what each overridden method is for.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar

from msgspec.structs import replace

from ....core.costs import Cost, Costs
from ....core.facts import Run
from ....core.memory import MemoryProfile, RegionKind
from ....core.probed import CountedEnclave
from ....core.recording import Recording
from ....core.statistics import Estimate
from ....core.units import format_size, format_time
from ...advice import hardware
from ...advice.context import AdviceContext
from ...causes import (
    emulation,
    epc_paging,
    first_touch,
    interrupts,
    memory_encryption,
    startup,
    store_bypass,
    transitions,
)
from ...causes.cause import CauseDefinition
from ...observations.observed import EnclaveFacts, Observations, Tally
from ...observations.runs import mean_of, settled
from ...observations.uses import Use, by_count
from ...result import Advice, Call, Check, Counts, Unjudged
from .. import next_step
from ..model import RuntimeModel
from . import accounts, call_rules, memory_table, named_calls, size_rules
from .enclaves import describe_failures, total, with_failures_of
from .named_calls import NamedCall
from .symbols import CallSymbols
from .terms import RuntimeTerms

# These causes cannot be sized, since the page faults and the CPU time include those of the host's
# code, and the runtime's traps raise no signal.
_UNSIZED_CAUSES = (emulation.ID, first_touch.ID, store_bypass.ID, memory_encryption.ID)
# After this many calls, the mean time of an ECALL is no longer that of its slow first calls.
_FEWEST_CALLS_FOR_A_MEAN = 1000
# The report says so if reading stacks made the timed run longer by this factor.
_NOTABLE_SLOWING = 1.25
_AS_A_PLAIN_PROGRAM = "build the enclave's loops as a plain program, and record that"


class CallModel(RuntimeModel):
    """The model of a program whose ECALLs and OCALLs sgxprof counted by name."""

    terms: ClassVar[RuntimeTerms]
    # The causes that have only an id get their events from `uses`, and are judged by `verdicts`.
    causes = (
        CauseDefinition(id=transitions.ID, unjudged=lambda _: None),
        startup.CAUSE,
        interrupts.CAUSE,
        CauseDefinition(id=epc_paging.ID),
        *(CauseDefinition(id=cause) for cause in _UNSIZED_CAUSES),
    )

    def __init__(self, recording: Recording, costs: Costs, *, beyond_load: bool = False) -> None:
        super().__init__(recording, costs, beyond_load=beyond_load)
        self.symbols = CallSymbols(self.terms)
        self.is_simulated = any(enclave.simulated for enclave in self.enclaves)
        self.is_forecast = self.is_simulated
        if self.is_forecast and not costs.is_fixed:
            self.costs = self.costs.at_any_clock()

    @cached_property
    def _described_run(self) -> Run | None:
        """The run that describes the enclaves, by preference the one in which stacks were taken."""
        runs = (self.span.run_of("calls"), *self.timed_runs, *self.span.runs)
        return next((run for run in runs if run and run.enclaves), None)

    @cached_property
    def _counted_run(self) -> Run | None:
        """The run whose counts are used. Taking stacks changes how often threads collide."""
        return next((run for run in self.timed_runs if run.enclaves), self._described_run)

    @cached_property
    def enclaves(self) -> list[CountedEnclave]:
        """The enclaves of the run that describes them, with the failed ECALLs of any run."""
        described = self._described_run.enclaves if self._described_run else []
        return [with_failures_of(self.span.runs, enclave) for enclave in described]

    @cached_property
    def named_calls(self) -> list[NamedCall]:
        """Each function of the enclaves' interfaces, with its count and its stacks."""
        if not self._counted_run:
            return []
        return named_calls.of_run(self._counted_run, self.call_rows, self.terms)

    @property
    def threads(self) -> int | None:
        """The most threads of a run that were in an ECALL, or had been and still lived."""
        if self.facts.threads:
            return self.facts.threads
        counts = []
        for run in self.span.runs:
            if run.probe:
                slots = run.probe.thread_slots
                counts.append(sum(any("ecall " in label for label in slot.calls) for slot in slots))
        return max(counts, default=None)

    @cached_property
    def enclave(self) -> EnclaveFacts:
        """The size and the building time of all the enclaves together."""
        return total(self.enclaves, self.sgx_runs)

    @property
    def memory_flags(self) -> Mapping[RegionKind, str]:
        return {"heap": self.terms.heap.key, "stack": self.terms.stack.key}

    def memory_profile(self) -> MemoryProfile | None:
        return memory_table.of_enclaves(self.enclaves)

    def _crossings(self, kind: str) -> int:
        """Return the number of ECALLs, or of OCALLs, that no switchless worker served."""
        return round(sum(call.crossings for call in self.named_calls if call.kind == kind))

    @cached_property
    def tally(self) -> Tally:
        by_name = {
            call.name: round(call.crossings) for call in self.named_calls if call.kind == "ocall"
        }
        return Tally(
            source="runtime",
            ocalls=Estimate.exact(self._crossings("ocall")),
            by_kind={name: count for name, count in by_name.items() if count},
        )

    def counts(self) -> Counts:
        counts = replace(super().counts(), ecalls=self._crossings("ecall"))
        served = 0
        fallbacks = 0
        enclaves = self._counted_run.enclaves if self._counted_run else []
        for enclave in enclaves:
            for by_workers, fallen_back in (enclave.switchless_ecalls, enclave.switchless_ocalls):
                served += by_workers
                fallbacks += fallen_back
        if not (served or fallbacks or any(call.is_switchless for call in self.named_calls)):
            return counts
        switchless = round(sum(call.served_by_workers for call in self.named_calls))
        return replace(counts, switchless=switchless, fallbacks=fallbacks)

    def calls(self) -> list[Call]:
        return named_calls.call_table(self.named_calls)

    @cached_property
    def own_costs(self) -> tuple[Costs, list[Check]]:
        """The unit costs, with an ECALL's round trip limited by the quickest ECALL of this run."""
        mean_times_s = [
            call.calls.host_s / call.calls.count
            for call in self.named_calls
            if call.kind == "ecall"
            and not call.is_switchless
            and call.calls.host_s
            and call.calls.count >= _FEWEST_CALLS_FOR_A_MEAN
        ]
        quickest_s = min(mean_times_s, default=0)
        cost = self.costs["ecall"]
        if self.is_forecast or self.costs.is_fixed or not 0 < quickest_s < cost.seconds.high:
            return self.costs, []
        limited = Cost(
            seconds=cost.seconds.clipped(high=quickest_s),
            basis=cost.basis,
            upper_bound=cost.upper_bound,
        )
        fits = quickest_s >= cost.seconds.low
        text = (
            f"The quickest ECALL took {format_time(quickest_s)} with its work, and the {cost.basis} "
            f"round trip is {format_time(cost.seconds.value)}."
        )
        if not fits:
            text += " That is too high for this machine, and was clipped."
        check = Check(id="ecall_cost", passed=fits, text=text)
        return self.costs.changed({"ecall": limited}), [check]

    @property
    def host_cpu(self) -> Estimate | None:
        """This is unknown, since the host's side of an OCALL is the program's own code."""
        return None

    def uses(self) -> Sequence[Use]:
        """Return the crossings and the switchless calls of each function, and any reloaded pages."""
        uses = []
        for call in self.named_calls:
            rows = [] if call.is_worker_loop else by_count(call.rows)
            share_per_sample = 1 / (sum(samples for _, samples in rows) or 1)
            for account, cost, count in (
                (accounts.account_of(call), call.kind, call.crossings),
                (accounts.SWITCHLESS, "switchless", call.served_by_workers),
            ):
                if not count:
                    continue
                scaled = [(row, samples * share_per_sample * count) for row, samples in rows]
                uses.append(
                    Use(account=account, cost=cost, count=Estimate.exact(count), rows=scaled)
                )
        if reloads := self._reloads:
            text = "{count} x {cost}; counted by a kernel probe, on the whole machine"
            uses.append(
                Use(account=epc_paging.RELOADS, cost="epc_reload", count=reloads, text=text)
            )
        return uses

    @property
    def _reloads(self) -> Estimate | None:
        """The kernel's count of pages that it loaded back into the EPC, the enclaves' memory."""
        reloads = None if self.is_forecast else mean_of(self.span.runs, "reloads")
        return reloads.clipped() if reloads and reloads.value else None

    def verdicts(self) -> Mapping[str, Unjudged | None]:
        """Return, by a cause's id, what would size it, or None if nothing more is needed."""
        command = "compare with the same work outside: what no cause explains holds them"
        if self.is_forecast:
            command = self.terms.running_on_hardware
        look_for_traps = (
            "look for cpuid and rdtsc in `objdump -d` of the enclave: their traps raise no signal"
        )
        return {
            emulation.ID: Unjudged(id=emulation.ID, command=look_for_traps),
            first_touch.ID: Unjudged(id=first_touch.ID, command=command),
            store_bypass.ID: Unjudged(id=store_bypass.ID, command=_AS_A_PLAIN_PROGRAM),
            memory_encryption.ID: Unjudged(id=memory_encryption.ID, command=command),
            epc_paging.ID: self._paging_verdict(command),
        }

    def _paging_verdict(self, command: str) -> Unjudged | None:
        if self._reloads:
            return None
        size_bytes = self.enclave.size_bytes
        epc_bytes = self.costs.epc_bytes if self.is_forecast else self.machine.epc_bytes
        if not (size_bytes and epc_bytes):
            return Unjudged(id=epc_paging.ID, command=command)
        if size_bytes <= epc_bytes:
            return None
        # Enclaves that each fit may have existed one after the other.
        if max(self.enclave.counts_by_size) <= epc_bytes:
            return Unjudged(id=epc_paging.ID, command=command)
        hint = f"it is larger than an EPC of {format_size(epc_bytes)}"
        return Unjudged(id=epc_paging.ID, command=command, hint=hint)

    def record_command(self, wanted: dict[str, str]) -> str:
        return next_step.again(self.facts, wanted)

    def observe(self) -> Observations:
        # A timer tick costs an exit only while a thread is in an ECALL.
        inside_s = sum(
            call.calls.host_s
            for call in self.named_calls
            if call.kind == "ecall" and not call.is_worker_loop
        )
        cpu = mean_of(self.timed_runs, "cpu_s")
        observations = super().observe()
        cpu_use = dataclasses.replace(
            observations.cpu_use,
            interruptible=Estimate.exact(min(inside_s, cpu.value) if cpu else inside_s),
            parallelism=self._parallelism(),
        )
        program = dataclasses.replace(observations.program, has_host_code=True)
        return dataclasses.replace(observations, cpu_use=cpu_use, program=program)

    def _parallelism(self) -> Estimate:
        """Return how many threads share the cost of the calls, whatever else runs beside them."""
        wall = mean_of(self.timed_runs, "wall_s")
        cpu = mean_of(self.timed_runs, "cpu_s")
        workers = sum(call.calls.count for call in self.named_calls if call.is_worker_loop)
        calling_threads = max((self.threads or 1) - workers, 1)
        running_threads = cpu.value / wall.value if wall and cpu and wall.value else 1
        return Estimate.exact(min(max(running_threads, 1), calling_threads))

    def advise(self, context: AdviceContext) -> Iterator[Advice]:
        yield from self.advise_on_calls(context, self.named_calls)
        yield from self.advise_on_sizes(context)
        yield from hardware.working_set(context)

    def advise_on_period(
        self, context: AdviceContext, share_of_call: Callable[[str, str], float]
    ) -> Iterator[Advice]:
        """Yield the advice for one period of the run, which has only a share of each call."""
        rows_of_period = {row.index: row for row in context.observations.stacks.calls}
        calls_of_period = []
        for call in self.named_calls:
            share = share_of_call(call.kind, call.name)
            calls_of_period.append(
                dataclasses.replace(
                    call,
                    calls=replace(call.calls, count=round(call.calls.count * share)),
                    served_by_workers=call.served_by_workers * share,
                    rows=[
                        rows_of_period[row.index]
                        for row in call.rows
                        if row.index in rows_of_period
                    ],
                )
            )
        yield from self.advise_on_calls(context, calls_of_period)
        yield from self.advise_on_sizes(context)
        yield from hardware.working_set(context)

    def advise_on_calls(self, context: AdviceContext, calls: list[NamedCall]) -> Iterator[Advice]:
        """Yield the advice on these calls, which are those of the run or of one period of it."""
        return call_rules.advise(context, calls, self.terms)

    def advise_on_sizes(self, context: AdviceContext) -> Iterator[Advice]:
        """Yield the advice on the heap, the stacks and the number of thread slots."""
        return size_rules.advise(context, self.enclaves, self.terms)

    def failed_calls(self) -> Iterator[str]:
        clauses = [
            clause for enclave in self.enclaves for clause in describe_failures(enclave, self.terms)
        ]
        if clauses:
            yield f"{'; '.join(clauses)}. The figures lack the work that those calls did not do."

    def about_costs(self, published: bool) -> Iterator[str]:
        if self.is_forecast:
            text = (
                "It ran in simulation mode. The counts are exact, and the seconds are those counts at "
                "the costs of hardware."
            )
            if not self.native_runs:
                text += " The simulation's own time for each call is in the total too."
            yield text
        if published:
            yield (
                f"Priced with published costs for {self.costs.platform_name}. On the target machine, "
                "`sgxprof calibrate --sdk -o FILE` measures its own, for `explain --calibration FILE`."
            )

    def remarks(self) -> Iterator[str]:
        recorded = mean_of(settled(self.recording.runs_as("timed")), "wall_s")
        unheld = mean_of(self.timed_runs, "wall_s")
        was_held = any(run.probe and run.probe.whole.held_s for run in self.timed_runs)
        if was_held and recorded and unheld and recorded.value > _NOTABLE_SLOWING * unheld.value:
            yield (
                f"The run took {format_time(recorded.value)}, since its threads waited while their "
                f"stacks were read. The {format_time(unheld.value)} without those waits is an "
                "estimate. If the program is safe to run many times, `record --passes probe` "
                "measures it."
            )
        if names := [enclave.name for enclave in self.enclaves if not enclave.debug]:
            yield (
                f"{', '.join(names)} is no debug enclave, so its stacks and its heap were not read. For "
                "those, create it with the debug flag."
            )
        for enclave in self.enclaves:
            if any(peak and not peak.is_exact for peak in enclave.stack_peaks):
                yield (
                    f"The stacks of {enclave.name} may have been deeper than is shown: its process "
                    "was killed, or they were too large to read in full before it was destroyed."
                )

    def settings(self) -> dict[str, Any] | None:
        """Return each enclave's sizes as they were seen, or else its configuration file's keys."""
        settings: dict[str, Any] = {}
        for enclave in self.enclaves:
            for key, size_bytes in (("heap", enclave.heap_bytes), ("stack", enclave.stack_bytes)):
                value = format_size(size_bytes) if size_bytes else size_bytes
                settings[f"{enclave.name}: {key}"] = value
            settings[f"{enclave.name}: TCSs"] = enclave.slots
        return settings or self.facts.settings
