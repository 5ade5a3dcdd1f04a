"""The launcher of a program that was built with Intel's SGX SDK.

The program runs as it is, and nothing is signed again. sgxprof preloads its probe, a library that
stands in front of the SDK's untrusted runtime and sees each call into and out of the enclave.
"""

from __future__ import annotations

import contextlib
import re
from dataclasses import dataclass

import psutil

from ...running import proc_files
from ...running.enclave import RunningEnclave
from .. import host_programs
from ..call_launcher import CallLauncher
from . import linking
from .messages import SDK_MESSAGES
from .runtime import LIBRARY, SdkRuntime

RUNTIME = "sgx-sdk"
_STATIC = "the SDK's runtime is linked statically, so no library can stand in front of it"
# This is the line of /proc/PID/maps with the runtime's code. Debuggers and profilers map the same
# file to read its symbols, but not as executable.
_LOADED_RUNTIME = re.compile(
    rb"^\S+ ..x. .*/(?P<file_name>%s[^/\n]*)$" % LIBRARY.encode(), re.MULTILINE
)


@dataclass(frozen=True)
class SdkLauncher(CallLauncher):
    is_static: bool = False

    runtime_name = RUNTIME
    probed = SdkRuntime()
    messages = (SDK_MESSAGES,)
    probe_remedy = "Link it to libsgx_urts.so, or for simulation to libsgx_urts_sim.so."

    @classmethod
    def recognise(cls, command: list[str]) -> SdkLauncher | None:
        """A runtime that comes by dlopen, or behind a script, shows only in the first run."""
        for wrapper, program, _ in host_programs.programs_in(command):
            if linked := linking.of_program(program):
                return cls(
                    command,
                    RUNTIME,
                    wrapper=wrapper,
                    is_simulated=linked.is_simulated,
                    is_static=linked.is_static,
                )
        return None

    @staticmethod
    def inspect(process: psutil.Process) -> RunningEnclave | None:
        with contextlib.suppress(psutil.Error, OSError):
            if loaded := _LOADED_RUNTIME.search(proc_files.read(process.pid, "maps")):
                is_simulated = loaded["file_name"].startswith(linking.SIMULATION_LIBRARY.encode())
            elif linked := linking.built_into(f"/proc/{process.pid}/exe"):
                is_simulated = linked.is_simulated
            else:
                return None
            return RunningEnclave(
                process.pid, process.cmdline(), None, RUNTIME, is_simulated=is_simulated
            )
        return None

    def probe_problem(self) -> str | None:
        return _STATIC if self.is_static else None
