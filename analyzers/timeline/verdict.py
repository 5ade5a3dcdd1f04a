"""Whether a program that had not ended was slow, or stuck."""

from __future__ import annotations

from collections.abc import Callable

from ...core.timeline import Ending, ThreadEnd
from ...core.units import counted, format_size, format_time
from ..causes import epc_paging
from ..observations.observed import Observations
from ..result import Cause, Stuck, Verdict
from ..runtimes.course import IDLE_SHARE
from .stuck import is_in_mutex

# Nothing has happened for this long, or in a shorter run for this share of it.
_QUIET_S, _QUIET_SHARE = 1.0, 0.5
_BUSY_SHARE = 0.3  # of a core, which a thread keeps even on a crowded machine
_PAGING_SHARE = 0.5
_MOST_PLACES = 3


def _building(ending: Ending, seen: Observations) -> Verdict:
    size = f" of {format_size(seen.enclave.size_bytes)}" if seen.enclave.size_bytes else ""
    done = f", and is about {ending.built_share:.0%} done" if ending.built_share else ""
    return Verdict(
        "building",
        f"Still building: the program has not started. Gramine is adding the pages of an enclave{size}"
        f"{done}. Wait for it, or lower sgx.enclave_size.",
    )


def _where(stuck: list[Stuck], state: str) -> str:
    places = [one.where.rpartition(", from ")[2] for one in stuck if one.state == state]
    if len(places) > _MOST_PLACES:
        places[_MOST_PLACES:] = [counted(len(places) - _MOST_PLACES, "other place")]
    return f" in {' and '.join(places)}" if places else ""


def _spinning(threads: list[ThreadEnd], quiet_s: float, stuck: list[Stuck]) -> Verdict | None:
    """Without a look at the registers, a long computation is the same."""
    if any(one.quiet_s < quiet_s or one.cpu_share < _BUSY_SHARE for one in threads):
        return None
    count, least_s = counted(len(threads), "thread"), min(one.quiet_s for one in threads)
    if all(one.unmoved_s is None for one in threads):
        text = (
            f"Spinning, or in a long computation: {count} ran for {format_time(least_s)} without an "
            "OCALL. Only the stacks of a debug enclave can tell which."
        )
        return Verdict("spinning", text)
    if all((one.unmoved_s or 0) >= quiet_s for one in threads):
        text = f"Spinning: {count} kept running{_where(stuck, 'running')}, and no register changed."
        return Verdict("spinning", text)
    return None


def judge(
    seen: Observations, causes: list[Cause], stuck: list[Stuck], logged: Callable[[str], int]
) -> Verdict | None:
    endings = [run.ending for run in seen.runs.all if run.ending]
    # That of the run with the stacks knows most.
    readable = (one for one in endings if any(t.unmoved_s is not None for t in one.threads))
    if not (ending := next(readable, next(iter(endings), None))):
        return None
    if ending.age_s is None:
        return _building(ending, seen)
    quiet_s = min(_QUIET_S, _QUIET_SHARE * ending.age_s)
    busy = [one for one in ending.threads if one.cpu_share >= 2 * IDLE_SHARE]
    still = [one for one in ending.threads if one not in busy and one.quiet_s >= quiet_s]
    locked, reading = ([one for one in still if one.state == state] for state in ("lock", "io"))
    paging_s = next((cause.seconds for cause in causes if cause.id == epc_paging.ID), 0)
    spinning = _spinning(busy, quiet_s, stuck) if busy else None

    if (spinning or not busy) and logged("out_of_memory"):
        return Verdict(
            "out_of_memory", "Out of memory: Gramine had no more. Raise sgx.enclave_size."
        )
    if (spinning or not busy) and (
        logged("no_thread_slot") or (locked and ending.has_free_slot is False)
    ):
        how = (
            "Gramine had no slot for a new one"
            if logged("no_thread_slot")
            else "every slot is in use, and nothing runs"
        )
        return Verdict("out_of_threads", f"Out of threads: {how}. Raise sgx.max_threads.")
    if seen.wall and paging_s >= _PAGING_SHARE * seen.wall.value:
        return Verdict(
            "paging", "Paging: it is working, but mostly waits for pages to be reloaded."
        )
    if busy:
        return spinning or Verdict(
            "working", "Working: it is slow, or has much to do, but is not stuck."
        )
    in_mutex = any(is_in_mutex(row.where) for row in stuck)
    if locked and (in_mutex or not any(one.state == "io" for one in ending.threads)):
        return Verdict(
            "deadlocked",
            f"Deadlocked: {counted(len(locked), 'thread')} waited for "
            f"{format_time(min(one.quiet_s for one in locked))} or more without a time limit"
            f"{_where([one for one in stuck if 'lock' in one.where], 'blocked')}, and none is at work.",
        )
    if reading or any(one.state == "io" for one in ending.threads):
        return Verdict("waiting_for_input", "Waiting for input: no thread has anything else to do.")
    return Verdict("sleeping", "Sleeping: every thread is waiting for a time to pass.")
