"""Takes one profile of a running enclave, with the session of `record --pid`.

All that a profile holds is put into it here: the names, files and lines of functions as a recording
has them, the program's name, times, and sgxprof's own notes.
"""

from __future__ import annotations

import select
import sys
import time
from http import HTTPStatus

import psutil

from ....analyzers.views import CpuSampling, Folder, Graph, Style, why_callers_are_missing
from ....collectors.running import usage
from ....collectors.running.execution import RunResult
from ....collectors.runtimes.gramine.probe_passes import STACKS
from ....collectors.runtimes.gramine.probing.attached_session import attach, process_family
from ....core.facts import Run
from ....core.stacks import Profile, ProfileBuilder
from .http_server import HttpError
from .profile_messages import ProfileOrder
from .profile_target import ProfileTarget, choose_target, find_targets

# The CPU time of the enclave's processes is read this often, since any of them may end.
_READING_INTERVAL_S = 0.25
# An idle enclave gives an empty profile. This much CPU time should give about twenty stacks.
_MOST_UNSEEN_CPU_S = 0.1


def _wait(process: psutil.Process, *, seconds: int, run: Run) -> None:
    """Wait for the seconds, or until the enclave ends, and fill in the time that it has used."""

    def read_usage() -> dict[int, usage.Usage]:
        return usage.read(member.pid for member in process_family(process))

    before = read_usage()
    latest = dict(before)
    started_s = time.monotonic()
    while (left_s := started_s + seconds - time.monotonic()) > 0 and process.is_running():
        has_input_ended, _, _ = select.select([sys.stdin], [], [], min(left_s, _READING_INTERVAL_S))
        if has_input_ended:
            sys.exit()
        latest |= read_usage()
    run.wall_s = time.monotonic() - started_s
    run.cpu_s = usage.since(before, latest).cpu_s


def _sample(target: ProfileTarget, *, seconds: int) -> tuple[Profile, CpuSampling]:
    session = attach(target.process, takes_stacks=True)
    if isinstance(session, str):
        raise HttpError(
            HTTPStatus.SERVICE_UNAVAILABLE,
            f"The enclave in process {target.process.pid} cannot be profiled: {session}.",
        )
    result = RunResult(run=Run(pass_name=STACKS.name))
    with session:
        start_ns = time.time_ns()
        session.start()
        _wait(target.process, seconds=seconds, run=result.run)
        session.detach()
        session.store_results(result)
    if "time" not in result.profiles and (result.run.cpu_s or 0) > _MOST_UNSEEN_CPU_S:
        raise HttpError(
            HTTPStatus.SERVICE_UNAVAILABLE,
            f"The enclave in process {target.process.pid} ran, but no stack could be read. "
            "A debugger may be attached to it, ptrace may be forbidden to the server, or the "
            "enclave may have been started from another manifest than the present one.",
        )
    profile = result.profiles.get("time") or ProfileBuilder().build()
    sampling = CpuSampling(
        start_ns=start_ns,
        duration_ns=round((result.run.wall_s or 0) * 1e9),
        period_ns=round((profile.period_s or 0) * 1e9),
    )
    return profile, sampling


def take_profile(order: ProfileOrder) -> Graph:
    """Return the profile, or raise HttpError. If the standard input ends meanwhile, which means that
    the client or the server has gone, let go of the enclave and exit."""
    target = choose_target(find_targets(order.pid), order)
    profile, sampling = _sample(target, seconds=order.seconds)
    folder = Folder("time", Style(with_lines=True))
    paths = folder.fold(profile)
    return Graph(
        title=f"CPU time: {target.program}",
        unit="samples",
        frames=folder.frames,
        paths=paths,
        notes=why_callers_are_missing(profile),
        sampling=sampling,
    )
