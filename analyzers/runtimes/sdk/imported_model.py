"""Reads a recording of Intel's SGX SDK that may have its Enclave.config.xml, or sgx_emmt's peaks.

Such a recording was imported, or made for `lint`, so no call of the enclave was counted. sgx_emmt is
the part of the SDK's debugger that measures memory. `RuntimeModel` says what each overridden method
is for.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

from ....core.costs import SDK
from ....core.facts import Facts
from ....core.units import format_size
from ...advice.context import AdviceContext
from ...causes import transitions
from ...observations import evidence
from ...observations.observed import EnclaveFacts, Tally
from ...result import Advice, Unjudged
from ..model import RuntimeModel
from ..shortage_remedies import ShortageRemedies
from . import config_errors, config_rules, peak_rules
from .terms import SHORTAGE_REMEDIES


class ImportedSdkModel(RuntimeModel):
    @staticmethod
    def recognises(facts: Facts) -> bool:
        return facts.runtime == SDK and not evidence.runs_were_watched(facts)

    @cached_property
    def _values(self) -> dict[str, int]:
        """The numbers in the settings, as far as they are known."""
        settings = self.facts.settings
        return {} if settings is None else config_errors.known_values(settings)

    @cached_property
    def enclave(self) -> EnclaveFacts:
        # An excerpt of the settings that lacks the heap says too little of the enclave's size.
        has_heap = config_rules.HEAP.built_bytes(self._values) > 0
        peaks = self.facts.peak_bytes
        return EnclaveFacts(
            size_bytes=config_rules.built_bytes(self._values) if has_heap else None,
            peaks=[sum(peaks.values())] if "heap" in peaks else [],
        )

    @cached_property
    def tally(self) -> Tally:
        """Nothing is counted: a host has system calls of its own, and OCALLs that make none."""
        return Tally()

    def verdicts(self) -> Mapping[str, Unjudged | None]:
        command = "start it with `sgxprof record -- CMD`"
        return {transitions.ID: Unjudged(id=transitions.ID, command=command)}

    def advise(self, context: AdviceContext) -> Iterator[Advice]:
        yield from super().advise(context)
        yield from peak_rules.advise(self.facts.peak_bytes, self._values)
        if self.facts.settings is None:
            return
        for advice in config_rules.check(self.facts.settings, self.threads, self.machine.epc_bytes):
            # Once the heap's peak is known, the user need not be asked to check its size.
            if advice.id != "enclave_size" or "heap" not in self.facts.peak_bytes:
                yield advice

    def remarks(self) -> Iterator[str]:
        peaks = [f"{part} {format_size(size)}" for part, size in self.facts.peak_bytes.items()]
        if peaks:
            yield f"sgx_emmt measured these peaks: {', '.join(peaks)}."

    def settings(self) -> dict[str, Any] | None:
        return self.facts.settings

    def shortage_remedies(self) -> ShortageRemedies:
        return SHORTAGE_REMEDIES
