"""Reads a recording of a program that was built with Intel's SGX SDK.

`CallModel` does what is the same for every runtime whose calls are counted by name.
"""

from __future__ import annotations

from collections.abc import Iterator

from ....core.costs import SDK
from ....core.facts import Facts
from ...advice.context import AdviceContext
from ...result import Advice
from ..calls.model import CallModel
from . import config_rules
from .terms import TERMS


class SdkModel(CallModel):
    terms = TERMS

    @staticmethod
    def recognises(facts: Facts) -> bool:
        """Tell whether the SDK's calls or settings were seen. Static linking hides the calls."""
        has_evidence = any(run.enclaves for run in facts.runs) or facts.settings is not None
        return facts.runtime == SDK and has_evidence

    def advise(self, context: AdviceContext) -> Iterator[Advice]:
        if self.facts.settings is not None:
            yield from config_rules.check(self.facts.settings, self.threads, self.machine.epc_bytes)
        yield from super().advise(context)

    def remarks(self) -> Iterator[str]:
        yield from super().remarks()
        for enclave in self.enclaves:
            if enclave.stack_peaks and enclave.peak_heap_bytes is None:
                yield (
                    f"For the peak of its heap, {enclave.name} must export g_peak_heap_used in its "
                    "version script."
                )
