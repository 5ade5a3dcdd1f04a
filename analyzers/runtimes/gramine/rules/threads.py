"""Gives advice on the threads and file descriptors of a program under Gramine.

An enclave has sgx.max_threads thread slots, and each thread needs one, as do Gramine's own helper
threads. EDMM is the mode in which pages, and also thread slots, are added as they are needed. An
arena is the 64 MiB heap that glibc's malloc reserves for each thread. In a piece of advice, `set`
has the manifest keys to change, and `price` is what the user gives up by that.
"""

from collections import Counter
from collections.abc import Iterator

from .....core.units import counted, format_size, manifest_size, power_of_two_above
from .....manifests.manifest import HELPER_THREADS
from ....causes import emulation, libos, malloc_arena
from ....causes.malloc_arena import ARENA_BYTES
from ....observations import evidence, samples
from ....result import Advice
from .context import GramineAdviceContext

_ARENA_MAX_KEY = "loader.env.MALLOC_ARENA_MAX"
# Gramine 1.9 starts this many host threads for an empty program, on any machine (1.7 starts 4). It
# starts two more for each thread of the program's.
_CLONES_OF_AN_EMPTY_PROGRAM = 6
# This default of sys.fds.limit is from Gramine's documentation of the manifest's syntax.
_DEFAULT_FILE_DESCRIPTORS = 900


def _thread_count(context: GramineAdviceContext) -> int:
    """Returns the number of the program's threads, or else as many as the manifest has room for."""
    return context.observations.program.threads or context.manifest.max_threads - HELPER_THREADS


def _had_one_thread_at_the_end(context: GramineAdviceContext) -> bool:
    """Says whether no process of a server had a second thread of its own when it was last seen."""
    thread_counts: set[int] = set()
    for run in context.facts.runs:
        if run.ending:
            pids = [thread.pid for thread in run.ending.threads if thread.state != "helper"]
            thread_counts.update(Counter(pids).values())
    return thread_counts == {1}


def _runs_show_no_threads(context: GramineAdviceContext) -> bool:
    """Says whether there were runs, and nothing in them suggests that the program starts threads."""
    program = context.observations.program
    if not context.facts.runs or program.threads:
        return False
    if program.in_load:
        return _had_one_thread_at_the_end(context)
    clone_counts = [run.syscalls.get("clone", 0) for run in context.facts.runs if run.syscalls]
    if clone_counts:
        return max(clone_counts) <= _CLONES_OF_AN_EMPTY_PROGRAM
    # sgxprof would have noticed threads in a run that it watched. A user's log need not show them.
    return evidence.runs_were_watched(context.facts)


def _arenas_may_not_fit(context: GramineAdviceContext) -> bool:
    """Guesses from the manifest and the log whether the enclave lacks room for all arenas."""
    threads = _thread_count(context)
    # A thread tries twice for its arena. More refusals show that it tries again at each malloc.
    if context.logged("arena_refused") > 2 * max(threads, 1):
        return True
    manifest = context.manifest
    if manifest.edmm or manifest.arena_limit is not None or _runs_show_no_threads(context):
        return False
    size_bytes = context.observations.enclave.size_bytes
    if not size_bytes or not context.knows_setting("sgx.max_threads"):
        return False
    # The main thread needs no arena, but making one takes twice its size for a moment.
    return threads > 1 and threads * ARENA_BYTES >= size_bytes


def fewer_arenas(context: GramineAdviceContext) -> Iterator[Advice]:
    """Advises one arena for all threads, if making more is slow or may fail."""
    seconds = context.seconds(malloc_arena.CREATING, malloc_arena.WITHOUT_ARENA)
    if not seconds and (context.has_time_samples or not _arenas_may_not_fit(context)):
        return
    if seconds or context.observations.program.threads or context.logged("arena_refused"):
        opening = "Make threads"
    else:
        opening = "If the program starts threads, make them"
    threads = _thread_count(context)
    estimate = (
        f"{counted(threads, 'thread')} would need {format_size(threads * ARENA_BYTES)} for them, "
        f"in an enclave of {format_size(context.observations.enclave.size_bytes or 0)}"
    )
    yield Advice(
        id="malloc_arena_max",
        cause="malloc_arena",
        text=f"{opening} share one malloc arena{context.location(malloc_arena.ID)}: glibc maps "
        "64 MiB for each, and where that fails it tries again on every malloc.",
        set={_ARENA_MAX_KEY: "1"},
        saving_s=seconds or None,
        evidence=context.evidence(malloc_arena.ID) or estimate,
        price="threads contend for one lock.",
    )


def more_arenas(context: GramineAdviceContext) -> Iterator[Advice]:
    """Advises an arena for each thread, if they are limited and threads wait for their locks."""
    seconds = context.seconds(malloc_arena.CONTENTION)
    if not seconds or context.manifest.arena_limit is None:
        return
    threads = _thread_count(context)
    changes = {_ARENA_MAX_KEY: str(threads)}
    if not context.manifest.edmm:
        enclave = context.observations.enclave
        size_bytes = enclave.size_bytes or 0
        used_bytes = enclave.peak_bytes or size_bytes
        needed_bytes = power_of_two_above(used_bytes + (threads + 1) * ARENA_BYTES)
        changes["sgx.enclave_size"] = manifest_size(max(needed_bytes, size_bytes))
    yield Advice(
        id="more_arenas",
        cause="malloc_arena",
        text="Give each thread its own arena again: they are waiting for the shared one.",
        set=changes,
        saving_s=seconds,
        evidence=context.evidence(malloc_arena.CONTENTION),
        price="64 MiB of enclave for each thread.",
    )


