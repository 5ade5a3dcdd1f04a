"""Gramine's entry in the list of runtimes: which passes a Gramine command gets.

A pass is one way to run the program for one kind of evidence. The usual ones rely on the probe, a
library that sgxprof preloads into Gramine's loader. The others run only where that cannot be used.
"""

from collections.abc import Sequence
from dataclasses import replace

from ...host.passes import NATIVE, NATIVE_PROFILE, SSBD, SSBD_PROFILE, SYSCALLS, TIMING
from ...running.options import Options
from ...running.passes import Overhead, Pass, Plan
from . import copies, gramine_log, loader, outside_counters, probe_passes
from .command import GramineCommand, command_of
from .landmarks import MODULES
from .passes import (
    AEX,
    DIRECT,
    EMULATED,
    NEEDS_SGX,
    NO_TSC,
    OCALL_INNER,
    OCALL_OUTER,
    SMALL_EPC,
    VTUNE,
)
from .probe_passes import MEMORY, PROBE, STACKS, has_probe, has_probe_for_stacks

_ONLY_EMULATED = (EMULATED.name, NO_TSC.name, SMALL_EPC.name)


def _fallback(pass_: Pass) -> Pass:
    """Makes a pass run only where the probe cannot, or when the user names it."""
    return pass_.selected(
        is_default=lambda plan: not has_probe(plan) and pass_.selection.is_default(plan)
    )


def _last_resort(pass_: Pass) -> Pass:
    """Makes a pass of Gramine's own profiler run only where `stacks` cannot, or by name."""
    return pass_.selected(is_default=lambda plan: not has_probe_for_stacks(plan))


def _syscalls_add_something(plan: Plan) -> bool:
    """On the emulator, the passes of a debug build say more than the host's system calls do."""
    return not (plan.options.emulate and command_of(plan).debug)


def _on_a_copy(pass_: Pass) -> Pass:
    """Keeps a pass from running the user's own signed enclave."""
    if pass_.subject == "original":
        return replace(pass_, subject="copy")
    return pass_


class GramineLauncher(GramineCommand):
    # OCALL_OUTER comes early, since its count of OCALLs predicts what the later passes will cost.
    all_passes = (
        PROBE,
        _fallback(TIMING),
        EMULATED,
        _fallback(DIRECT),
        NATIVE.selected(doctor_check="Gramine"),
        SSBD,
        STACKS,
        MEMORY,
        _last_resort(OCALL_OUTER),
        _fallback(SYSCALLS.selected(is_default=_syscalls_add_something)),
        _last_resort(AEX),
        _last_resort(OCALL_INNER),
        NO_TSC,
        SMALL_EPC,
        _fallback(
            NATIVE_PROFILE.selected(
                is_default=lambda plan: not plan.options.emulate, if_not_offered=NEEDS_SGX
            )
        ),
        SSBD_PROFILE,
        VTUNE,
    )
    mentions = dict.fromkeys(("gramine-sgx", "graphene-sgx", "pal_loader", "SGX=1"), "gramine-sgx")
    modules = MODULES
    unset = copies.UNSET
    keeps_log = True
    inspect = staticmethod(loader.inspect)
    open_for_monitoring = staticmethod(outside_counters.open_for_monitoring)
    read_log = staticmethod(gramine_log.read)

    def passes(self, options: Options) -> Sequence[Pass]:
        if not self.needs_sgx:
            # Under gramine-direct there is no enclave, so no run has the user's seal keys.
            offered = (TIMING, NATIVE, SSBD, SYSCALLS, NATIVE_PROFILE, SSBD_PROFILE)
            return [_on_a_copy(pass_) for pass_ in offered]
        return self.offer(
            options,
            has_probe=not isinstance(self.layout, str),
            is_debug_enclave=self.is_debug_enclave,
            probes_debug_build=self.debug_layout is not None,
        )

    @classmethod
    def offer(
        cls,
        options: Options,
        *,
        has_probe: bool = True,
        is_debug_enclave: bool = False,
        probes_debug_build: bool = False,
    ) -> Sequence[Pass]:
        """Returns the passes of a gramine-sgx command."""
        unwanted = (PROBE.name, TIMING.name) if options.emulate else _ONLY_EMULATED
        passes = {pass_.name: pass_ for pass_ in cls.all_passes if pass_.name not in unwanted}
        if probes_debug_build:  # That is not the user's build, so its times are not theirs.
            passes[STACKS.name] = replace(STACKS, can_stand_in_for_timed=False)
        elif is_debug_enclave:  # Its stacks can be read as it is, so it needs no copy.
            passes[STACKS.name] = replace(STACKS, subject="original", overhead=Overhead())
        if (has_probe or probes_debug_build) and NO_TSC.name in passes:
            passes[NO_TSC.name] = probe_passes.NO_TSC
        if options.emulate or options.only_copies:
            return [_on_a_copy(pass_) for pass_ in passes.values()]
        return list(passes.values())
