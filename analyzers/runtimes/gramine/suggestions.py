"""Suggests to `tune` what only a trial can judge: libraries, exitless workers, and pinning.

Gramine's performance guide recommends these, but no recording tells what they would save. So each is
suggested where the recording shows the trouble that it addresses, and has no predicted gain.
In exitless mode, *workers* are host threads that make the enclave's OCALLs for it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ....manifests.manifest import Manifest
from ....manifests.preloading import Preload
from ...result import Explanation
from .rules.calls import MAX_EXITLESS_WORKERS
from .tuning import EXITLESS, SMALLEST_GAIN, Candidate

# The functions in which glibc's malloc spends its time, from its malloc/malloc.c.
_MALLOC_FUNCTIONS = frozenset(
    ("malloc", "calloc", "realloc", "free", "cfree", "malloc_consolidate", "unlink_chunk")
) | {"_int_malloc", "_int_realloc", "_int_free", "_int_free_chunk", "_int_free_merge_chunk"}


@dataclass(frozen=True, kw_only=True)
class Equipment:
    """What the machine has to offer."""

    preloads: Sequence[Preload] = ()
    # The NUMA nodes that the program may use. Each lists its cores, and each core its CPUs.
    nodes: Sequence[Sequence[Sequence[int]]] = ()
    may_pin: bool = True  # It is false if the user's command chooses its CPUs itself.

    @property
    def cpu_count(self) -> int:
        return sum(len(core) for node in self.nodes for core in node)


def suggest(result: Explanation, manifest: Manifest, equipment: Equipment) -> Iterator[Candidate]:
    """Yields the candidates for the program that `result` explains, which ran under `manifest`."""
    yield from _libraries(result, equipment)
    yield from _exitless_workers(result, manifest, equipment)
    if equipment.may_pin and equipment.nodes:
        yield from _pinnings(result, manifest, equipment)


def _share_of_run(result: Explanation, cause_id: str) -> float:
    seconds = sum(cause.seconds for cause in result.causes if cause.id == cause_id)
    return seconds / result.wall_s.sgx if result.wall_s.sgx else 0


def _is_malloc_slow(result: Explanation) -> bool:
    """Its arenas, its own code, or the blocks that it maps anew take enough time for a gain."""
    own_share = sum(
        hotspot.share
        for hotspot in result.hotspots
        if hotspot.module == "libc.so.6"
        and hotspot.function.removeprefix("__libc_").partition(".")[0] in _MALLOC_FUNCTIONS
    )
    # This advice has keys to set only where it is malloc that maps the blocks.
    maps_anew = any(advice.id == "reuse_memory" and advice.set for advice in result.advice)
    return maps_anew or own_share + _share_of_run(result, "malloc_arena") >= SMALLEST_GAIN


def _libraries(result: Explanation, equipment: Equipment) -> Iterator[Candidate]:
    libgomp = next((advice for advice in result.advice if advice.id == "patched_libgomp"), None)
    for preload in equipment.preloads:
        if preload.role == "malloc" and _is_malloc_slow(result):
            yield Candidate(id=preload.name, changes={}, preload=preload, cause="malloc_arena")
        elif preload.role == "openmp" and libgomp:
            yield Candidate(
                id=preload.name,
                changes={},
                preload=preload,
                predicted_s=libgomp.saving_s,
                cause=libgomp.cause,
            )


def _threads_at_once(result: Explanation) -> int:
    return math.ceil(result.concurrency.at_once) if result.concurrency else 1


def _exitless_workers(
    result: Explanation, manifest: Manifest, equipment: Equipment
) -> Iterator[Candidate]:
    """Suggests a worker for each thread that there was, and one for each that there could be.

    A blocked call holds its worker, so with fewer workers than threads a program can hang.
    """
    if _share_of_run(result, "transitions") < SMALLEST_GAIN:
        return
    # While a thread waits for its call it spins, and so its worker needs another CPU.
    if equipment.cpu_count < 2 * _threads_at_once(result):
        return
    counts = [manifest.max_threads]
    # The table of threads has Gramine's own too. One more is started briefly for each new pipe.
    if result.threads and len(result.threads) + 1 < manifest.max_threads:
        counts.insert(0, len(result.threads) + 1)
    for workers in counts:
        if workers <= MAX_EXITLESS_WORKERS:
            yield Candidate(id="exitless_workers", changes={EXITLESS: workers}, cause="transitions")


def _pinnings(result: Explanation, manifest: Manifest, equipment: Equipment) -> Iterator[Candidate]:
    """Suggests ever smaller sets of CPUs, as long as the threads that run at once have one each."""
    concurrency = result.concurrency
    if concurrency and concurrency.held_back_by == "cores":
        return
    workers_per_thread = 1 if manifest.rpc_threads else 0
    needed_cpus = _threads_at_once(result) * (1 + workers_per_thread)
    cores = max(equipment.nodes, key=len)
    cpus_of_node = sorted(cpu for core in cores for cpu in core)
    if len(equipment.nodes) > 1 and needed_cpus <= len(cpus_of_node):
        yield Candidate(id="pin_node", changes={}, cpus=tuple(cpus_of_node))
    if not concurrency:
        return
    one_cpu_per_core = sorted(core[0] for core in cores)
    if concurrency.held_back_by in ("lock", "gil"):
        # Threads that take turns gain nothing from more cores, and pay to wake each other there.
        # The share of a core that is left over is mostly spent on just that.
        turns = max(round(concurrency.at_once), 1) * (1 + workers_per_thread)
        if turns <= len(cores) and turns < equipment.cpu_count:
            yield Candidate(id="pin_cores", changes={}, cpus=tuple(one_cpu_per_core[:turns]))
    elif needed_cpus <= len(cores) < len(cpus_of_node):
        yield Candidate(id="pin_cores", changes={}, cpus=tuple(one_cpu_per_core))
