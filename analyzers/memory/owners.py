"""Divides the address space of a process among its owners, so that no byte has two.

The heap is one owner, and so are all of malloc's arenas, all stacks, all files and the enclave's
runtime. Each well-known reservation, such as the JVM's heap, is one. Other anonymous mappings have
one owner for each function that asked for them.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from ...core.memory import Allocations, Region, RegionKind, Snapshot
from ..result import MemoryOwner, MemoryPart
from . import reservations
from .reservations import Reservation
from .stacks import Indexes, Stacks

_NAMES: dict[RegionKind, str] = {
    "heap": "the heap",
    "mapping": "anonymous mappings",
    "file": "mapped files",
    "runtime": "the enclave's runtime",
}
_KINDS_WITH_PARTS = ("arena", "stack", "file", "runtime")
# A mapped file is copied into the enclave whole, and none of the runtime's memory is to be had.
_KINDS_USED_IN_FULL = ("file", "runtime")
# The name of a region that holds the variables of a binary begins with this one's name.
_STATIC_DATA = Reservation(id="static_data", name="static data")
_MOST_PARTS = 64


@dataclass
class Holding:
    """The regions of one owner, and the blocks that malloc has given out of them."""

    kind: RegionKind
    reservation: Reservation | None
    regions: list[Region] = field(default_factory=list)
    # This is None unless malloc's callers were sampled, and these regions are malloc's.
    allocations: list[Allocations] | None = None

    @property
    def name(self) -> str:
        return self.reservation.name if self.reservation else _NAMES[self.kind]

    @property
    def bytes(self) -> int:
        return sum(region.bytes for region in self.regions)

    def bytes_by_stack(self) -> list[tuple[Indexes, int]]:
        """Returns who asked for the bytes. What malloc holds and has not given out is left out."""
        if self.allocations is None:
            return [(region.frames, region.bytes) for region in self.regions]
        # The sizes of allocations are estimates, whose sum may exceed the memory that holds them.
        estimated_bytes = sum(blocks.bytes for blocks in self.allocations)
        held_bytes = min(self.bytes, estimated_bytes)
        return [
            (blocks.frames, blocks.bytes * held_bytes // estimated_bytes)
            for blocks in self.allocations
            if blocks.bytes
        ]


def of_snapshot(stacks: Stacks, snapshot: Snapshot) -> list[MemoryOwner]:
    """Returns the owners of a process's memory, with the largest first."""
    return [_describe(stacks, holding) for holding in holdings(stacks, snapshot)]


def holdings(stacks: Stacks, snapshot: Snapshot) -> list[Holding]:
    """Sorts the regions and the allocations by their owners, with the largest owner first."""
    by_owner: dict[tuple[object, ...], Holding] = {}
    regions = [region for region in snapshot.regions if region.bytes]
    for region, reservation in zip(regions, reservations.of_regions(stacks, regions), strict=True):
        culprit = None
        if region.kind == "mapping" and region.name.startswith(_STATIC_DATA.name):
            reservation = _STATIC_DATA
        elif region.kind == "mapping" and not reservation:
            culprit = stacks.culprit_key(region.frames)
        holding = by_owner.setdefault(
            (region.kind, reservation, culprit), Holding(kind=region.kind, reservation=reservation)
        )
        holding.regions.append(region)

    if snapshot.allocations:
        for holding in by_owner.values():
            if holding.kind in ("heap", "arena"):
                is_arena = holding.kind == "arena"
                holding.allocations = [
                    blocks for blocks in snapshot.allocations if blocks.in_arena == is_arena
                ]
    return sorted(by_owner.values(), key=lambda holding: -holding.bytes)


def touched_bytes(regions: Iterable[Region]) -> int | None:
    """Returns the bytes that were really used, or None if that is unknown for any region."""
    total_bytes = 0
    for region in regions:
        if region.touched_bytes is not None:
            total_bytes += min(region.touched_bytes, region.bytes)
        elif region.kind in _KINDS_USED_IN_FULL:
            total_bytes += region.bytes
        else:
            return None
    return total_bytes


def _describe(stacks: Stacks, holding: Holding) -> MemoryOwner:
    bytes_by_stack = holding.bytes_by_stack()
    allocated_bytes = None
    if holding.allocations is not None:
        allocated_bytes = sum(size_bytes for _, size_bytes in bytes_by_stack)
    reservation = holding.reservation
    has_parts = holding.kind in _KINDS_WITH_PARTS or reservation == _STATIC_DATA
    parts = _parts(holding.regions) if has_parts else []
    return MemoryOwner(
        kind=holding.kind,
        bytes=holding.bytes,
        touched_bytes=touched_bytes(holding.regions),
        culprits=stacks.culprits(bytes_by_stack, holding.bytes),
        name=holding.name,
        count=len(parts)
        + sum(region.count for region in holding.regions if not (parts and region.name)),
        id=reservation.id if reservation else None,
        flag=reservation.flag if reservation else None,
        allocated_bytes=allocated_bytes,
        parts=parts[:_MOST_PARTS],
    )


def _parts(regions: list[Region]) -> list[MemoryPart]:
    """Returns the arenas, stacks or files that have a name, with the largest first."""
    by_name: dict[str, list[Region]] = defaultdict(list)
    for region in regions:
        if region.name:
            by_name[region.name].append(region)
    parts = [
        MemoryPart(
            name=name,
            bytes=sum(region.bytes for region in named),
            touched_bytes=touched_bytes(named),
        )
        for name, named in by_name.items()
    ]
    return sorted(parts, key=lambda part: -part.bytes)
