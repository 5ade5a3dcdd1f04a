"""Reads a recording of a program that was built with Intel's SGX SDK.

`CallModel` does what is the same for every runtime whose calls are counted by name. On hardware
the probe also counts page faults, exceptions and the enclave's growth, which this model adds.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

from msgspec.structs import replace

from ....core.costs import SDK, Costs
from ....core.facts import Facts
from ....core.probed import CountedEnclave
from ....core.recording import Recording
from ...advice.context import AdviceContext
from ...causes import edmm, emulation, epc_paging
from ...causes.cause import CauseDefinition
from ...observations import samples
from ...observations.observed import Observations, Tally
from ...result import Advice
from ..calls.model import CallModel
from ..shortage_remedies import ShortageRemedies
from . import hardware_rules
from .page_faults import FIRST_TOUCH_CAUSE, PageFaults
from .terms import SHORTAGE_REMEDIES, TERMS

# These take the place of those that cannot be sized without the events on hardware.
_CAUSES_ON_HARDWARE = (
    CauseDefinition(id=edmm.ID),
    CauseDefinition(id=emulation.ID, uses=emulation.uses),
    FIRST_TOUCH_CAUSE,
)


class SdkModel(CallModel):
    terms = TERMS

    def __init__(self, recording: Recording, costs: Costs, *, beyond_load: bool = False) -> None:
        super().__init__(recording, costs, beyond_load=beyond_load)
        if self._watched:
            replaced = {cause.id for cause in _CAUSES_ON_HARDWARE}
            kept = (cause for cause in self.causes if cause.id not in replaced)
            self.causes = (*kept, *_CAUSES_ON_HARDWARE)

    @staticmethod
    def recognises(facts: Facts) -> bool:
        """Tell whether the SDK's calls were seen. Static linking hides them."""
        return facts.runtime == SDK and any(run.enclaves for run in facts.runs)

    @cached_property
    def _watched(self) -> Sequence[CountedEnclave]:
        """The enclaves with their events on hardware, or none unless all of them have those."""
        counted = self._counted_run.enclaves if self._counted_run else []
        if not all(enclave.events for enclave in counted):
            return []
        peaks = {enclave.name: enclave.peak_heap_bytes for enclave in self.enclaves}
        return [replace(enclave, peak_heap_bytes=peaks.get(enclave.name)) for enclave in counted]

    @cached_property
    def tally(self) -> Tally:
        tally = super().tally
        if not self._watched:
            return tally
        traps = sum(enclave.events.traps for enclave in self._watched if enclave.events)
        return dataclasses.replace(tally, traps=traps, traps_by_kind=self._traps_by_kind(traps))

    def _traps_by_kind(self, traps: int) -> dict[str, float]:
        """Divide the traps as their stacks are. Only a debug enclave shows the instruction."""
        rows = [row for row in self.trap_rows if row.stack.by_trap]
        if not rows:
            return {"unknown": traps} if traps else {}
        by_kind: dict[str, float] = {}
        traps_per_sample = traps / samples.count(rows)
        for row in rows:
            by_kind[row.stack.trap] = by_kind.get(row.stack.trap, 0) + row.count * traps_per_sample
        return by_kind

    def observe(self) -> Observations:
        observations = super().observe()
        if not self._watched:
            return observations
        faults = PageFaults(observations, self._watched)
        findings = observations.findings
        calls = [use for use in findings.uses if use.account != epc_paging.RELOADS]
        findings = dataclasses.replace(
            findings,
            uses=[*calls, *faults.uses()],
            verdicts={**findings.verdicts, **faults.verdicts(), emulation.ID: None},
        )
        return dataclasses.replace(observations, findings=findings)

    def advise_on_period(
        self, context: AdviceContext, share_of_call: Callable[[str, str], float]
    ) -> Iterator[Advice]:
        yield from super().advise_on_period(context, share_of_call)
        yield from hardware_rules.advise(context, self._watched)

    def advise(self, context: AdviceContext) -> Iterator[Advice]:
        yield from hardware_rules.advise(context, self._watched)
        yield from super().advise(context)

    def remarks(self) -> Iterator[str]:
        yield from super().remarks()
        for enclave in self.enclaves:
            if enclave.stack_peaks and enclave.peak_heap_bytes is None:
                yield (
                    f"For the peak of its heap, {enclave.name} must export g_peak_heap_used in its "
                    "version script."
                )

    def shortage_remedies(self) -> ShortageRemedies:
        return SHORTAGE_REMEDIES
