"""Reads a recording of a program that was built with Intel's SGX SDK.

`CallModel` does what is the same for every runtime whose calls are counted by name.
"""

from __future__ import annotations

from collections.abc import Iterator

from ....core.costs import SDK
from ....core.facts import Facts
from ..calls.model import CallModel
from .terms import TERMS


class SdkModel(CallModel):
    terms = TERMS

    @staticmethod
    def recognises(facts: Facts) -> bool:
        """Tell whether the SDK's calls were seen. Static linking hides them."""
        return facts.runtime == SDK and any(run.enclaves for run in facts.runs)

    def remarks(self) -> Iterator[str]:
        yield from super().remarks()
        for enclave in self.enclaves:
            if enclave.stack_peaks and enclave.peak_heap_bytes is None:
                yield (
                    f"For the peak of its heap, {enclave.name} must export g_peak_heap_used in its "
                    "version script."
                )
