"""The launcher of a host program that is linked with Open Enclave, and of `ego run`.

EGo runs Go programs on Edgeless RT, which extends Open Enclave. `ego run` starts its host for them.
"""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from pathlib import Path

import psutil

from ....manifests.open_enclave import RUNTIME
from ...host import enclaves
from ...running.enclave import RunningEnclave
from ...running.execution import Instrument, Job
from ...running.passes import RunContext
from ...stacks.languages.reading import Binary
from .. import host_programs
from ..call_launcher import CallLauncher
from .messages import EGO_MESSAGES, OPEN_ENCLAVE_MESSAGES
from .runtime import OpenEnclaveRuntime

# The runtime's messages have this function's name, so even a stripped host contains it.
_FUNCTION = "oe_create_enclave"
_EGO_VERBS = ("run", "marblerun")


def _has_runtime(path: str) -> bool:
    """Tell whether Open Enclave's host runtime is linked into this very file."""
    texts = (f"{_FUNCTION}\0".encode(), b"OE_OUT_OF_THREADS\0")
    return all(host_programs.has_constant(path, text) for text in texts)


@dataclass(frozen=True)
class OpenEnclaveLauncher(CallLauncher):
    # The runtime is linked into this file, where that is known before a run.
    host_file: str | None = None

    runtime_name = RUNTIME
    probed = OpenEnclaveRuntime()
    messages = (EGO_MESSAGES, OPEN_ENCLAVE_MESSAGES)
    probe_remedy = (
        "Record a host that is linked with Open Enclave 0.19, as it was before `strip`. The enclave "
        "can stay as it is."
    )
    mentions = dict.fromkeys(("ego run ", "ego marblerun ", "erthost "), RUNTIME)

    @classmethod
    def recognise(cls, command: list[str]) -> OpenEnclaveLauncher | None:
        """Behind a script, the runtime shows only in the first run."""
        for wrapper, program, arguments in host_programs.programs_in(command):
            if Path(program).name == "ego" and arguments and arguments[0] in _EGO_VERBS:
                return cls(command, RUNTIME, wrapper=wrapper)
            if host_file := host_programs.first_file(program, _has_runtime):
                return cls(command, RUNTIME, wrapper=wrapper, host_file=host_file)
        return None

    @staticmethod
    def inspect(process: psutil.Process) -> RunningEnclave | None:
        with contextlib.suppress(psutil.Error, OSError):
            if _has_runtime(f"/proc/{process.pid}/exe"):
                # One file serves both modes, and only hardware mode maps the SGX device.
                is_simulated = enclaves.inspect(process) is None
                return RunningEnclave(
                    process.pid, process.cmdline(), None, RUNTIME, is_simulated=is_simulated
                )
        return None

    def probe_problem(self) -> str | None:
        if not self.host_file:
            return None
        binary = Binary(self.host_file)
        name = Path(self.host_file).name
        if ".symtab" not in binary.sections or _FUNCTION not in binary.symbols(_FUNCTION):
            return f"{name} is stripped, so the probe cannot find Open Enclave's functions in it"
        if ".dynstr" not in binary.sections:
            return f"{name} is linked statically, so no library can be preloaded into it"
        return None

    def job(self, context: RunContext, instruments: list[Instrument]) -> Job:
        """Without the probe, only a mapping of the SGX device tells hardware from simulation."""
        if context.is_first:
            instruments = [*instruments, enclaves.EnclaveDetector()]
        return super().job(context, instruments)
