"""Advice on threads and processes."""

from collections.abc import Iterator

from .....core.units import counted, format_size, manifest_size, power_of_two_above
from .....manifests.manifest import HELPER_THREADS
from ....causes import (
    emulation,
    fork,
    libos,
    malloc_arena,
)
from ....causes.malloc_arena import ARENA_BYTES
from ....observations import evidence, samples
from ....result import Advice
from .context import GramineAdviceContext

_ARENA_MAX = "loader.env.MALLOC_ARENA_MAX"
# Gramine 1.9 starts this many threads for an empty program (1.7 starts 4), and two for each of the
# program's.
_OWN_CLONES = 6
_DEFAULT_DESCRIPTORS = 900


def arenas(case: GramineAdviceContext) -> Iterator[Advice]:
    seen, manifest = case.observations, case.manifest
    size, limited = seen.enclave.size_bytes or 0, manifest.arena_limit is not None
    threads = seen.program.threads or manifest.max_threads - HELPER_THREADS
    # The main thread needs none, but making one takes twice its size for a moment.
    crowded = (
        case.knows("sgx.max_threads")
        and not manifest.edmm
        and size
        and threads > 1
        and threads * ARENA_BYTES >= size
    )
    seconds = case.seconds(malloc_arena.CREATING, malloc_arena.WITHOUT_ARENA)
    clones = [run.syscalls.get("clone", 0) for run in case.facts.runs if run.syscalls]
    # A recording that did not count threads is no sign of any. A manifest alone has nothing better.
    counted_none = max(clones, default=0) <= _OWN_CLONES and (
        clones or evidence.runs_were_watched(case.facts)
    )
    alone = (
        bool(case.facts.runs)
        and not seen.program.in_load
        and not seen.program.threads
        and counted_none
    )
    suspect = (crowded and not (limited or alone)) or case.logged("arena_refused") > 2 * max(
        threads, 1
    )
    if seconds or (suspect and not case.profiled):
        fit = (
            f"{counted(threads, 'thread')} would need {format_size(threads * ARENA_BYTES)} for them"
        )
        known = seconds or seen.program.threads or case.logged("arena_refused")
        make = "Make threads" if known else "If the program starts threads, make them"
        yield Advice(
            "malloc_arena_max",
            "malloc_arena",
            f"{make} share one malloc arena{case.where(malloc_arena.ID)}: glibc maps 64 MiB "
            "for each, and where that fails it tries again on every malloc.",
            {_ARENA_MAX: "1"},
            seconds or None,
            evidence=case.because(malloc_arena.ID)
            or f"{fit}, in an enclave of {format_size(size)}",
            price="threads contend for one lock.",
        )
    if limited and (seconds := case.seconds(malloc_arena.CONTENTION)):
        needed = power_of_two_above((seen.enclave.peak_bytes or size) + (threads + 1) * ARENA_BYTES)
        yield Advice(
            "more_arenas",
            "malloc_arena",
            "Give each thread its own arena again: they are waiting for the shared one.",
            {_ARENA_MAX: str(threads)}
            | ({} if manifest.edmm else {"sgx.enclave_size": manifest_size(max(needed, size))}),
            seconds,
            evidence=case.because(malloc_arena.CONTENTION),
            price="64 MiB of enclave for each thread.",
        )


def thread_slots(case: GramineAdviceContext) -> Iterator[Advice]:
    seen, slots = case.observations, case.manifest.max_threads
    refused = case.logged("no_thread_slot") or case.logged("refused_thread")
    slots = max([slots * case.knows(), *(run.log.thread_slots or 0 for run in case.facts.runs)])
    is_set = case.manifest.find("sgx.max_threads") or case.manifest.find("sgx.thread_num")
    is_known = any(run.log.thread_slots for run in case.facts.runs) or (
        case.knows("sgx.max_threads") and (is_set or case.manifest.find("libos.entrypoint"))
    )
    # A measured count has its helpers in it, and fitted, unless EDMM added slots on the way.
    threads = seen.program.threads if case.manifest.edmm else case.facts.threads
    short = case.knows("sgx.max_threads") and threads and threads + HELPER_THREADS > slots
    if refused or (short and (case.facts.threads or case.seconds(libos.THREADS))):
        wanted = max((threads or 0) + HELPER_THREADS, 2 * slots if refused else 0)
        yield Advice(
            "max_threads",
            "libos",
            f"Allow more threads: Gramine needs {HELPER_THREADS} of its own beside the program's."
            + " Double sgx.max_threads." * bool(refused and not is_known),
            {"sgx.max_threads": wanted} if is_known or not refused else {},
            evidence=f"a thread was refused{f', with {slots} slots' * bool(is_known)}"
            if refused
            else f"{threads} threads, {slots} slots",
            price="about 0.4 MiB of enclave for each.",
            error=bool(refused) or not case.manifest.adds_threads(case.version),
        )


def descriptors(case: GramineAdviceContext) -> Iterator[Advice]:
    if case.logged("no_descriptor"):
        limit = case.manifest.get("sys.fds.limit", _DEFAULT_DESCRIPTORS)
        is_known = case.version >= (1, 8) and case.knows("sys.fds.limit")
        yield Advice(
            "fds_limit",
            "libos",
            "Close files sooner, or allow more of them: sys.fds.limit (since Gramine 1.8) is "
            f"{_DEFAULT_DESCRIPTORS} unless it is set, and the host's `ulimit -n` must be higher still.",
            {"sys.fds.limit": 4 * limit} if is_known else {},
            evidence="a call failed with EMFILE (too many open files)",
            error=True,
        )


def openmp_threads(case: GramineAdviceContext) -> Iterator[Advice]:
    seen = case.observations
    waits_s = case.seconds(emulation.SYSCALL) + case.seconds(libos.LOCKS, libos.THREADS)
    if not waits_s or (seen.program.threads or 0) <= 2 or case.manifest.env("OMP_NUM_THREADS"):
        return
    frames = samples.distinct_frames([*seen.stacks.time, *seen.stacks.calls])
    if any(frame.module.startswith(("libgomp", "libiomp")) for frame in frames):
        yield Advice(
            "omp_num_threads",
            "emulation",
            "Set OpenMP's thread count in the manifest, and try fewer: the host's variable does "
            "not reach the enclave, and each thread's sleeping and waking is expensive.",
            {"loader.env.OMP_NUM_THREADS": str((seen.program.threads or 0) // 2)},
            evidence=f"OpenMP chose {seen.program.threads} threads by itself",
            price="less parallelism.",
        )


def churn(case: GramineAdviceContext) -> Iterator[Advice]:
    if seconds := case.seconds(libos.THREADS):
        started = case.observations.tally.by_kind.get("clone_thread", 0) // 2  # each has a helper
        yield Advice(
            "thread_churn",
            "libos",
            f"Keep a pool of threads{case.where(libos.THREADS)}: each new one costs a pipe, "
            "a helper thread and a TLS handshake.",
            saving_s=seconds,
            evidence=f"about {counted(started, 'thread')} started",
        )


def forks(case: GramineAdviceContext) -> Iterator[Advice]:
    if seconds := case.seconds(fork.ID):
        yield Advice(
            "avoid_fork",
            "fork",
            f"Use threads or a long-lived worker instead of forking{case.where(fork.ID)}: each "
            "child is a new enclave.",
            saving_s=seconds,
            evidence=case.because(fork.ID),
            price="the work is no longer isolated in a process.",
        )
