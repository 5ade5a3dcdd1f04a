"""Reads a recording of a program that ran in Occlum, a library operating system for SGX enclaves.

Its calls out of the enclave (OCALLs) are counted by name, by the probe that sgxprof preloads. Without
the probe they are inferred from the system calls that the host saw, and failing that from Occlum's
own count of the program's system calls. Those two also show the traps, the instructions that Occlum
must emulate. In simulation mode Occlum runs without SGX, so the counts are priced as a forecast.
`RuntimeModel` says what each overridden method is for.
"""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from ....core.costs import Costs
from ....core.facts import Facts, Run
from ....core.probed import CountedEnclave
from ....core.recording import Recording
from ....core.statistics import Estimate
from ....core.units import MIB, PAGE_BYTES, format_time
from ...advice import hardware
from ...advice.context import AdviceContext
from ...causes import interrupts
from ...observations.observed import EnclaveFacts, Tally
from ...observations.uses import Account, Use
from ...result import Advice, Call, Check
from ..calls import enclaves, named_calls
from ..calls.named_calls import NamedCall
from ..model import RuntimeModel
from ..sdk.terms import TERMS
from ..shortage_remedies import ShortageRemedies
from . import call_rules, rules, sizes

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
_SHORTAGE_REMEDIES = ShortageRemedies(
    memory_setting="resource_limits.user_space_size in Occlum.json (and user_space_max_size, "
    "if that is set)",
    more_threads="Raise resource_limits.max_num_of_threads in Occlum.json.",
    warning="Save the instance's files before `occlum build`, which deletes run/.",
    particular={
        "full_libos_heap": "It is Occlum's own heap that is full. Raise "
        "resource_limits.kernel_space_heap_size in Occlum.json (and kernel_space_heap_max_size, "
        "if that is set).",
        "refused_to_rust": "If the program is written in Rust, raise "
        "resource_limits.user_space_size in Occlum.json. Otherwise the message is Occlum's "
        "own: raise resource_limits.kernel_space_heap_size.",
    },
)


