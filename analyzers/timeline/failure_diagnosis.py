"""Says why a run did not finish, if it did not run out of anything.

This is for a run whose threads sgxprof could not look at in its last moment: one that failed by
itself, or one whose log and times the user imported.
"""

from __future__ import annotations

from collections.abc import Sequence

from ...core.facts import Run
from ...core.statistics import Estimate
from ...core.units import GIB, format_size, format_time
from ..causes import startup
from ..observations.observed import Observations
from ..result import Verdict

_WAYS_TO_BE_STOPPED = {
    "interrupted": "interrupted",
    "timeout": "stopped by its time limit",
    "killed": "killed by a signal",
}
# A shell reports a crash as an exit status of 128 plus the number of the signal.
_CRASH_OF_STATUS = {132: "SIGILL", 134: "SIGABRT", 135: "SIGBUS", 139: "a segmentation fault"}


def judge(observations: Observations, *, was_watched: bool) -> Verdict | None:
    """Return the reason, if the evidence shows one. `was_watched` tells whether sgxprof ran it."""
    # A run that has a time and was not stopped did end, so its log only lacks the later lines.
    may_not_have_ended = observations.program.unfinished or not observations.wall
    if may_not_have_ended and any(run.log.is_building for run in observations.runs.all):
        return _still_building(observations)

    if stopped := of_stopped_runs(observations.runs.sgx, wall=observations.wall):
        return stopped

    # For a run that sgxprof watched, a warning already gives the exit status.
    if not was_watched:
        for run in observations.runs.sgx:
            if run.status in _CRASH_OF_STATUS:
                text = f"The run did not finish: it crashed with {_CRASH_OF_STATUS[run.status]}."
                return Verdict(state="stopped", text=text)
    return None


def of_stopped_runs(runs: Sequence[Run], *, wall: Estimate | None) -> Verdict | None:
    """Return how one of these runs was stopped, if any was. `wall` is their time."""
    for run in runs:
        if run.stopped in _WAYS_TO_BE_STOPPED:
            text = f"The run did not finish: it was {_WAYS_TO_BE_STOPPED[run.stopped]}"
            if wall:
                text += f" after {format_time(wall.value)}"
            text += "."
            if run.stopped == "killed":
                text += " Linux does that when memory runs out: see `dmesg`."
            return Verdict(state="stopped", text=text)
    return None


def _still_building(observations: Observations) -> Verdict:
    size_bytes = observations.enclave.size_bytes
    expected = observations.costs["build_gib"].seconds
    size = "each GiB"
    if size_bytes:
        expected *= size_bytes / GIB
        for use in startup.evicting_by_size(observations, enclaves=1, account=startup.EVICTING):
            expected += use.count * observations.costs[use.cost].seconds
        size = format_size(size_bytes)
    return Verdict(
        state="building",
        text="Still building: the log ends while Gramine adds the enclave's pages, before the "
        f"program starts. Expect about {format_time(expected.value)} ({format_time(expected.low)} "
        f"to {format_time(expected.high)}) for {size}. Wait for it, or lower sgx.enclave_size.",
    )
