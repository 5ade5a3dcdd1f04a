"""Flattens a memory profile into the rows of the DataFrames that docs/python.md describes."""

from __future__ import annotations

from collections.abc import Iterator

from .memory import MemoryProfile, Snapshot

Row = tuple[object, ...]

REGION_COLUMNS = ("pid", "moment", "kind", "name", "bytes", "touched_bytes", "count", "stack")
ALLOCATION_COLUMNS = ("pid", "moment", "bytes", "samples", "stack")
POINT_COLUMNS = ("pid", "at_s", "total_bytes", "malloc_bytes")


def _snapshots(profile: MemoryProfile) -> Iterator[tuple[int, str, Snapshot]]:
    for process in profile.processes:
        if process.peak:
            yield process.pid, "peak", process.peak
        if process.refused:
            yield process.pid, "refusal", process.refused.snapshot


def _functions(profile: MemoryProfile, stack: tuple[int, ...]) -> tuple[str, ...]:
    return tuple(profile.frames[index].function for index in stack)


def regions(profile: MemoryProfile | None) -> list[Row]:
    if not profile:
        return []
    return [
        (
            pid,
            moment,
            region.kind,
            region.name,
            region.bytes,
            region.touched_bytes,
            region.count,
            _functions(profile, region.frames),
        )
        for pid, moment, snapshot in _snapshots(profile)
        for region in snapshot.regions
    ]


def allocations(profile: MemoryProfile | None) -> list[Row]:
    if not profile:
        return []
    return [
        (pid, moment, blocks.bytes, blocks.samples, _functions(profile, blocks.frames))
        for pid, moment, snapshot in _snapshots(profile)
        for blocks in snapshot.allocations
    ]


def points(profile: MemoryProfile | None) -> list[Row]:
    if not profile:
        return []
    return [
        (process.pid, point.at_s, point.total_bytes, point.malloc_bytes)
        for process in profile.processes
        for point in process.points
    ]
