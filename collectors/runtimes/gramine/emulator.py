"""softsgx, on which the unmodified gramine-sgx runs without SGX. It protects nothing."""

import contextlib
import ctypes
from pathlib import Path

import psutil

from ....core.units import MIB
from ...host.machine import kernel_version
from ...running import preloading
from ...running.execution import FAST_POLL_S, Instrument, RunResult
from ...running.process import ProcessTree, Workspace
from . import loader_memory
from .loader import is_loader

_PREFIX = "SOFTSGX_"
_OLDEST_KERNEL = (5, 11)
_HWCAP2, _FSGSBASE = 26, 2


def library() -> Path:
    return preloading.library("_softsgx")


def problem() -> str | None:
    if kernel_version() < _OLDEST_KERNEL or not ctypes.CDLL(None).getauxval(_HWCAP2) & _FSGSBASE:
        return "the emulator needs Linux 5.11 and a CPU with FSGSBASE"
    return None


def preload(variables: dict[str, str], path: Path) -> None:
    """A second copy of the emulator would find the loader patched, so any other one goes."""
    kept = (other for other in preloading.listed(variables) if "softsgx" not in Path(other).name)
    preloading.put(variables, [str(path), *kept], path)


class Emulator(Instrument):
    """A CPU like today's servers, unless it is told to be an older one. It adds no delay."""

    poll_s = 2 * FAST_POLL_S

    def __init__(
        self,
        workspace: Workspace,
        *,
        ticks: bool = True,
        traps_rdtsc: bool = False,
        epc_bytes: int | None = None,
    ) -> None:
        self._link = workspace.folder / "libsoftsgx.so"
        self._epc_bytes = epc_bytes
        self._mended: set[int] = set()
        self._settings = {"TRAP_RDTSC": int(traps_rdtsc), "EPC_MIB": (epc_bytes or 0) // MIB}
        if not ticks:
            self._settings["TIMER_HZ"] = 0

    def set_environment(self, variables: dict[str, str]) -> None:
        if not self._link.exists():
            self._link.symlink_to(library())
        preload(variables, self._link)
        for name in [name for name in variables if name.startswith(_PREFIX)]:
            del variables[name]
        variables |= {_PREFIX + name: str(value) for name, value in self._settings.items()}

    def poll(self, process: ProcessTree) -> None:
        """A loader takes far longer than a poll to reach its program's first thread."""
        for member in process.members():
            with contextlib.suppress(psutil.Error):
                if member.pid not in self._mended and is_loader(member.cmdline()):
                    loader_memory.silence_location_lookup(member.pid)
                    self._mended.add(member.pid)

    def finish(self, result: RunResult) -> None:
        result.run.epc_bytes = self._epc_bytes
        result.run.traps_rdtsc = bool(self._settings["TRAP_RDTSC"])
