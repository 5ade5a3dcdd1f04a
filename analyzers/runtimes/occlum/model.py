"""Reads the host's evidence of Occlum, and its own counts of system calls."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from ....core.costs import Costs
from ....core.facts import Facts, Run
from ....core.recording import Recording
from ....core.statistics import Estimate
from ....core.units import MIB, PAGE_BYTES
from ...advice.context import AdviceContext
from ...causes import interrupts
from ...observations.observed import EnclaveFacts, Tally
from ...observations.uses import Account, Use
from ...result import Advice, Runtime
from ..model import RuntimeModel
from . import rules

SIGNALS = Account(interrupts.ID, "signals")
_ON_HARDWARE = "record an instance that was built with SGX_MODE=HW, on a machine with SGX"
# The heap of the LibOS alone has this size in Occlum's template, so hardly an enclave is smaller.
_SMALLEST_BYTES = 32 * MIB
# The program's calls that only the host can serve, and those for which it depends on the file, on
# contention or on the CPU.
_BY_THE_HOST = frozenset({*rules.NETWORK, "nanosleep", "clock_nanosleep", "sched_yield"})
_PERHAPS = frozenset(
    {"read", "write", "readv", "writev", "pread64", "pwrite64", "fsync", "fdatasync", "futex"}
    | {
        "clock_gettime",
        "gettimeofday",
        "time",
        "poll",
        "ppoll",
        "select",
        "epoll_wait",
        "epoll_pwait",
    }
)


class OcclumModel(RuntimeModel):
    def __init__(self, recording: Recording, costs: Costs, *, beyond_load: bool = False) -> None:
        super().__init__(recording, costs, beyond_load=beyond_load)
        self.is_forecast = self.facts.simulated or self._shows_simulation()
        if self.is_forecast and not costs.is_fixed:
            self.costs = self.costs.at_any_clock()

    def _shows_simulation(self) -> bool:
        """Tell from an imported table of a whole run whether it was in simulation mode, which loads
        each page with mprotect where hardware takes an ioctl."""
        calls = self._host_calls
        if "execve" not in calls or self.enclave.edmm:
            return False
        pages = (self.enclave.size_bytes or _SMALLEST_BYTES) / PAGE_BYTES
        return calls.get("ioctl", 0) < pages / 2 and calls.get("mprotect", 0) >= pages

    @staticmethod
    def recognises(facts: Facts) -> bool:
        return facts.runtime == "occlum"

    @property
    def name(self) -> Runtime:
        return "occlum"

    @property
    def sgx_runs(self) -> list[Run]:
        return [] if self.is_forecast else self.timed_runs

    @property
    def direct_runs(self) -> list[Run]:
        return self.timed_runs if self.is_forecast else []

    @cached_property
    def _host_calls(self) -> dict[str, int]:
        return next((run.syscalls for run in self.span.runs if run.syscalls), {})

    @cached_property
    def _own_calls(self) -> dict[str, int]:
        return next((run.app_syscalls for run in self.span.runs if run.app_syscalls), {})

    @property
    def _interrupts(self) -> int:
        """Occlum sends a signal to a thread that has to look at its own."""
        if self._host_calls:
            return sum(self._host_calls.get(name, 0) for name in ("tkill", "tgkill"))
        return self._own_calls.get("handle_interrupt", 0)

    @cached_property
    def enclave(self) -> EnclaveFacts:
        settings = self.facts.settings or {}
        size_bytes = rules.built_bytes(settings) or self.facts.enclave_bytes
        return EnclaveFacts(size_bytes, edmm=settings.get("feature.enable_edmm") is True)

    @cached_property
    def tally(self) -> Tally:
        if self._host_calls:
            found = self.count_host_calls(self._host_calls)
            found.traps = max((found.traps or 0) - self._interrupts, 0)
        elif self._own_calls:
            found = self._from_own_calls()
        else:
            return Tally()
        if self.is_forecast:
            # In simulation mode CPUID and RDTSC run natively, so the traps of hardware are unknown.
            found.traps = None
        found.traps_by_kind = {"unknown": found.traps} if found.traps else {}
        return found

    def _from_own_calls(self) -> Tally:
        kinds = {n: count for n, count in self._own_calls.items() if n in _BY_THE_HOST | _PERHAPS}
        fewest, most = sum(kinds.get(name, 0) for name in _BY_THE_HOST), sum(kinds.values())
        warning = (
            "The OCALLs are estimated from the program's system calls, some of which Occlum serves "
            "inside. Its trace and its table slow a run down, so take times from a run without them."
        )
        traps = self._own_calls.get("handle_exception", 0)
        ocalls = Estimate(fewest, most, most)
        return Tally("application", ocalls, kinds, traps=traps, warnings=[warning])

    def uses(self) -> Sequence[Use]:
        count = Estimate.exact(self._interrupts)
        signals = [Use(SIGNALS, "trap", count, noun="interrupt by Occlum")] if count.value else []
        return [*super().uses(), *signals]

    def advise(self, case: AdviceContext) -> Iterator[Advice]:
        yield from super().advise(case)
        if (settings := self.facts.settings) is not None:
            yield from rules.check(settings, self.threads, self.machine.epc_bytes)
        yield from rules.from_a_run(case, settings or {}, self._host_calls or self._own_calls)

    def record_command(self, wanted: dict[str, str]) -> str:
        return _ON_HARDWARE if self.is_forecast else super().record_command(wanted)

    def about_costs(self, published: bool) -> Iterator[str]:
        if self.is_forecast:
            text = (
                "Occlum ran in simulation mode, without SGX. The seconds are its counts at the "
                "costs of hardware."
            )
            if not self.native_runs:
                text += " The simulation's own time is in the total too."
            yield text
        yield from super().about_costs(published)

    def settings(self) -> dict[str, Any] | None:
        return self.facts.settings