def _is_slot_count_known(context: GramineAdviceContext) -> bool:
    if any(run.log.thread_slots for run in context.facts.runs):
        return True
    # An excerpt of a manifest may leave the key out. One with an entry point is taken to be whole.
    telling_keys = ("sgx.max_threads", "sgx.thread_num", "libos.entrypoint")
    has_telling_key = any(context.manifest.find(key) for key in telling_keys)
    return context.knows_setting("sgx.max_threads") and has_telling_key


def thread_slots(context: GramineAdviceContext) -> Iterator[Advice]:
    """Advises more thread slots, if a thread was refused or the program has too many threads."""
    manifest = context.manifest
    slots = max((run.log.thread_slots or 0 for run in context.facts.runs), default=0)
    if context.has_manifest:
        slots = max(slots, manifest.max_threads)
    # Threads that were counted in the enclave did fit, unless EDMM added slots for them on the way.
    # So without EDMM, only a number that the user gave can show a shortage.
    threads = (
        context.observations.program.threads if manifest.edmm else context.facts.threads
    ) or 0
    needed_slots = threads + HELPER_THREADS

    text = f"Allow more threads: Gramine needs {HELPER_THREADS} of its own beside the program's."
    was_refused = bool(context.logged("no_thread_slot") or context.logged("refused_thread"))
    if was_refused and _is_slot_count_known(context):
        changes = {"sgx.max_threads": max(needed_slots, 2 * slots)}
        evidence_text = f"a thread was refused, with {slots} slots"
    elif was_refused:
        text += " Double sgx.max_threads."
        changes = {}
        evidence_text = "a thread was refused"
    else:
        is_short = context.knows_setting("sgx.max_threads") and threads and needed_slots > slots
        matters = context.facts.threads or context.seconds(libos.THREADS)
        if not (is_short and matters):
            return
        changes = {"sgx.max_threads": needed_slots}
        evidence_text = f"{threads} threads, {slots} slots"
    yield Advice(
        id="max_threads",
        cause="libos",
        text=text,
        set=changes,
        evidence=evidence_text,
        price="about 0.4 MiB of enclave for each.",
        error=was_refused or not manifest.adds_threads(context.version),
    )


def descriptors(context: GramineAdviceContext) -> Iterator[Advice]:
    """Advises a higher limit on open files, if the log shows that the program reached it."""
    if not context.logged("no_descriptor"):
        return
    changes = {}
    if context.version >= (1, 8) and context.knows_setting("sys.fds.limit"):
        limit = context.manifest.get("sys.fds.limit", _DEFAULT_FILE_DESCRIPTORS)
        changes["sys.fds.limit"] = 4 * limit
    yield Advice(
        id="fds_limit",
        cause="libos",
        text="Close files sooner, or allow more of them: sys.fds.limit (since Gramine 1.8) is "
        f"{_DEFAULT_FILE_DESCRIPTORS} unless it is set, and the host's `ulimit -n` must be higher "
        "still.",
        set=changes,
        evidence="a call failed with EMFILE (too many open files)",
        error=True,
    )


def openmp_threads(context: GramineAdviceContext) -> Iterator[Advice]:
    """Advises half as many threads, if OpenMP chose their number and waking them costs time."""
    threads = context.observations.program.threads or 0
    waking_s = context.seconds(emulation.SYSCALL, libos.LOCKS, libos.THREADS)
    if not waking_s or threads <= 2 or context.manifest.env("OMP_NUM_THREADS"):
        return
    stacks = context.observations.stacks
    frames = samples.distinct_frames([*stacks.time, *stacks.calls])
    if any(frame.module.startswith(("libgomp", "libiomp")) for frame in frames):
        yield Advice(
            id="omp_num_threads",
            cause="emulation",
            text="Set OpenMP's thread count in the manifest, and try fewer: the host's variable "
            "does not reach the enclave, and each thread's sleeping and waking is expensive.",
            set={"loader.env.OMP_NUM_THREADS": str(threads // 2)},
            evidence=f"OpenMP chose {threads} threads by itself",
            price="less parallelism.",
        )


def thread_churn(context: GramineAdviceContext) -> Iterator[Advice]:
    """Advises a pool of threads, if starting and ending them costs time."""
    if seconds := context.seconds(libos.THREADS):
        # Gramine starts a helper thread with each thread of the program's.
        started = context.observations.tally.by_kind.get("clone_thread", 0) // 2
        yield Advice(
            id="thread_churn",
            cause="libos",
            text=f"Keep a pool of threads{context.location(libos.THREADS)}: each new one costs a "
            "pipe, a helper thread and a TLS handshake.",
            saving_s=seconds,
            evidence=f"about {counted(started, 'thread')} started",
        )
