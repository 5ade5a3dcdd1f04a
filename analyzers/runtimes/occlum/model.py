"""Reads a recording of a program that ran in Occlum, a library operating system for SGX enclaves.

sgxprof cannot see into Occlum. Its calls out of the enclave (OCALLs) and its traps, the instructions
that it must emulate, are inferred from the system calls that the host saw. Failing that, they come
from Occlum's own count of the program's system calls. In simulation mode Occlum runs without SGX, so
the counts are priced as a forecast. `RuntimeModel` says what each overridden method is for.
"""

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

# The part of the overhead that is due to the signals with which Occlum interrupts its threads.
SIGNALS = Account(interrupts.ID, "signals")
_ON_HARDWARE = "record an instance that was built with SGX_MODE=HW, on a machine with SGX"
# The heap of the LibOS alone has this size in Occlum's template, so hardly an enclave is smaller.
_SMALLEST_BYTES = 32 * MIB
# These system calls of the program's can be served only by the host.
_ALWAYS_OCALLS = frozenset({*rules.NETWORK, "nanosleep", "clock_nanosleep", "sched_yield"})
# Whether these make an OCALL depends on the file, on contention or on the CPU.
_SOMETIMES_OCALLS = frozenset(
    {"read", "write", "readv", "writev", "pread64", "pwrite64", "fsync", "fdatasync", "futex"}
    | {"clock_gettime", "gettimeofday", "time"}
    | {"poll", "ppoll", "select", "epoll_wait", "epoll_pwait"}
)


class OcclumModel(RuntimeModel):
    """The model of an Occlum instance, on SGX or in simulation mode."""

    def __init__(self, recording: Recording, costs: Costs, *, beyond_load: bool = False) -> None:
        super().__init__(recording, costs, beyond_load=beyond_load)
        self.is_forecast = self.facts.simulated or self._shows_simulation()
        if self.is_forecast and not costs.is_fixed:
            self.costs = self.costs.at_any_clock()

    def _shows_simulation(self) -> bool:
        """Tell whether the host's system calls of a whole run show simulation mode.

        That mode loads each page with mprotect, where hardware takes an ioctl.
        """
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
        """The system calls that the host saw, by name."""
        return next((run.syscalls for run in self.span.runs if run.syscalls), {})

    @cached_property
    def _program_calls(self) -> dict[str, int]:
        """The system calls that the program made inside the enclave, by name."""
        return next((run.app_syscalls for run in self.span.runs if run.app_syscalls), {})

    @property
    def _interrupts(self) -> int:
        """How often Occlum sent a host signal to a thread, to make it check its pending signals."""
        if self._host_calls:
            return sum(self._host_calls.get(name, 0) for name in ("tkill", "tgkill"))
        return self._program_calls.get("handle_interrupt", 0)

    @cached_property
    def enclave(self) -> EnclaveFacts:
        settings = self.facts.settings or {}
        size_bytes = rules.built_bytes(settings) or self.facts.enclave_bytes
        return EnclaveFacts(size_bytes=size_bytes, edmm=settings.get("feature.enable_edmm") is True)

    @cached_property
    def tally(self) -> Tally:
        if self._host_calls:
            tally = self.count_host_calls(self._host_calls)
            # Each interrupt also ends in a return from a signal, and so was taken for a trap.
            tally.traps = max((tally.traps or 0) - self._interrupts, 0)
        elif self._program_calls:
            tally = self._from_program_calls()
        else:
            return Tally()
        if self.is_forecast:
            # In simulation mode CPUID and RDTSC run natively, so the traps of hardware are unknown.
            tally.traps = None
        tally.traps_by_kind = {"unknown": tally.traps} if tally.traps else {}
        return tally

    def _from_program_calls(self) -> Tally:
        """Estimate the OCALLs from the program's system calls."""
        by_kind = {
            name: count
            for name, count in self._program_calls.items()
            if name in _ALWAYS_OCALLS or name in _SOMETIMES_OCALLS
        }
        fewest = sum(count for name, count in by_kind.items() if name in _ALWAYS_OCALLS)
        most = sum(by_kind.values())
        warning = (
            "The OCALLs are estimated from the program's system calls, some of which Occlum serves "
            "inside. Its trace and its table slow a run down, so take times from a run without them."
        )
        return Tally(
            source="application",
            ocalls=Estimate(fewest, most, most),
            by_kind=by_kind,
            traps=self._program_calls.get("handle_exception", 0),
            warnings=[warning],
        )

    def uses(self) -> Sequence[Use]:
        """Return the OCALLs to price, and Occlum's interrupts, each of which costs as a trap does."""
        uses = list(super().uses())
        if self._interrupts:
            count = Estimate.exact(self._interrupts)
            uses.append(Use(account=SIGNALS, cost="trap", count=count, noun="interrupt by Occlum"))
        return uses

    def advise(self, context: AdviceContext) -> Iterator[Advice]:
        yield from super().advise(context)
        if (settings := self.facts.settings) is not None:
            yield from rules.check(settings, self.threads, self.machine.epc_bytes)
        yield from rules.from_a_run(
            context, settings or {}, self._host_calls or self._program_calls
        )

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
