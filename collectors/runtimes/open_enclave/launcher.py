"""The launcher of a host program that is linked with Open Enclave, and of `ego run`.

EGo runs Go programs on Edgeless RT, which extends Open Enclave. `ego run` starts its host for them.
"""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import psutil

from ....manifests.open_enclave import RUNTIME
from ...host import enclaves
from ...running.command_line import only_wraps
from ...running.enclave import RunningEnclave
from ...running.execution import Instrument, Job
from ...running.passes import RunContext
from ...stacks.languages.reading import GARBAGE, Binary
from ..call_launcher import CallLauncher
from .runtime import OpenEnclaveRuntime

# The runtime's messages have this function's name, so even a stripped host contains it.
_FUNCTION = "oe_create_enclave"
_EGO_VERBS = ("run", "marblerun")
# A program behind more words of wrappers than this shows only in the first run.
_MOST_WRAPPER_WORDS = 16

# Each process of a run or a machine is asked about, so a file is searched only once. The keys are
# its device, its inode and the time of its last change.
_searched_files: dict[tuple[int, int, int], bool] = {}


def _search_for_runtime(path: str) -> bool:
    with contextlib.suppress(*GARBAGE):
        binary = Binary(path)
        has_name = binary.find(".rodata", f"{_FUNCTION}\0".encode()) >= 0
        return has_name and binary.find(".rodata", b"OE_OUT_OF_THREADS\0") >= 0
    return False


def _has_runtime(path: str) -> bool:
    """Tell whether Open Enclave's host runtime is linked into this very file."""
    try:
        status = Path(path).stat()
    except OSError:
        return False
    key = (status.st_dev, status.st_ino, status.st_mtime_ns)
    if key not in _searched_files:
        _searched_files[key] = _search_for_runtime(path)
    return _searched_files[key]


def _libraries(program: str) -> list[str]:
    with contextlib.suppress(*GARBAGE):
        if ".interp" in Binary(program).sections and shutil.which("ldd"):
            listed = subprocess.run(["ldd", program], capture_output=True).stdout
            return re.findall(r"=> (/.*) \(0x", os.fsdecode(listed))
    return []


def _file_with_runtime(program: str) -> str | None:
    if _has_runtime(program):
        return program
    return next(filter(_has_runtime, _libraries(program)), None)


@dataclass(frozen=True)
class OpenEnclaveLauncher(CallLauncher):
    # The runtime is linked into this file, where that is known before a run.
    host_file: str | None = None

    runtime_name = RUNTIME
    probed = OpenEnclaveRuntime()
    probe_remedy = (
        "Record a host that is linked with Open Enclave 0.19, as it was before `strip`. The enclave "
        "can stay as it is."
    )
    mentions = dict.fromkeys(("ego run ", "ego marblerun ", "erthost "), RUNTIME)

    @classmethod
    def recognise(cls, command: list[str]) -> OpenEnclaveLauncher | None:
        """Behind a script, the runtime shows only in the first run."""
        for position, word in enumerate(command[:_MOST_WRAPPER_WORDS]):
            program = shutil.which(word)
            if not program or not only_wraps(command[:position]):
                continue
            verb = "".join(command[position + 1 : position + 2])
            if Path(word).name == "ego" and verb in _EGO_VERBS:
                return cls(command, RUNTIME, wrapper=command[:position])
            if host_file := _file_with_runtime(program):
                return cls(command, RUNTIME, wrapper=command[:position], host_file=host_file)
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
