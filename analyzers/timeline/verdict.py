"""Judges whether a program that had not ended was slow or stuck.

When `sgxprof record` stops a run, it stores an *ending*: each thread's state, its recent share of a
CPU, and the time since its last OCALL (a call from the enclave to the host). The verdict rests on
that, on the threads' last stacks, and on the runtime's log.
"""

from __future__ import annotations

from collections.abc import Callable

from ...core.timeline import Ending, ThreadEnd
from ...core.units import counted, format_size, format_time
from ..causes import epc_paging
from ..observations.observed import Observations
from ..result import Cause, Verdict
from ..runtimes.aligned_timeline import IDLE_SHARE
from .stuck import StuckThreads

# A thread is quiet if it made no OCALL for this long, or for this share of a shorter run.
_QUIET_S = 1.0
_QUIET_SHARE = 0.5
# A thread with this share of a core is at work.
_WORKING_SHARE = 2 * IDLE_SHARE
# Where its registers cannot be read, a thread must keep this share of a core to be called spinning.
_SPINNING_SHARE = 0.3
# A program is said to be paging if that takes this share of its time.
_PAGING_SHARE = 0.5
# A server has fallen silent after this many of its mean gaps between replies. Of requests that arrive
# at random, under one in a hundred follows so long a gap.
_SILENT_GAPS = 5
_MOST_PLACES = 3


def judge(
    observations: Observations,
    *,
    causes: list[Cause],
    stuck: list[StuckThreads],
    logged: Callable[[str], int],
) -> Verdict | None:
    """Return the verdict, or None if no run has an ending. `logged` counts messages of a kind."""
    ending = _best_ending(observations)
    if not ending:
        return None
    if ending.age_s is None:
        return _still_building(ending, observations)

    quiet_s = min(_QUIET_S, _QUIET_SHARE * ending.age_s)
    working = [thread for thread in ending.threads if thread.cpu_share >= _WORKING_SHARE]
    locked = [
        thread
        for thread in ending.threads
        if thread.state == "lock" and thread not in working and thread.quiet_s >= quiet_s
    ]
    spinning = _spinning(working, quiet_s, stuck) if working else None
    lightly_loaded = None
    if not working and not _is_held_up(ending, locked, stuck):
        lightly_loaded = _lightly_loaded(observations, ending, quiet_s=quiet_s)

    if spinning or not (working or lightly_loaded):
        if logged("out_of_memory"):
            text = "Out of memory: Gramine had no more. Raise sgx.enclave_size."
            return Verdict(state="out_of_memory", text=text)
        if logged("no_thread_slot"):
            text = "Out of threads: Gramine had no slot for a new one. Raise sgx.max_threads."
            return Verdict(state="out_of_threads", text=text)
        if locked and ending.has_free_slot is False:
            text = "Out of threads: every slot is in use, and nothing runs. Raise sgx.max_threads."
            return Verdict(state="out_of_threads", text=text)

    paging_s = sum(cause.seconds for cause in causes if cause.id == epc_paging.ID)
    if observations.wall and paging_s >= _PAGING_SHARE * observations.wall.value:
        text = "Paging: it is working, but mostly waits for pages to be reloaded."
        return Verdict(state="paging", text=text)
    if spinning:
        return spinning
    if working:
        text = "Working: it is slow, or has much to do, but is not stuck."
        return Verdict(state="working", text=text)
    return lightly_loaded or _blocked(ending, locked, stuck)


def _best_ending(observations: Observations) -> Ending | None:
    """Prefer the ending of the run that sampled stacks, since it could read the registers too."""
    endings = [run.ending for run in observations.runs.all if run.ending]
    for ending in endings:
        if any(thread.unmoved_s is not None for thread in ending.threads):
            return ending
    return endings[0] if endings else None


def _still_building(ending: Ending, observations: Observations) -> Verdict:
    text = "Still building: the program has not started. Gramine is adding the pages of an enclave"
    if observations.enclave.size_bytes:
        text += f" of {format_size(observations.enclave.size_bytes)}"
    if ending.built_share:
        text += f", and is about {ending.built_share:.0%} done"
    return Verdict(state="building", text=f"{text}. Wait for it, or lower sgx.enclave_size.")


