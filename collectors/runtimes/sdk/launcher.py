"""The launcher of a program that was built with Intel's SGX SDK.

The program runs as it is, and nothing is signed again. sgxprof preloads its probe, a library that
stands in front of the SDK's untrusted runtime and sees each call into and out of the enclave.
"""

from __future__ import annotations

import contextlib
import shutil
import subprocess
from dataclasses import dataclass

import psutil

from ...running import proc_files
from ...running.enclave import RunningEnclave
from ...stacks.languages.reading import GARBAGE, Binary
from ..call_launcher import CallLauncher
from .runtime import LIBRARY, SdkRuntime

RUNTIME = "sgx-sdk"
_FUNCTION = "sgx_ecall"
_STATIC = "the SDK's runtime is linked statically, so no library can stand in front of it"


def _linking(program: str) -> str | None:
    """Says whether the SDK's runtime is linked in as "static" or "dynamic", or not at all."""
    with contextlib.suppress(*GARBAGE):
        binary = Binary(program)
        if binary.find(".dynstr", LIBRARY.encode()) >= 0:
            return "dynamic"
        has_its_name = binary.find(".strtab", f"\0{_FUNCTION}\0".encode()) >= 0
        if has_its_name and _FUNCTION in binary.symbols(_FUNCTION):
            return "static"
        if ".interp" in binary.sections and shutil.which("ldd"):
            listed = subprocess.run(["ldd", program], capture_output=True).stdout
            return "dynamic" if LIBRARY.encode() in listed else None
    return None


@dataclass(frozen=True)
class SdkLauncher(CallLauncher):
    is_static: bool = False

    runtime_name = RUNTIME
    probed = SdkRuntime()
    probe_remedy = "Link it to libsgx_urts.so."

    @classmethod
    def recognise(cls, command: list[str]) -> SdkLauncher | None:
        """A runtime that comes by dlopen, or behind a script, shows only in the first run."""
        program = shutil.which(command[0])
        linking = _linking(program) if program else None
        return cls(command, RUNTIME, is_static=linking == "static") if linking else None

    @staticmethod
    def inspect(process: psutil.Process) -> RunningEnclave | None:
        with contextlib.suppress(psutil.Error, OSError):
            maps = proc_files.read(process.pid, "maps")
            if f"/{LIBRARY}".encode() in maps:
                is_simulated = f"/{LIBRARY}_sim".encode() in maps
                return RunningEnclave(
                    process.pid, process.cmdline(), None, RUNTIME, is_simulated=is_simulated
                )
        return None

    def probe_problem(self) -> str | None:
        return _STATIC if self.is_static else None
