"""Chooses the enclave that a request for a profile means, and refuses every other process."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path

import psutil

from ....collectors.runtimes.gramine import loader
from ....collectors.runtimes.launchers import Unknown
from ....core.secrets import program_name, public_command
from .http_server import HttpError
from .profile_messages import ProfileOrder


@dataclass(frozen=True, kw_only=True)
class ProfileTarget:
    """A process that runs an enclave."""

    process: psutil.Process
    parent_pid: int
    program: str
    why_no_stacks: str | None


def _why_no_stacks(process: psutil.Process) -> str | None:
    if not loader.is_loader(process.cmdline()):
        return "is not one of Gramine's. For its stacks, start it with `sgxprof record`"
    try:
        Path(f"/proc/{process.pid}/mem").open("rb").close()
    except PermissionError:
        return "may not be read. The server needs CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH"
    _, manifest = loader.origin(process)
    if not manifest:
        return "was started from a manifest that is gone or unreadable. Put that back"
    if not manifest.get("sgx.debug", False):
        return (
            "is a production enclave, whose stacks nobody can read. Its counts are in /metrics. "
            "For stacks, run a copy that is signed with sgx.debug = true"
        )
    return None


def find_targets(pid: int | None) -> list[ProfileTarget]:
    """Return the enclave of the process with this id if it has one, or without an id all of them."""
    targets = []
    for process in psutil.process_iter():
        if pid not in (None, process.pid):
            continue
        with contextlib.suppress(psutil.Error, OSError):
            if enclave := Unknown.inspect(process):
                target = ProfileTarget(
                    process=process,
                    parent_pid=process.ppid(),
                    program=program_name(public_command(enclave.command)),
                    why_no_stacks=_why_no_stacks(process),
                )
                targets.append(target)
    return targets


def choose_target(targets: list[ProfileTarget], order: ProfileOrder) -> ProfileTarget:
    """Return the only debug enclave that has the program asked for, or raise HttpError."""
    matching = [target for target in targets if order.program in (None, target.program)]
    if not matching:
        raise HttpError(
            HTTPStatus.NOT_FOUND,
            "No such enclave is running. In /metrics, sgxprof_enclave_info has the pid and the "
            "program of each.",
        )
    readable = [target for target in matching if not target.why_no_stacks]
    if not readable:
        first = matching[0]
        raise HttpError(
            HTTPStatus.FORBIDDEN,
            f"The enclave in process {first.process.pid} {first.why_no_stacks}.",
        )
    # Child enclaves are profiled along with their parent.
    pids = {target.process.pid for target in readable}
    outermost = [target for target in readable if target.parent_pid not in pids]
    if len(outermost) > 1:
        choices = ", ".join(f"{target.process.pid} ({target.program})" for target in outermost)
        raise HttpError(
            HTTPStatus.CONFLICT,
            f"Several debug enclaves are running: {choices}. Choose one with pid=N or program=NAME.",
        )
    return outermost[0]
