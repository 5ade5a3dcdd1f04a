"""Runs the unmodified gramine-sgx without SGX, on sgxprof's emulator, softsgx.

The emulator is a library that is preloaded into Gramine's loader. It protects nothing. Its source is
in emulator/, and it takes its settings from environment variables.
"""

import ctypes
from pathlib import Path

from ....core.units import MIB
from ...host.machine import kernel_version
from ...running import preloading
from ...running.execution import RunResult
from ...running.process import Workspace
from .loader_memory import LocationLookupSilencer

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


class Emulator(LocationLookupSilencer):
    """Puts a run on the emulator, which acts like a server CPU of today and adds no delay.

    Its base class keeps a debug build of Gramine from crashing on raw system calls.
    """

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
        super().__init__()
        self._link = workspace.folder / "libsoftsgx.so"
        self._epc_bytes = epc_bytes
        self._settings = {"TRAP_RDTSC": int(traps_rdtsc), "EPC_MIB": (epc_bytes or 0) // MIB}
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
