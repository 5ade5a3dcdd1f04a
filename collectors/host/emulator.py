"""Runs an enclave's unmodified hardware runtime without SGX, on sgxprof's emulator, softsgx.

The emulator is a library that is preloaded into Gramine's loader, or into a host program. It protects
nothing. Its source is in emulator/, and it takes its settings from environment variables.
"""

import ctypes
from pathlib import Path

from ...core.units import MIB
from ..running import preloading
from ..running.execution import Instrument, RunResult
from ..running.process import Workspace
from .machine import kernel_version

_VARIABLE_PREFIX = "SOFTSGX_"
_OLDEST_KERNEL = (5, 11)
_AT_HWCAP2 = 26
_HWCAP2_FSGSBASE = 2


def library() -> Path:
    return preloading.library("_softsgx")


def problem() -> str | None:
    """Returns why the emulator cannot run on this machine, or None if it can."""
    has_fsgsbase = ctypes.CDLL(None).getauxval(_AT_HWCAP2) & _HWCAP2_FSGSBASE
    if kernel_version() < _OLDEST_KERNEL or not has_fsgsbase:
        return "the emulator needs Linux 5.11 and a CPU with FSGSBASE"
    return None


def preload(variables: dict[str, str], path: Path) -> None:
    """Puts the emulator first in LD_PRELOAD, and removes any other copy of it.

    A second copy would find the loader patched already.
    """
    kept = (other for other in preloading.listed(variables) if "softsgx" not in Path(other).name)
    preloading.put(variables, [str(path), *kept], path)


class Emulator(Instrument):
    """Puts a run on the emulator, which acts like a server CPU of today and adds no delay."""

    def __init__(
        self,
        workspace: Workspace,
        *,
        ticks: bool = True,
        traps_rdtsc: bool = False,
        epc_bytes: int | None = None,
    ) -> None:
        """`ticks` says whether timer interrupts make the enclave exit, as on hardware.

        `traps_rdtsc` and `epc_bytes` make it an older CPU, whose enclaves may not read the clock
        and have only so much protected memory.
        """
        self._link = workspace.folder / "libsoftsgx.so"
        self._epc_bytes = epc_bytes
        self._settings: dict[str, int | Path] = {
            "TRAP_RDTSC": int(traps_rdtsc),
            "EPC_MIB": (epc_bytes or 0) // MIB,
        }
        if not ticks:
            self._settings["TIMER_HZ"] = 0

    def set_environment(self, variables: dict[str, str]) -> None:
        if not self._link.exists():
            self._link.symlink_to(library())
        preload(variables, self._link)
        for name in [name for name in variables if name.startswith(_VARIABLE_PREFIX)]:
            del variables[name]
        variables |= {_VARIABLE_PREFIX + name: str(value) for name, value in self._settings.items()}

    def finish(self, result: RunResult) -> None:
        result.run.epc_bytes = self._epc_bytes
        result.run.traps_rdtsc = bool(self._settings["TRAP_RDTSC"])


class HostProgramEmulator(Emulator):
    """Puts a host program on the emulator. It is no copy, and so runs on the user's real files.

    A process is therefore ended if its enclave asks for a seal key. The emulator's keys are public,
    and differ from those of any CPU. With them a program would store its secrets unprotected, or take
    its sealed files for corrupt and replace them. An error in place of the key could do the same.
    """

    def __init__(self, workspace: Workspace, *, epc_bytes: int | None) -> None:
        super().__init__(workspace, ticks=False, epc_bytes=epc_bytes)
        self._refusal = workspace.folder / f"seal-refusal{next(workspace.numbers)}"
        self._settings["SEAL_REFUSAL"] = self._refusal

    def finish(self, result: RunResult) -> None:
        super().finish(result)
        if self._refusal.exists():
            result.problem = (
                "the enclave asked for a seal key, and was ended there, since the emulator's keys "
                "could expose or destroy its sealed files",
                "Record a run that seals nothing, or the program in simulation mode.",
            )
