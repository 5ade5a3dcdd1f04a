"""The launcher for `occlum run`. Occlum is timed, and its system calls are counted on the host."""

from __future__ import annotations

import contextlib
import shutil
from pathlib import Path

from ...core.errors import SgxprofError, UsageError
from ...core.facts import Facts
from ...manifests import occlum_json
from ...manifests.manifest import read_source
from ..host import enclaves, passes
from ..running.command_line import only_wraps, require_program
from ..running.execution import Instrument, Job
from ..running.passes import Launcher, RunContext

# `occlum build` writes HW into this file of the instance, or else the mode that it was given.
_MODE_FILE = Path(".sgx_mode")


def _is_simulated() -> bool:
    """Tell whether the instance in the current folder was built to run without SGX."""
    try:
        return _MODE_FILE.read_bytes().strip() not in (b"HW", b"")
    except OSError:
        return False


class OcclumLauncher(Launcher):
    all_passes = (
        passes.TIMING,
        passes.NATIVE,
        passes.SSBD,
        passes.SYSCALLS,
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
        return cls(command, "occlum") if runs else None

    @property
    def needs_sgx(self) -> bool:
        return not _is_simulated()

    def describe(self, facts: Facts) -> None:
        """`occlum run` works in the instance's folder."""
        facts.simulated = _is_simulated()
        with contextlib.suppress(SgxprofError):
            path = Path(occlum_json.NAME)
            facts.settings = occlum_json.public(occlum_json.parse(read_source(path), path))

    def job(self, context: RunContext, instruments: list[Instrument]) -> Job:
        """Only a look at the running enclave tells its size."""
        if context.is_first:
            instruments = [*instruments, enclaves.EnclaveDetector()]
        return context.job(self.command, instruments)
