"""Finds what the working threads waited for, and how many of them ran at once.

A thread waits in an OCALL, which is a call from the enclave to the host. A worker is a thread that
runs for more than a sliver of the time. The other threads only wait for work, which is no finding.
Periods are on the clock of the run whose stacks were sampled.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from typing import TYPE_CHECKING, Literal

from msgspec.structs import replace

from ...core.timeline import RUNNING, Track
from ...core.units import format_time
from ..advice import python_threads
from ..advice.packaged import packaged_name
from ..budget import culprits
from ..observations import gil
from ..observations.observed import Observations
from ..observations.samples import Samples
from ..observations.tags import Tag
from ..result import Advice, Concurrency, Culprit, Wait
from ..runtimes.aligned_timeline import AlignedTimeline

if TYPE_CHECKING:
    from numpy import bool_
    from numpy.typing import NDArray

    from ..runtimes.aligned_timeline import Amounts

WaitKind = Literal["lock", "gil", "sleep", "io"]
# Without stacks, a thread's state tells these apart.
_WAIT_KINDS: tuple[WaitKind, ...] = ("lock", "sleep", "io")

# These are the numbers of the system calls nanosleep and clock_nanosleep, and of futex.
_SLEEP_SYSCALLS = (35, 230)
_FUTEX_SYSCALL = 202
_CELL_S = 0.1
_SHORTEST_LISTED_S = 0.005
# Locks or a lack of cores hold threads back if they wait for this share of the time that they run.
_CONTENDED_SHARE = 0.25
# A cell of time is serial if fewer threads than this run in it at once.
_SERIAL_THREADS = 1.25
# Serial work holds the threads back if it has this share of the cells.
_SERIAL_SHARE = 0.25


def kind_of(row: Samples) -> WaitKind | None:
    """Return what the OCALL with this stack waits for.

    None stands for a wait for another thread's work: on a condition, a barrier, a thread's end or
    another process's answer.
    """
    if not row.blamed or row.is_starting or row.has(Tag.THREADS | Tag.FORKING):
        return None
    if row.ocall != "futex":
        return "io"
    if row.stack.syscall in _SLEEP_SYSCALLS:
        return "sleep"
    # Gramine's own locks wait on an event, and not for a signal or for another process.
    if row.has(Tag.EVENT) and not row.has(Tag.THREAD_WAITING):
        return "lock"
    if gil.is_passing(row):
        return "gil"
    if row.stack.syscall == _FUTEX_SYSCALL and row.has(Tag.MUTEX):
        return "lock"
    return None


def tracks_of_workers(timeline: AlignedTimeline, row: Samples) -> list[Track]:
    """Return the seconds over time for which each worker waited in this stack."""
    tracks = timeline.tracks_of("waiting", row)
    kind = kind_of(row) if tracks else None
    if not kind:
        return []
    if kind in ("lock", "gil"):
        # A thread that wants a lock has work to do, however little it gets to run.
        return tracks
    return [track for track in tracks if track.thread in timeline.workers]


def find(
    timeline: AlignedTimeline, observations: Observations, period: tuple[float, float]
) -> list[Wait]:
    """Return the waits in the period, in seconds of all threads together, with the longest first."""
    if timeline.has_stacks("calls") and observations.stacks.calls:
        waits = _from_stacks(timeline, observations, period)
    else:
        waits = _from_states(timeline, period)
    without_core_s = sum(
        timeline.amount_within(track, period)
        for track in timeline.stored.named("runnable")
        if track.thread in timeline.workers
    )
    waits.append(Wait(kind="cpu", seconds=without_core_s, culprits=[]))
    start_s, end_s = period
    # The building of the first enclave belongs to a period that begins when it ends.
    length_s = end_s if start_s == timeline.built_s else end_s - start_s
    run = timeline.run
    # A timeline goes on until sgxprof has noticed the end of the run.
    if run.wall_s and not run.load:
        length_s = min(length_s, run.wall_s)
    listed = [
        replace(
            wait,
            measured_over_s=length_s,
            threads=max(len(timeline.workers), 1),
            in_timed_run=run.role == "timed" and len(timeline.recording.runs_as("timed")) == 1,
        )
        for wait in waits
        if wait.seconds >= _SHORTEST_LISTED_S
    ]
    return sorted(listed, key=lambda wait: -wait.seconds)


def _from_stacks(
    timeline: AlignedTimeline, observations: Observations, period: tuple[float, float]
) -> list[Wait]:
    stacks_by_kind: dict[WaitKind, list[tuple[Samples, float]]] = defaultdict(list)
    tracks_by_row = {row: tracks_of_workers(timeline, row) for row in observations.stacks.calls}
    all_tracks = [track for tracks in tracks_by_row.values() for track in tracks]
    # Where the host's side of an OCALL is the program's own code, running it is work and no wait.
    working = RUNNING if observations.program.has_host_code else ("inside",)
    shares = _shares_with_a_core(timeline, all_tracks, working=working)
    for row, tracks in tracks_by_row.items():
        if tracks and (kind := kind_of(row)):
            seconds = sum(
                timeline.amount_within(track, period) * shares[track.thread] for track in tracks
            )
            stacks_by_kind[kind].append((row, seconds))
    return [
        Wait(
            kind=kind,
            seconds=sum(seconds for _, seconds in stacks),
            # A thread waits for the GIL wherever it happens to be, so no function is to blame.
            culprits=[] if kind == "gil" else culprits.of_timed_calls(stacks),
        )
        for kind, stacks in stacks_by_kind.items()
    ]


def _shares_with_a_core(
    timeline: AlignedTimeline, waiting: list[Track], *, working: Collection[str]
) -> dict[int, float]:
    """Return, by thread, the share of its time in these OCALLs that is not a wait for a core.

    An OCALL lasts on while its thread has no core, and that time must not be listed twice. So a
    thread's waits get at most the time that it was neither in a `working` state nor waiting for a core.
    The share is that of all the work, so that the waits of a run's parts add up to those of the run.
    """
    period = timeline.work
    start_s, end_s = period
    waited_s: dict[int, float] = defaultdict(float)
    for track in waiting:
        waited_s[track.thread] += timeline.amount_within(track, period)
    left_s = dict.fromkeys(waited_s, end_s - start_s)
    for track in timeline.stored.named(*working, "runnable"):
        if track.thread in left_s:
            left_s[track.thread] -= timeline.amount_within(track, period)
    return {
        thread: min(max(left_s[thread], 0) / seconds, 1) if seconds else 1
        for thread, seconds in waited_s.items()
    }


def _from_states(timeline: AlignedTimeline, period: tuple[float, float]) -> list[Wait]:
    """Tell waits from idleness without stacks.

    A worker's blocked time counts if the worker also ran at about that time, or if no thread ran or
    was ready to.
    """
    import numpy as np

    stored = timeline.stored
    # The cells are those of the whole run, so that the waits of periods add up to the run's.
    edges = timeline.edges(0, stored.seconds, cell_s=_CELL_S)
    start_s, end_s = period
    edges_in_period = np.clip(edges, start_s, end_s)
    all_were_blocked = timeline.amounts(edges, *RUNNING, "runnable") == 0

    def by_cell(thread: int, names: Collection[str], edges: Amounts) -> Amounts:
        tracks = (track for track in stored.named(*names) if track.thread == thread)
        return stored.summed(tracks, edges)

    ran = {thread: by_cell(thread, RUNNING, edges) > 0 for thread in timeline.workers}
    shares_at_locks = _shares_in_turn(
        {thread: float(by_cell(thread, ["lock"], edges)[ran[thread]].sum()) for thread in ran}
    )
    seconds = dict.fromkeys(_WAIT_KINDS, 0.0)
    if timeline.is_attached:
        # Its load may be light, and a pool's thread that waits for work looks like one at a lock.
        del seconds["lock"]
    for thread in timeline.workers:
        for kind in seconds:
            blocked = by_cell(thread, [kind], edges_in_period)
            share = shares_at_locks[thread] if kind == "lock" else 1
            seconds[kind] += float(share * blocked[ran[thread]].sum())
            seconds[kind] += float(blocked[all_were_blocked].sum())
    return [Wait(kind=kind, seconds=seconds[kind], culprits=[]) for kind in seconds]


def _shares_in_turn(waited_s: dict[int, float]) -> dict[int, float]:
    """Return, by thread, the share of its waits for other threads that may be for a lock.

    Without stacks, a wait for a thread's end or for its result looks the same. But threads take turns
    at a lock. So one thread's waits count only as far as all the others together waited too.
    """
    total_s = sum(waited_s.values())
    return {
        thread: min((total_s - own_s) / own_s, 1) if own_s else 1
        for thread, own_s in waited_s.items()
    }


def concurrency(
    timeline: AlignedTimeline,
    observations: Observations,
    *,
    waits: list[Wait],
    period: tuple[float, float],
) -> Concurrency | None:
    """Return how many threads ran at once in the period, or None unless several worked."""
    threads = len(timeline.working_threads(period))
    if threads < 2:
        return None
    start_s, end_s = period
    edges = timeline.edges(start_s, end_s, cell_s=_CELL_S)
    cpu_by_cell = timeline.amounts(edges, *RUNNING)
    cpu_s = float(cpu_by_cell.sum())
    if not cpu_s:
        return None
    threads_by_cell = timeline.threads_at_once(edges)
    is_serial = (threads_by_cell < _SERIAL_THREADS) & (cpu_by_cell > 0)
    # A lock's owner that has no core makes the waits for that lock longer. While the waits for a core
    # are longer still, threads that got past the lock would only join them.
    without_core_s = sum(wait.seconds for wait in waits if wait.kind == "cpu")
    least_s = max(_CONTENDED_SHARE * cpu_s, without_core_s)
    long_waits = {wait.kind: wait for wait in waits if wait.seconds >= least_s}

    held_back_by: Literal["lock", "gil", "serial", "cores"] | None = None
    blamed: list[Culprit] = []
    if "lock" in long_waits:
        held_back_by = "lock"
        blamed = long_waits["lock"].culprits
    elif "gil" in long_waits:
        held_back_by = "gil"
    elif "cpu" in long_waits:
        held_back_by = "cores"
    elif _SERIAL_SHARE <= is_serial.mean() < 1 and not timeline.is_attached:
        held_back_by = "serial"
        blamed = _serial_culprits(timeline, observations, edges=edges, is_serial=is_serial)
    return Concurrency(
        threads=threads,
        at_once=cpu_s / float((cpu_by_cell / threads_by_cell).sum()),
        held_back_by=held_back_by,
        culprit=blamed[0] if blamed else None,
    )


def _serial_culprits(
    timeline: AlignedTimeline,
    observations: Observations,
    *,
    edges: Amounts,
    is_serial: NDArray[bool_],
) -> list[Culprit]:
    """Return the functions that ran in the cells in which one thread worked alone."""
    if not timeline.has_stacks("time"):
        return []
    return culprits.of(
        (row, float(track.between(edges, timeline.stored.seconds)[is_serial].sum()))
        for row in observations.stacks.time
        for track in timeline.tracks_of("time", row)
    )


def _with_gil_advice(pieces: list[Advice], *, concurrency: Concurrency) -> list[Advice]:
    """Return the advice, with a last piece on Python's GIL unless another names it.

    The GIL holds the native program back too, so what saves overhead comes before it.
    """
    if any(piece.id in python_threads.ADVICE_IDS for piece in pieces):
        return pieces
    on_the_gil = Advice(
        id="python_gil",
        cause="transitions",
        text=f"Python's GIL lets only {concurrency.at_once:.1f} of {concurrency.threads} threads "
        "run at once, as it does natively. Keep only the threads that block, and use processes "
        "for more cores.",
        evidence="threads waited for the GIL",
        price="each process is an enclave of its own.",
    )
    return [*pieces, on_the_gil]


def _functions_that_mostly_unlock(calls: list[Samples]) -> set[str]:
    """Return the functions most of whose OCALLs wake a thread that waits for a mutex.

    A function that ends by unlocking has left the stack by then, so its caller gets these OCALLs.
    """
    surplus: dict[str, float] = defaultdict(float)
    for row in calls:
        if frame := row.changeable:
            surplus[frame.function] += row.count if row.under("__lll_lock_wake") else -row.count
    return {function for function, count in surplus.items() if count > 0}


def with_lock_advice(
    pieces: list[Advice],
    *,
    concurrency: Concurrency | None,
    waits: list[Wait],
    calls: list[Samples],
) -> list[Advice]:
    """Return the advice, with a piece near its top on a lock that holds the threads back.

    While threads take turns, little else that is changed will show. Only the user knows how much of
    the work needs the lock, so no saving is promised. `calls` has the stacks of the OCALLs.
    """
    if concurrency and concurrency.held_back_by == "gil":
        return _with_gil_advice(pieces, concurrency=concurrency)
    if not concurrency or concurrency.held_back_by != "lock" or not concurrency.culprit:
        return pieces
    culprit = concurrency.culprit
    waited_s = sum(wait.seconds for wait in waits if wait.kind == "lock")
    remedy = f"Hold the lock in {culprits.describe(culprit)} for less, or split it"
    in_culprit = [row for row in calls if row.blamed and row.blamed[0].function == culprit.function]
    owner = packaged_name(max(in_culprit, key=lambda row: row.count)) if in_culprit else None
    if owner:
        remedy = f"Try {owner} with fewer threads, as they wait for a lock of its own"
    on_the_lock = Advice(
        id="contended_lock",
        cause="transitions",
        text=f"{remedy}: of {concurrency.threads} threads only {concurrency.at_once:.1f} run at "
        "once. Each wait and each wake-up is an OCALL too.",
        evidence=f"threads waited {format_time(waited_s)} for locks",
        function=None if owner else culprit.function,
    )
    before = []
    after = []
    lock_users = {culprit.function, *_functions_that_mostly_unlock(calls)}
    for piece in pieces:
        if piece.id == "fewer_calls" and piece.function in lock_users:
            # Those calls are the waits for the lock, and the wake-ups after them.
            continue
        if piece.error or piece.id == "more_arenas":
            before.append(piece)
        else:
            after.append(piece)
    return [*before, on_the_lock, *after]
