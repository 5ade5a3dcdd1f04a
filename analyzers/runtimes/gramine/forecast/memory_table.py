"""Turns the memory profile of a native run into that which the program would have under Gramine.

The native profile has stacks at the enclave's size already. It lacks Gramine's own memory, and it
has each arena, the 64 MiB that glibc's malloc reserves for a further thread, only as far as malloc
has used it. A region's `count` is then the number of such reservations.
"""

from __future__ import annotations

from msgspec.structs import replace

from .....core.memory import MemoryProfile, ProcessMemory, Region, Snapshot
from .....core.trace import Trace
from .....manifests.manifest import Manifest
from ....causes.malloc_arena import ARENA_BYTES
from ..figures import GRAMINE_BYTES
from . import memory, temporary


def _gramines_regions(trace: Trace | None, manifest: Manifest) -> list[Region]:
    """Returns what Gramine adds to each process. It is an allowance, and is taken to be all used."""
    sizes = {"LibOS": memory.LIBOS_HEAP_BYTES}
    if trace and not manifest.data:
        sizes["tmpfs"] = temporary.tmpfs_bytes(temporary.temporary_folders(trace))
    return [
        Region(kind="runtime", name=name, bytes=size_bytes, touched_bytes=size_bytes)
        for name, size_bytes in sizes.items()
        if size_bytes
    ]


def needed_bytes(native: MemoryProfile, trace: Trace | None, manifest: Manifest) -> int:
    """Returns the most that any process would need. Arenas count only as far as they are used."""
    peaks = [process.peak.total_bytes for process in native.processes if process.peak]
    return max(peaks, default=0) + sum(own.bytes for own in _gramines_regions(trace, manifest))


def in_enclave(
    native: MemoryProfile, trace: Trace | None, manifest: Manifest, *, enclave_bytes: int
) -> MemoryProfile:
    """Returns the profile for an enclave of a size. Without a manifest, it is the template's."""
    own = _gramines_regions(trace, manifest)
    arena_limit = memory.arena_limit(manifest)  # 0 is no limit.
    processes = [
        _process_in_enclave(process, own=own, arena_limit=arena_limit, enclave_bytes=enclave_bytes)
        for process in native.processes
    ]
    return replace(native, processes=processes, enclave_bytes=enclave_bytes)


def _process_in_enclave(
    process: ProcessMemory, *, own: list[Region], arena_limit: int | None, enclave_bytes: int
) -> ProcessMemory:
    if not process.peak:
        return process
    own_bytes = sum(region.bytes for region in own)
    peak = replace(
        process.peak,
        regions=[*process.peak.regions, *own],
        total_bytes=process.peak.total_bytes + own_bytes,
    )
    peak = _with_arenas(peak, arena_limit=arena_limit, enclave_bytes=enclave_bytes)
    added_bytes = peak.total_bytes - process.peak.total_bytes
    points = [
        replace(point, total_bytes=point.total_bytes + added_bytes) for point in process.points
    ]
    return replace(process, peak=peak, points=points)


def _with_arenas(peak: Snapshot, *, arena_limit: int | None, enclave_bytes: int) -> Snapshot:
    """Gives their whole size to the arenas that are allowed and fit. The others join the heap."""
    total_bytes = peak.total_bytes
    made: set[str] = set()
    regions = []
    for region in peak.regions:
        if region.kind != "arena":
            regions.append(region)
            continue
        unused_bytes = region.count * ARENA_BYTES - region.bytes
        is_allowed = not arena_limit or len(made | {region.name}) < arena_limit
        # Making an arena takes twice its size for a moment.
        fits = total_bytes + unused_bytes + ARENA_BYTES + GRAMINE_BYTES <= enclave_bytes
        if is_allowed and fits:
            made.add(region.name)
            total_bytes += unused_bytes
            regions.append(replace(region, bytes=region.bytes + unused_bytes))
        else:
            regions.append(replace(region, kind="heap", name=""))
    allocations = peak.allocations
    if not made:
        allocations = [replace(blocks, in_arena=False) for blocks in allocations]
    return replace(peak, total_bytes=total_bytes, regions=regions, allocations=allocations)
