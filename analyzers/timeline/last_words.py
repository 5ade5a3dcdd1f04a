"""The verdict on a run that sgxprof did not watch, from its log and from how it ended."""

from __future__ import annotations

from collections.abc import Callable

from ...core.units import GIB, format_size, format_time
from ..observations.observed import Observations
from ..result import Verdict

_STOPS = {
    "interrupted": "interrupted",
    "timeout": "stopped by its time limit",
    "killed": "killed by a signal",
}
# By the status that a shell gives them.
_CRASHES = {132: "SIGILL", 134: "SIGABRT", 135: "SIGBUS", 139: "a segmentation fault"}


def _building(seen: Observations) -> Verdict:
    size, each = seen.enclave.size_bytes, seen.costs["build_gib"].seconds
    expected = each * ((size or GIB) / GIB)
    span = f"{format_time(expected.low)} to {format_time(expected.high)}"
    return Verdict(
        "building",
        "Still building: the log ends while Gramine adds the enclave's pages, before the program "
        f"starts. Expect about {format_time(expected.value)} ({span}) for "
        f"{format_size(size) if size else 'each GiB'}. Wait for it, or lower sgx.enclave_size.",
    )


def judge(seen: Observations, logged: Callable[[str], int], is_import: bool) -> Verdict | None:
    if logged("out_of_memory") or logged("refused_memory"):
        who = "Gramine had no more" if logged("out_of_memory") else "the program was refused more"
        return Verdict("out_of_memory", f"Out of memory: {who}.")
    if logged("full_heap"):
        return Verdict(
            "out_of_memory",
            "Out of memory: the language's own heap is full. Raise its limit (-Xmx, "
            "--max-old-space-size), and sgx.enclave_size with it.",
        )
    if logged("no_thread_slot") or logged("refused_thread"):
        why = "Gramine had no slot for" if logged("no_thread_slot") else "the program was refused"
        return Verdict("out_of_threads", f"Out of threads: {why} a new one.")
    if logged("no_descriptor"):
        text = "Out of file descriptors: the program could not open another file or socket."
        return Verdict("out_of_descriptors", text)
    # A run with a time that was not stopped did end, so its log only lacks the later lines.
    is_open = seen.program.unfinished or not seen.wall
    if is_open and any(run.log.is_building for run in seen.runs.all):
        return _building(seen)
    if stop := next((run.stopped for run in seen.runs.sgx if run.stopped in _STOPS), None):
        after = f" after {format_time(seen.wall.value)}" if seen.wall else ""
        why = " Linux does that when memory runs out: see `dmesg`." * (stop == "killed")
        return Verdict("stopped", f"The run did not finish: it was {_STOPS[stop]}{after}.{why}")
    statuses = (run.status for run in seen.runs.sgx if is_import)
    if crash := next((_CRASHES[one] for one in statuses if one in _CRASHES), None):
        return Verdict("stopped", f"The run did not finish: it crashed with {crash}.")
    return None
