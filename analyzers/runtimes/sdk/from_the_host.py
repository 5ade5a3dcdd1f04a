"""Reads a recording of a program of Intel's SDK that sgxprof's library was not preloaded into.

That is one that was running already, or one whose runtime is linked statically. Much of such a
program runs outside its enclave, so neither its system calls nor its page faults say what the enclave
did. Its ECALLs make no system call, and its traps raise no signal.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property

from ....core.costs import SDK, Costs
from ....core.facts import Facts
from ....core.recording import Recording
from ....core.units import counted
from ...causes import (
    edmm,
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
from ...observations import evidence
from ...observations.observed import Tally
from ...observations.runs import mean_of
from ...result import Unjudged
from ..model import RuntimeModel
from ..shortage_remedies import ShortageRemedies
from .terms import SHORTAGE_REMEDIES

_UNSEEN_CAUSES = (transitions.ID, emulation.ID, edmm.ID, first_touch.ID, memory_encryption.ID)


class SdkFromHostModel(RuntimeModel):
    # Paging is left to its own rules, which ask for signs of it beyond the page faults.
    causes = (
        startup.CAUSE,
        epc_paging.CAUSE,
        interrupts.CAUSE,
        store_bypass.CAUSE,
        *(CauseDefinition(id=cause) for cause in _UNSEEN_CAUSES),
    )

    def __init__(self, recording: Recording, costs: Costs, *, beyond_load: bool = False) -> None:
        super().__init__(recording, costs, beyond_load=beyond_load)
        self.is_simulated = self.facts.simulated

    @staticmethod
    def recognises(facts: Facts) -> bool:
        return facts.runtime == SDK and evidence.runs_were_watched(facts)

    @property
    def _was_running(self) -> bool:
        return "--pid" in (self.facts.options or {})

    @cached_property
    def tally(self) -> Tally:
        """Nothing is counted: a host has system calls of its own, and OCALLs that make none."""
        return Tally()

    def verdicts(self) -> Mapping[str, Unjudged | None]:
        """Return what would size each cause, with the host's counts as hints."""
        command = "link it to libsgx_urts.so, and start it with `sgxprof record -- CMD`"
        if self._was_running:
            command = "start it with `sgxprof record -- CMD`"
        if self.is_simulated:
            # No other option would help, since what the host sees of a simulation sizes no cause.
            command = "link it to libsgx_urts_sim.so, and start it with `sgxprof record -- CMD`"
            return {cause.id: Unjudged(id=cause.id, command=command) for cause in self.causes}
        hints = {}
        syscalls = next((run.syscalls for run in self.span.runs if run.syscalls), {})
        if self.span.in_load and (calls := sum(syscalls.values())):
            hints[transitions.ID] = f"{counted(calls, 'system call')}, in OCALLs or outside them"
        faults = mean_of(self.timed_runs, "faults")
        if self.span.in_load and faults and faults.value:
            hints[edmm.ID] = f"{counted(faults.value, 'page fault')}, inside or outside"
        return {
            cause: Unjudged(id=cause, command=command, hint=hints.get(cause))
            for cause in _UNSEEN_CAUSES
        }

    def about_costs(self, published: bool) -> Iterator[str]:
        if self.is_simulated:
            yield "It ran in simulation mode, without SGX."

    def shortage_remedies(self) -> ShortageRemedies:
        return SHORTAGE_REMEDIES
