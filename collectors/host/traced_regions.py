"""Turns the peaks of a native run's processes into the memory profile that a recording stores."""

from __future__ import annotations

from collections import Counter

from ...core.memory import Allocations, MemoryProfile, ProcessMemory, Region, RegionKind, Snapshot
from ...core.stacks import Frame, ProfileBuilder
from ..stacks.heap_samples import HeapSamples, without_helper
from ..stacks.naming import Namer
from .address_space import Request
from .traced_mappings import MappedProcess, TracedMappings

# A script may start processes without end. The first is kept, and those with the highest peaks.
_MOST_PROCESSES = 64
_GLIBC_FILES = ("libc.so.", "libc-2.")


def _is_mapped_by_malloc(frames: list[Frame]) -> bool:
    """Says whether malloc made an anonymous mapping, which nothing else in glibc does for itself.

    A packaged glibc has no names for malloc's inner functions, and a static program has no glibc.
    """
    functions = [frame for frame in frames if not frame.inlined][-2:]
    if len(functions) == 2 and all(frame.module.startswith(_GLIBC_FILES) for frame in functions):
        return True
    return any(frame.function.startswith(("sysmalloc", "mremap_chunk")) for frame in functions)


class _Stacks:
    """Names the unwinder's stacks, and keeps only the frames of those that are asked for."""

    def __init__(self, namer: Namer) -> None:
        self.kept = ProfileBuilder()
        self._namer = namer
        self._all_frames = namer.builder.build().frames

    def _indexes(self, stack: int | None) -> tuple[int, ...]:
        return () if stack is None else next(self._namer.stacks(stack, 1)).stack.frames

    def frames(self, stack: int | None) -> list[Frame]:
        return [self._all_frames[index] for index in self._indexes(stack)]

    def keep(self, stack: int | None) -> tuple[int, ...]:
        """Returns a stack as indexes of the kept frames, without those of the heap's helper."""
        indexes = without_helper(self._indexes(stack), self._all_frames)
        return tuple(self.kept.frame(self._all_frames[index]) for index in indexes)


def _regions(process: MappedProcess, stacks: _Stacks) -> list[Region]:
    peak = process.peak
    bytes_by_request = Counter[Request]()
    for piece in peak.pieces:
        if piece.enclave_bytes:
            bytes_by_request[piece.request] += piece.enclave_bytes
    regions: dict[tuple[RegionKind, str, tuple[int, ...]], Region] = {}
    for request, size_bytes in bytes_by_request.items():
        kind = request.kind
        if kind == "mapping" and _is_mapped_by_malloc(stacks.frames(request.stack)):
            kind = "heap"
        indexes = stacks.keep(request.stack)
        empty = Region(
            kind=kind, name=request.name, frames=indexes, bytes=0, touched_bytes=0, count=0
        )
        region = regions.setdefault((kind, request.name, indexes), empty)
        region.bytes += size_bytes
        region.count += 1
        touched_bytes = peak.touched_bytes.get(request)
        if touched_bytes is None or region.touched_bytes is None:
            region.touched_bytes = None
        else:
            touched_bytes = max(touched_bytes, process.used_before_clearing.get(request, 0))
            region.touched_bytes += min(touched_bytes, size_bytes)
    return sorted(regions.values(), key=lambda region: -region.bytes)


def _allocations(process: MappedProcess, stacks: _Stacks, heap: HeapSamples) -> list[Allocations]:
    """Returns malloc's blocks at the peak, with the old copy of one that realloc was moving."""
    allocations = heap.at_peak(process.pid, stacks.keep)
    for piece in process.peak.moving:
        stack = piece.request.stack
        if allocations and _is_mapped_by_malloc(stacks.frames(stack)):
            old_copy = Allocations(frames=stacks.keep(stack), bytes=piece.enclave_bytes, samples=1)
            allocations.append(old_copy)
    return allocations


def _describe(process: MappedProcess, stacks: _Stacks, heap: HeapSamples) -> ProcessMemory:
    peak = Snapshot(
        at_s=process.peak.at_s,
        total_bytes=process.peak_bytes,
        regions=_regions(process, stacks),
        allocations=_allocations(process, stacks, heap),
    )
    return ProcessMemory(
        pid=process.pid, command=process.command, peak=peak, points=process.points.points
    )


def memory_profile(mappings: TracedMappings, namer: Namer) -> MemoryProfile:
    processes = list(mappings.processes.values())
    largest = sorted(processes[1:], key=lambda process: -process.peak_bytes)
    left_out = set(largest[_MOST_PROCESSES - 1 :])
    stacks = _Stacks(namer)
    profile = MemoryProfile(
        processes=[
            _describe(process, stacks, mappings.heap)
            for process in processes
            if process not in left_out
        ]
    )
    profile.frames = stacks.kept.build().frames
    if left_out:
        profile.warnings.append(
            f"Of the {len(processes):,} processes, the memory of the {len(left_out):,} smallest "
            "is left out."
        )
    return profile