class OcclumModel(RuntimeModel):
    """The model of an Occlum instance, on SGX or in simulation mode."""

    def __init__(self, recording: Recording, costs: Costs, *, beyond_load: bool = False) -> None:
        super().__init__(recording, costs, beyond_load=beyond_load)
        self.is_simulated = self._shows_simulation()
        self.is_forecast = self.is_simulated
        if self.is_forecast and not costs.is_fixed:
            self.costs = self.costs.at_any_clock()

    def _shows_simulation(self) -> bool:
        """Tell whether the probe, the instance or the host's system calls show simulation mode.

        That mode loads each page with mprotect, where hardware takes an ioctl.
        """
        if self._counted_run:
            return any(enclave.simulated for enclave in self._enclaves)
        if self.facts.simulated:
            return True
        calls = self._host_calls
        if "execve" not in calls or self.enclave.edmm:
            return False
        pages = (self.enclave.size_bytes or _SMALLEST_BYTES) / PAGE_BYTES
        return calls.get("ioctl", 0) < pages / 2 and calls.get("mprotect", 0) >= pages

    @staticmethod
    def recognises(facts: Facts) -> bool:
        return facts.runtime == "occlum"

    @cached_property
    def _counted_run(self) -> Run | None:
        """The run whose OCALLs the probe counted."""
        return next((run for run in (*self.timed_runs, *self.span.runs) if run.enclaves), None)

    @property
    def _enclaves(self) -> list[CountedEnclave]:
        return self._counted_run.enclaves if self._counted_run else []

    @cached_property
    def _named_calls(self) -> list[NamedCall]:
        if not self._counted_run:
            return []
        return named_calls.of_run(self._counted_run, rows=[], terms=TERMS)

    @cached_property
    def _counted_calls(self) -> Counter[str]:
        """The OCALLs that the probe counted, by what they do, such as "sendmsg"."""
        counts = Counter[str]()
        for call in self._named_calls:
            counts[call_rules.short_name(call.name)] += call.calls.count
        return counts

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
        if self._counted_run:
            return sum(self._counted_calls[name] for name in call_rules.INTERRUPTS)
        if self._host_calls:
            return self._signals_sent_on_host
        return self._program_calls.get("handle_interrupt", 0)

    @property
    def _signals_sent_on_host(self) -> int:
        return sum(self._host_calls.get(name, 0) for name in ("tkill", "tgkill"))

    @cached_property
    def enclave(self) -> EnclaveFacts:
        settings = self.facts.settings or {}
        # The signed file comes first, since Occlum.json may have been edited since it was built.
        signed = enclaves.total(self._enclaves, self.sgx_runs)
        size_bytes = signed.size_bytes or sizes.built_bytes(settings) or self.facts.enclave_bytes
        return dataclasses.replace(signed, size_bytes=size_bytes, edmm=sizes.has_edmm(settings))

    @cached_property
    def tally(self) -> Tally:
        if self._counted_run:
            by_name = {call.name: call.calls.count for call in self._named_calls}
            ocalls = Estimate.exact(sum(by_name.values()))
            tally = Tally(source="runtime", ocalls=ocalls, by_kind=by_name)
        elif self._host_calls:
            tally = self._from_host_calls()
        elif self._program_calls:
            tally = self._from_program_calls()
        else:
            return Tally()
        traps_by_kind = self._traps_by_kind()
        tally.traps = None if traps_by_kind is None else sum(traps_by_kind.values())
        tally.traps_by_kind = {kind: n for kind, n in (traps_by_kind or {}).items() if n}
        return tally

    def _traps_by_kind(self) -> dict[str, int] | None:
        """Return the traps by their instruction, or None if nothing shows them."""
        if self.is_forecast:
            # In simulation mode CPUID and RDTSC run natively, so the traps of hardware are unknown.
            return None
        # Occlum emulates RDTSC with an OCALL, and the other instructions without one.
        rdtsc = self._counted_calls[call_rules.RDTSC]
        if self._host_calls:
            # A trap ends in a return from a signal, but so does each interrupt.
            traps = self._host_calls.get("rt_sigreturn", 0) - self._signals_sent_on_host
        elif self._program_calls:
            traps = self._program_calls.get("handle_exception", 0)
        elif rdtsc:
            traps = rdtsc
        else:
            return None
        return {"rdtsc": rdtsc, "unknown": max(traps - rdtsc, 0)}

    def _from_host_calls(self) -> Tally:
        """Estimate the OCALLs from the system calls that the host saw."""
        # The OCALL that reads or writes a node of an encrypted file seeks first.
        calls = {name: count for name, count in self._host_calls.items() if name != "lseek"}
        tally = self.count_host_calls(calls)
        if tally.ocalls and "execve" in calls:
            # The script `occlum` opens, reads and closes a file of each process on the machine.
            opened = calls.get("openat", 0)
            of_script = min(opened, calls.get("read", 0)) + min(opened, calls.get("close", 0))
            tally.ocalls = (tally.ocalls - Estimate(low=0, value=0, high=of_script)).clipped()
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
            "inside. There may be many more: it makes one for each 4 KiB of an encrypted file, and "
            "hundreds as it starts. `sgxprof record` counts them all. Occlum's trace and its table "
            "slow a run down, so take times from a run without them."
        )
        ocalls = Estimate(fewest, most, most)
        return Tally(source="application", ocalls=ocalls, by_kind=by_kind, warnings=[warning])

    def calls(self) -> list[Call]:
        return named_calls.call_table(self._named_calls)

    @cached_property
    def own_costs(self) -> tuple[Costs, list[Check]]:
        """No cost is measured in the run, since this probe takes no ticks of CPU time."""
        return self.costs, []

    @property
    def host_cpu(self) -> Estimate | None:
        """This is unknown, since the time of an OCALL includes its waiting."""
        return None

    def uses(self) -> Sequence[Use]:
        """Return the OCALLs to price, and Occlum's interrupts, each of which costs as a trap does."""
        uses = list(super().uses())
        if self._interrupts:
            count = Estimate.exact(self._interrupts)
            uses.append(Use(account=SIGNALS, cost="trap", count=count, noun="interrupt by Occlum"))
        return uses

    def advise(self, context: AdviceContext) -> Iterator[Advice]:
        if self._counted_run:
            yield from hardware.working_set(context)
            yield from call_rules.advise(context, self._named_calls)
        else:
            yield from super().advise(context)
        if (settings := self.facts.settings) is not None:
            yield from rules.check(settings, self.threads, self.machine.epc_bytes)
        calls = self._counted_calls or self._host_calls or self._program_calls
        yield from rules.from_a_run(context, settings or {}, calls)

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
                if self._enclaves and not self.span.in_load:
                    building_s = sum(enclave.creating_s for enclave in self._enclaves)
                    text += f" It took {format_time(building_s)} to imitate building the enclave."
            yield text
        yield from super().about_costs(published)

    def settings(self) -> dict[str, Any] | None:
        return self.facts.settings

    def shortage_remedies(self) -> ShortageRemedies:
        return _SHORTAGE_REMEDIES
