"""Reads a program of Intel's SDK: measured on hardware, and a forecast in simulation mode."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from ....core.costs import SDK, Cost, Costs
from ....core.facts import Facts, Run
from ....core.probed import SdkEnclave
from ....core.recording import Recording
from ....core.statistics import Estimate, mean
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
    transitions,
)
from ...causes.cause import CauseDefinition
from ...observations.observed import EnclaveFacts, Observations, Tally
from ...observations.runs import mean_of
from ...observations.uses import Use, by_count
from ...result import Advice, Call, Check, Counts, Runtime, Unjudged
from .. import next_step
from ..model import RuntimeModel
from . import accounts, call_rules, calls, config_rules, size_rules
from .calls import NamedCall
from .symbols import SYMBOLS

# The host's own code faults too, so a count of faults says nothing about the enclave.
_OPEN = (emulation.ID, first_touch.ID, memory_encryption.ID)
_WARM_CALLS = 1000  # an ECALL that is made this often shows what one can cost at most
_ON_HARDWARE = "build it with SGX_MODE=HW, and record it on a machine with SGX"


class SdkModel(RuntimeModel):
    symbols = SYMBOLS
    causes = (
        CauseDefinition(transitions.ID, unjudged=lambda _: None),
        startup.CAUSE,
        interrupts.CAUSE,
        *map(CauseDefinition, (epc_paging.ID, *_OPEN)),
    )

    def __init__(self, recording: Recording, costs: Costs, *, beyond_load: bool = False) -> None:
        super().__init__(recording, costs, beyond_load=beyond_load)
        self.is_forecast = any(one.simulated for one in self.enclaves)
        if self.is_forecast and not costs.is_fixed:
            self.costs = self.costs.at_any_clock()

    @staticmethod
    def recognises(facts: Facts) -> bool:
        """A runtime that is linked statically shows only what any runtime shows."""
        has_evidence = any(run.enclaves for run in facts.runs) or facts.settings is not None
        return facts.runtime == SDK and has_evidence

    @cached_property
    def _counted(self) -> Run | None:
        runs = (self.span.run_of("calls"), *self.timed_runs, *self.span.runs)
        return next((run for run in runs if run and run.enclaves), None)

    @property
    def enclaves(self) -> list[SdkEnclave]:
        return self._counted.enclaves if self._counted else []

    @cached_property
    def named(self) -> list[NamedCall]:
        """Counted in a timed run, since taking stacks changes how often threads collide."""
        run = next((run for run in self.timed_runs if run.enclaves), self._counted)
        return calls.named_calls(run, self.call_rows) if run else []

    @property
    def name(self) -> Runtime:
        return "sgx-sdk"

    @property
    def sgx_runs(self) -> list[Run]:
        return [] if self.is_forecast else self.timed_runs

    @property
    def direct_runs(self) -> list[Run]:
        return self.timed_runs if self.is_forecast else []

    @property
    def threads(self) -> int | None:
        """That were in an ECALL, or had been and still lived."""
        lanes = (run.probe.thread_slots for run in self.span.runs if run.probe)
        counts = (sum(any("ecall " in key for key in one.calls) for one in own) for own in lanes)
        return self.facts.threads or max(counts, default=None)

    @cached_property
    def enclave(self) -> EnclaveFacts:
        sizes = [one.built_bytes and one.built_bytes * one.created for one in self.enclaves]
        size_bytes = sum(filter(None, sizes)) if all(sizes) else None
        times = [sum(e.creating_s for e in run.enclaves) for run in self.sgx_runs if run.enclaves]
        return EnclaveFacts(size_bytes or None, building=mean(times).clipped() if times else None)

    def _crossings(self, kind: str) -> int:
        return round(sum(one.crossings for one in self.named if one.kind == kind))

    @cached_property
    def tally(self) -> Tally:
        kinds = {one.name: round(one.crossings) for one in self.named if one.kind == "ocall"}
        ocalls = Estimate.exact(self._crossings("ocall"))
        return Tally("runtime", ocalls, {name: n for name, n in kinds.items() if n})

    def counts(self) -> Counts:
        found = super().counts()
        found.ecalls = self._crossings("ecall")
        run = next((run for run in self.timed_runs if run.enclaves), self._counted)
        pairs = [
            p
            for e in (run.enclaves if run else ())
            for p in (e.switchless_ecalls, e.switchless_ocalls)
        ]
        if any(one.is_switchless for one in self.named) or any(map(sum, pairs)):
            found.switchless = round(sum(one.served_by_workers for one in self.named))
            found.fallbacks = sum(missed for _, missed in pairs)
        return found

    def calls(self) -> list[Call]:
        return calls.call_table(self.named)

    @cached_property
    def own_costs(self) -> tuple[Costs, list[Check]]:
        """An ECALL's own time contains its round trip, so the quickest one bounds that."""
        frequent = (one for one in self.named if one.kind == "ecall" and not one.is_switchless)
        means = (o.calls.host_s / o.calls.count for o in frequent if o.calls.count >= _WARM_CALLS)
        cost, most_s = self.costs["ecall"], min(filter(None, means), default=0)
        if self.is_forecast or self.costs.is_fixed or not 0 < most_s < cost.seconds.high:
            return self.costs, []
        bounded = Cost(
            seconds=cost.seconds.clipped(high=most_s),
            basis=cost.basis,
            upper_bound=cost.upper_bound,
        )
        fits = most_s >= cost.seconds.low
        text = (
            f"The quickest ECALL took {format_time(most_s)} with its work, and the {cost.basis} "
            f"round trip is {format_time(cost.seconds.value)}."
        )
        text += "" if fits else " That is too high for this machine, and was clipped."
        return self.costs.changed({"ecall": bounded}), [Check("ecall_cost", fits, text)]

    @property
    def host_cpu(self) -> Estimate | None:
        return None

    def uses(self) -> Sequence[Use]:
        found = []
        for one in self.named:
            rows = [] if one.is_worker_loop else by_count(one.rows)
            scale = 1 / (sum(weight for _, weight in rows) or 1)
            for account, cost, count in (
                (accounts.account_of(one), one.kind, one.crossings),
                (accounts.SWITCHLESS, "switchless", one.served_by_workers),
            ):
                shared = [(row, weight * scale * count) for row, weight in rows]
                found += [Use(account, cost, Estimate.exact(count), shared)] if count else []
        if reloads := self._reloads:
            text = "{count} x {cost}; counted by a kernel probe, on the whole machine"
            found.append(Use(epc_paging.RELOADS, "epc_reload", reloads, text=text))
        return found

    @property
    def _reloads(self) -> Estimate | None:
        counted = None if self.is_forecast else mean_of(self.span.runs, "reloads")
        return counted.clipped() if counted and counted.value else None

    def verdicts(self) -> Mapping[str, Unjudged | None]:
        rest = "compare with the same work outside: what no cause explains holds them"
        command = _ON_HARDWARE if self.is_forecast else rest
        found: dict[str, Unjudged | None] = {name: Unjudged(name, command) for name in _OPEN}
        found[emulation.ID] = Unjudged(
            emulation.ID,
            "look for cpuid and rdtsc in `objdump -d` of the enclave: their traps raise no signal",
        )
        size_bytes, found[epc_paging.ID] = self.enclave.size_bytes, None
        epc_bytes = self.costs.epc_bytes if self.is_forecast else self.machine.epc_bytes
        if not self._reloads and not (size_bytes and epc_bytes and size_bytes <= epc_bytes):
            larger = f"it is larger than an EPC of {format_size(epc_bytes or 0)}"
            hint = larger if size_bytes and epc_bytes else None
            found[epc_paging.ID] = Unjudged(epc_paging.ID, command, hint)
        return found

    def record_command(self, wanted: dict[str, str]) -> str:
        return next_step.again(self.facts, wanted)

    def observe(self) -> Observations:
        inside = (one for one in self.named if one.kind == "ecall" and not one.is_worker_loop)
        inside_s = sum(one.calls.host_s for one in inside)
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
        """Only threads that make calls share their cost, whatever else runs beside them."""
        wall, cpu = (mean_of(self.timed_runs, name) for name in ("wall_s", "cpu_s"))
        working = sum(one.is_worker_loop and one.calls.count for one in self.named)
        most = max((self.threads or 1) - working, 1)
        at_once = cpu.value / wall.value if wall and cpu and wall.value else 1
        return Estimate.exact(min(max(at_once, 1), most))

    def advise(self, case: AdviceContext) -> Iterator[Advice]:
        if self.facts.settings is not None:
            yield from config_rules.check(self.facts.settings, self.threads, self.machine.epc_bytes)
        yield from call_rules.advise(case, self.named)
        yield from size_rules.advise(case, self.enclaves, self._most_refused())
        yield from hardware.working_set(case)

    def advise_on_period(
        self, context: AdviceContext, share_of_call: Callable[[str, str], float]
    ) -> Iterator[Advice]:
        rows_of_period = {row.index: row for row in context.observations.stacks.calls}
        calls_of_period = []
        for call in self.named:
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
        yield from call_rules.advise(context, calls_of_period)
        yield from size_rules.advise(context, self.enclaves, self._most_refused())
        yield from hardware.working_set(context)

    def _most_refused(self) -> dict[str, int]:
        found = sorted((e.out_of_tcs, e.name) for run in self.span.runs for e in run.enclaves)
        return {name: refused for refused, name in found}

    def about_costs(self, published: bool) -> Iterator[str]:
        if self.is_forecast:
            yield (
                "It ran in simulation mode. The counts are exact, and the seconds are those counts at "
                "the costs of hardware."
                + " The simulation's own time for each call is in the total too."
                * (not self.native_runs)
            )
        if published:
            yield (
                f"Priced with published costs for {self.costs.platform_name}. On the target machine, "
                "`sgxprof calibrate --sdk -o FILE` measures its own, for `explain --calibration FILE`."
            )

    def remarks(self) -> Iterator[str]:
        if names := [one.name for one in self.enclaves if not one.debug]:
            yield (
                f"{', '.join(names)} is no debug enclave, so its stacks and its heap were not read. For "
                "those, create it with the debug flag."
            )

    def settings(self) -> dict[str, Any] | None:
        found = {
            f"{one.name}: {key}": value
            for one in self.enclaves
            for key, value in (
                ("heap", one.heap_bytes and format_size(one.heap_bytes)),
                ("stack", one.stack_bytes and format_size(one.stack_bytes)),
                ("TCSs", one.slots),
            )
        }
        return found or self.facts.settings
