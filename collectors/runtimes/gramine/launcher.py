"""Gramine's launcher: which passes a command gets, and how its runs are read."""

from collections.abc import Sequence
from dataclasses import replace

from ...host.passes import NATIVE, NATIVE_PROFILE, SYSCALLS, TIMING
from ...running.options import Options
from ...running.passes import Pass
from . import copies, gramine_log, loader, probe_passes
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
from .probe_passes import PROBE, STACKS, has_probe

_ONLY_EMULATED = (EMULATED.name, NO_TSC.name, SMALL_EPC.name)


def _fallback(one: Pass) -> Pass:
    """It runs by name, or where the probe cannot."""
    return replace(one, usual=lambda plan: not has_probe(plan) and one.usual(plan))


class GramineLauncher(GramineCommand):
    # The count of OCALL_OUTER predicts what the later ones will cost.
    all_passes = (
        PROBE,
        _fallback(TIMING),
        EMULATED,
        _fallback(DIRECT),
        replace(NATIVE, requires="Gramine"),
        STACKS,
        _fallback(OCALL_OUTER),
        # The emulated debug build says more.
        _fallback(
            replace(SYSCALLS, usual=lambda p: not (p.options.emulate and command_of(p).debug))
        ),
        _fallback(AEX),
        _fallback(OCALL_INNER),
        NO_TSC,
        SMALL_EPC,
        _fallback(
            replace(NATIVE_PROFILE, usual=lambda p: not p.options.emulate, elsewhere=NEEDS_SGX)
        ),
        VTUNE,
    )
    mentions = dict.fromkeys(("gramine-sgx", "graphene-sgx", "pal_loader", "SGX=1"), "gramine-sgx")
    modules = MODULES
    unset = copies.UNSET
    keeps_log = True
    inspect = staticmethod(loader.inspect)
    read_log = staticmethod(gramine_log.read)

    def passes(self, options: Options) -> Sequence[Pass]:
        if not self.needs_sgx:
            return _UNDER_DIRECT
        return self.offer(options, not isinstance(self.layout, str), self.is_debug_enclave)

    @classmethod
    def offer(cls, options: Options, probes: bool = True, is_debug: bool = False) -> Sequence[Pass]:
        """To a gramine-sgx command. A debug enclave needs no copy for its stacks."""
        unwanted = (PROBE.name, TIMING.name) if options.emulate else _ONLY_EMULATED
        instead = {
            STACKS.name: replace(STACKS, own_enclave=True, setup_s=0) if is_debug else STACKS,
            NO_TSC.name: probe_passes.NO_TSC if probes else NO_TSC,
        }
        found = [instead.get(one.name, one) for one in cls.all_passes if one.name not in unwanted]
        if options.emulate or options.only_copies:
            return [replace(one, own_enclave=False) for one in found]
        return found


# Without an enclave no run has the user's keys.
_UNDER_DIRECT = [
    replace(one, own_enclave=False) for one in (TIMING, NATIVE, SYSCALLS, NATIVE_PROFILE)
]