def _spinning(
    working: list[ThreadEnd], quiet_s: float, stuck: list[StuckThreads]
) -> Verdict | None:
    """Return a verdict if all working threads run without getting anywhere."""
    if any(thread.quiet_s < quiet_s for thread in working):
        return None
    threads = counted(len(working), "thread")
    if all(thread.unmoved_s is None for thread in working):
        if any(thread.cpu_share < _SPINNING_SHARE for thread in working):
            return None
        shortest_s = min(thread.quiet_s for thread in working)
        text = (
            f"Spinning, or in a long computation: {threads} ran for {format_time(shortest_s)} "
            "without an OCALL. Only the stacks of a debug enclave can tell which."
        )
        return Verdict(state="spinning", text=text)
    if all((thread.unmoved_s or 0) >= quiet_s for thread in working):
        places = _places([group for group in stuck if group.row.state == "running"])
        text = f"Spinning: {threads} kept running{places}, and no register changed."
        return Verdict(state="spinning", text=text)
    return None


def _is_held_up(ending: Ending, locked: list[ThreadEnd], stuck: list[StuckThreads]) -> bool:
    """Tell whether the threads that wait without a time limit are more than idle workers."""
    can_take_input = any(thread.state in ("io", "running") for thread in ending.threads)
    return bool(locked) and (not can_take_input or any(group.is_in_mutex for group in stuck))


def _lightly_loaded(
    observations: Observations, ending: Ending, *, quiet_s: float
) -> Verdict | None:
    """Return a verdict if a program that `--pid` observed makes progress with little CPU time.

    OCALLs alone are no progress, since timers wake a stuck program too. It must receive and send.
    The counts of a program that sgxprof started include its start, so they cannot show that.
    """
    was_running = any(run.load and run.load.ready_s is None for run in observations.runs.all)
    threads = [thread for thread in ending.threads if thread.state != "helper"]
    if not (was_running and threads and ending.age_s):
        return None

    by_kind = observations.tally.by_kind
    if not by_kind:
        if not any(thread.state == "io" and thread.quiet_s < quiet_s for thread in threads):
            return None
        text = (
            "Working lightly, or only woken by a timer: it keeps making OCALLs between waits for "
            "input. Their kinds tell which: record as root, with perf installed."
        )
        return Verdict(state="working", text=text)

    replies = min(by_kind.get("recv", 0), by_kind.get("send", 0))
    if not replies:
        return None
    silent_s = min(thread.quiet_s for thread in threads)
    if silent_s >= max(quiet_s, _SILENT_GAPS * ending.age_s / replies):
        return None
    text = (
        f"Working, under a light load: it received and sent data {counted(replies, 'time')}, "
        "and was mostly idle in between."
    )
    return Verdict(state="working", text=text)


def _blocked(ending: Ending, locked: list[ThreadEnd], stuck: list[StuckThreads]) -> Verdict:
    """Return the verdict on a program of which no thread is at work."""
    waits_for_input = any(thread.state == "io" for thread in ending.threads)
    # Idle workers also wait without a time limit, so beside input it takes a mutex to be a deadlock.
    if locked and (not waits_for_input or any(group.is_in_mutex for group in stuck)):
        shortest_s = min(thread.quiet_s for thread in locked)
        places = _places(
            [group for group in stuck if group.row.state == "blocked" and group.waits_for_a_thread]
        )
        text = (
            f"Deadlocked: {counted(len(locked), 'thread')} waited for {format_time(shortest_s)} or "
            f"more without a time limit{places}, and none is at work."
        )
        return Verdict(state="deadlocked", text=text)
    if waits_for_input:
        text = "Waiting for input: no thread has anything else to do."
        return Verdict(state="waiting_for_input", text=text)
    return Verdict(state="sleeping", text="Sleeping: every thread is waiting for a time to pass.")


def _places(groups: list[StuckThreads]) -> str:
    """Return a phrase such as " in debit (bank.c:12) and credit (bank.c:20)", or nothing."""
    if not groups:
        return ""
    places = [group.place for group in groups[:_MOST_PLACES]]
    if len(groups) > _MOST_PLACES:
        places.append(counted(len(groups) - _MOST_PLACES, "other place"))
    return f" in {' and '.join(places)}"
