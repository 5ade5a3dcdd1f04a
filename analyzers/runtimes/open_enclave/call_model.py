"""Reads a recording of an Open Enclave program whose ECALLs and OCALLs were counted by name.

A switchless call is handed to a worker thread on the other side, and falls back to an ordinary call
if none is free. `CallModel` does what is the same for every runtime with such calls.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from msgspec.structs import replace

from ....core.facts import Facts
from ....core.statistics import Estimate
from ....core.units import counted
from ....manifests.open_enclave import RUNTIME
from ...advice.context import AdviceContext
from ...causes import emulation
from ...observations.uses import Use
from ...result import Advice, Call, Counts, Unjudged
from ..calls.model import CallModel
from ..calls.named_calls import NamedCall, call_table, of_run
from ..shortage_remedies import ShortageRemedies
from . import runtime_call_rules, shortages
from .runtime_call_rules import function_of, is_runtimes_own
from .terms import TERMS

# The host of Edgeless RT, which `ego run` starts, runs the whole program within this ECALL.
_EDGELESS_MAIN = "emain"
# The host makes this ECALL for each exception in an enclave, such as a trap on CPUID.
_EXCEPTION_ECALL = "OE_ECALL_VIRTUAL_EXCEPTION_HANDLER"


class OpenEnclaveCallModel(CallModel):
    terms = TERMS

    @staticmethod
    def recognises(facts: Facts) -> bool:
        return facts.runtime == RUNTIME and any(run.enclaves for run in facts.runs)

    @cached_property
    def _all_calls(self) -> list[NamedCall]:
        """Among calls that are equally frequent, the user's come before the runtime's."""
        run = self._counted_run
        calls = of_run(run, self.call_rows, TERMS) if run else []
        return sorted(calls, key=lambda call: (-call.calls.count, is_runtimes_own(call)))

    @cached_property
    def named_calls(self) -> list[NamedCall]:
        """The ECALLs for exceptions are left out, since they are part of the cost of a trap."""
        return [call for call in self._all_calls if function_of(call) != _EXCEPTION_ECALL]

    def calls(self) -> list[Call]:
        """The host's side of an exception's stack does not say which function trapped."""
        table = call_table(self._all_calls)
        return [
            replace(call, culprits=[]) if call.name.endswith(_EXCEPTION_ECALL) else call
            for call in table
        ]

    def _count_of(self, function: str) -> int:
        return sum(call.calls.count for call in self._all_calls if function_of(call) == function)

    @property
    def _is_edgeless(self) -> bool:
        return self._count_of(_EDGELESS_MAIN) > 0

    @property
    def _traps(self) -> int | None:
        """In simulation mode CPUID and RDTSC run natively, so the traps of hardware are unknown."""
        return None if self.is_forecast else self._count_of(_EXCEPTION_ECALL)

    def counts(self) -> Counts:
        """The runtime does not count OCALLs that fall back, but they have a switchless one's name."""
        counts = replace(super().counts(), traps=self._traps)
        switchless_ocalls = [
            call for call in self.named_calls if call.kind == "ocall" and call.is_switchless
        ]
        if not switchless_ocalls:
            return counts
        fallen_back = round(sum(call.crossings for call in switchless_ocalls))
        return replace(counts, fallbacks=(counts.fallbacks or 0) + fallen_back)

    def uses(self) -> Sequence[Use]:
        uses = list(super().uses())
        if self._traps:
            count = Estimate.exact(self._traps)
            uses.append(Use(account=emulation.UNKNOWN, cost="trap", count=count))
        return uses

    def verdicts(self) -> Mapping[str, Unjudged | None]:
        on_hardware = Unjudged(id=emulation.ID, command=TERMS.running_on_hardware)
        return {**super().verdicts(), emulation.ID: on_hardware if self.is_forecast else None}

    def advise(self, context: AdviceContext) -> Iterator[Advice]:
        yield from super().advise(context)
        if self._traps:
            yield Advice(
                id="fewer_exceptions",
                cause=emulation.ID,
                text="Look for cpuid and rdtsc in `objdump -d` of the enclave, and keep their results "
                "instead of running them again: each is an exception, which takes an exit and an "
                "ECALL to handle.",
                saving_s=context.seconds(emulation.UNKNOWN),
                evidence=f"the enclave handled {counted(self._traps, 'exception')}",
            )

    def advise_on_calls(self, context: AdviceContext, calls: list[NamedCall]) -> Iterator[Advice]:
        yield from runtime_call_rules.advise(context, calls)
        # With Edgeless RT, the interface and the locks are not the user's to change.
        if not self._is_edgeless:
            users = [call for call in calls if call.is_mutex_call or not is_runtimes_own(call)]
            yield from super().advise_on_calls(context, users)

    def advise_on_sizes(self, context: AdviceContext) -> Iterator[Advice]:
        """EGo has no .conf file, and fixes the number of threads and their stacks itself."""
        if not self._is_edgeless:
            yield from super().advise_on_sizes(context)

    def remarks(self) -> Iterator[str]:
        yield from super().remarks()
        if self._is_edgeless:
            yield (
                "If this is a program of EGo, its Go functions are in no stack, so each OCALL is "
                "known only by its name. `sgxprof lint enclave.json` advises on its size."
            )

    def shortage_remedies(self) -> ShortageRemedies:
        return shortages.remedies(self.facts)
