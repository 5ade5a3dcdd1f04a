"""Reads a recording of Open Enclave, or of EGo on top of it, in which no calls were counted by name.

It has a file's settings, or what the host saw of a program that the probe could not look into.
`RuntimeModel` says what each overridden method is for.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import PurePath
from typing import Any

from ....core.costs import Costs
from ....core.facts import Facts
from ....core.recording import Recording
from ....manifests.open_enclave import RUNTIME, findings, sizes
from ...advice.context import AdviceContext
from ...causes import transitions
from ...observations.observed import EnclaveFacts, Tally
from ...result import Advice, Unjudged
from ..model import RuntimeModel
from ..shortage_remedies import ShortageRemedies
from . import config_rules, shortages
from .terms import TERMS

_EDGELESS_PROGRAMS = ("ego", "ego-host", "erthost")
_WITH_THE_PROBE = "have `sgxprof record` start a host of Open Enclave 0.19 that is not stripped"


class OpenEnclaveModel(RuntimeModel):
    """The model of a program with enclaves of Open Enclave's."""

    def __init__(self, recording: Recording, costs: Costs, *, beyond_load: bool = False) -> None:
        super().__init__(recording, costs, beyond_load=beyond_load)
        was_watched = bool(self.facts.runs) and not self.facts.imported
        self.is_simulated = was_watched and not self.facts.enclave_bytes
        # Without a count of the OCALLs there is nothing to forecast from.
        self.is_forecast = self.is_simulated and bool(self.tally.ocalls)

    @staticmethod
    def recognises(facts: Facts) -> bool:
        return facts.runtime == RUNTIME

    @cached_property
    def _is_all_in_the_enclave(self) -> bool:
        """Whether the host program is Edgeless RT's, which does nothing but serve the enclave."""
        return any(PurePath(word).name in _EDGELESS_PROGRAMS for word in self.facts.command)

    @cached_property
    def tally(self) -> Tally:
        """Any other host makes system calls of its own, and has OCALLs that make none."""
        if not self._is_all_in_the_enclave:
            return Tally()
        tally = super().tally
        if self.is_simulated:  # CPUID and RDTSC then run natively.
            tally.traps = None
            tally.traps_by_kind = {}
        return tally

    def verdicts(self) -> Mapping[str, Unjudged | None]:
        if self.tally.ocalls:
            return {}
        return {transitions.ID: Unjudged(id=transitions.ID, command=_WITH_THE_PROBE)}

    def record_command(self, wanted: dict[str, str]) -> str:
        return TERMS.running_on_hardware if self.is_simulated else super().record_command(wanted)

    def about_costs(self, published: bool) -> Iterator[str]:
        if self.is_simulated:
            yield "No process was seen to map the SGX device, so this is taken for simulation mode."
        if self.tally.ocalls:
            yield from super().about_costs(published)

    @cached_property
    def enclave(self) -> EnclaveFacts:
        configured_bytes = sizes.of(self.facts.settings or {}).built_bytes
        return EnclaveFacts(size_bytes=self.facts.enclave_bytes or configured_bytes or None)

    def advise(self, context: AdviceContext) -> Iterator[Advice]:
        yield from super().advise(context)
        if self.facts.settings is not None:
            yield from config_rules.check(self.facts.settings, self.threads, self.machine.epc_bytes)

    def settings(self) -> dict[str, Any] | None:
        return findings.values_in(self.facts.settings) if self.facts.settings else None

    def shortage_remedies(self) -> ShortageRemedies:
        return shortages.remedies(self.facts)
