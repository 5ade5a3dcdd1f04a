"""The launcher for `occlum run`, which works in the folder of an Occlum instance.

The instance runs as it is. It is never built or signed again, since that deletes its files.
sgxprof preloads its probe, a library that counts each call out of the enclave (OCALL) by name.
"""

from __future__ import annotations

import contextlib
import dataclasses
import shutil
from pathlib import Path

from ....core.errors import SgxprofError, UsageError
from ....core.facts import Facts
from ....manifests import occlum_json
from ....manifests.manifest import read_source
from ...host import enclaves, passes
from ...running.command_line import only_wraps, require_program
from ...running.execution import Instrument, Job
from ...running.passes import RunContext
from ..call_launcher import PROBE, CallLauncher
from .messages import OCCLUM_MESSAGES
from .runtime import OcclumRuntime

# `occlum build` writes HW into this file of the instance, or else the mode that it was given.
_MODE_FILE = Path(".sgx_mode")
# These are the settings as they are now, and as they were built in. The second is not encrypted.
_SETTINGS_FILES = (Path(occlum_json.NAME), Path("build/.Occlum_sys.json.protected"))
# sgxprof sets these variables for its probe. Occlum passes on only those that its settings list.
_PROBES_VARIABLES = ("LD_PRELOAD", "ASAN_OPTIONS")


def _is_simulated() -> bool:
    """Tell whether the instance in the current folder was built to run without SGX."""
    try:
        return _MODE_FILE.read_bytes().strip() not in (b"HW", b"")
    except OSError:
        return False


def _passes_into_enclave(variable: str) -> bool:
    for path in _SETTINGS_FILES:
        with contextlib.suppress(OSError):
            if f'"{variable}"'.encode() in path.read_bytes():
                return True
    return False


class OcclumLauncher(CallLauncher):
    runtime_name = "occlum"
    probed = OcclumRuntime()
    messages = (OCCLUM_MESSAGES,)
    probe_remedy = (
        "The host's system calls show most OCALLs, in a run with `--passes timing,syscalls`."
    )

    all_passes = (
        dataclasses.replace(PROBE, purpose="the time, and each OCALL by its name"),
        passes.TIMING.selected(is_default=lambda plan: bool(plan.probe_problem)),
        dataclasses.replace(passes.NATIVE, purpose="the time without Occlum"),
        passes.SSBD,
        # On hardware only the host's system calls show the traps.
        passes.SYSCALLS.selected(
            is_default=lambda plan: bool(plan.probe_problem) or plan.target.needs_sgx
        ),
        passes.NATIVE_PROFILE.selected(only_by_name=True),
        passes.SSBD_PROFILE,
    )
    mentions = {"occlum": "occlum"}  # noqa: RUF012

    @classmethod
    def recognise(cls, command: list[str]) -> OcclumLauncher | None:
        """Behind an unknown program it is a plain command, until it is seen to map an enclave."""
        names = [Path(word).name for word in command]
        if "occlum" not in names:
            return None
        require_program(command[0])
        position = names.index("occlum")
        verb, certain = (
            "".join(command[position + 1 : position + 2]),
            only_wraps(command[:position]),
        )
        if (certain and verb != "run") or (verb == "build" and shutil.which(command[position])):
            raise UsageError(
                "Only `occlum run` is recorded: building again would delete the instance's files."
            )
        runs = certain or (verb == "run" and shutil.which(command[position]))
        return cls(command, cls.runtime_name) if runs else None

    @property
    def needs_sgx(self) -> bool:
        return not _is_simulated()

    def probe_problem(self) -> str | None:
        for variable in _PROBES_VARIABLES:
            if _passes_into_enclave(variable):
                return (
                    f"env.untrusted lets {variable} into the enclave, so the probe would change it"
                )
        return None

    def describe(self, facts: Facts) -> None:
        facts.simulated = _is_simulated()
        with contextlib.suppress(SgxprofError):
            path = Path(occlum_json.NAME)
            facts.settings = occlum_json.public(occlum_json.parse(read_source(path), path))

    def job(self, context: RunContext, instruments: list[Instrument]) -> Job:
        """Without the probe, only a look at the running enclave tells its size."""
        if context.is_first:
            instruments = [*instruments, enclaves.EnclaveDetector()]
        return context.job(self.command, instruments)
