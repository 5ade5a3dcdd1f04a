"""Judges why a request for memory was refused, and whether a run that worked had room to spare."""

from __future__ import annotations

from collections import Counter

from ...core.memory import MemoryProfile
from ..result import Memory, RefusedMemory

# A function is blamed for the growth of memory only if it has this share of it.
_MIN_SHARE_OF_GROWTH = 0.5


def is_fragmented(refused: RefusedMemory) -> bool:
    """Says whether enough memory was free in all, but not in one piece."""
    if not refused.bytes or refused.free_bytes is None or refused.largest_free_bytes is None:
        return False
    return refused.largest_free_bytes < refused.bytes <= refused.free_bytes


def largest_request_bytes(profile: MemoryProfile) -> int:
    """Returns the size of the largest mapping that any process had at its peak."""
    peaks = [process.peak for process in profile.processes if process.peak]
    sizes = (region.bytes // max(region.count, 1) for peak in peaks for region in peak.regions)
    return max(sizes, default=0)


def _bytes_by_function(memory: Memory) -> Counter[str]:
    sizes: Counter[str] = Counter()
    for owner in memory.owners:
        # A language's heap grows in whichever function happens to run, so it goes by its own name.
        if owner.kind == "runtime" or (owner.kind == "mapping" and owner.id):
            sizes[owner.name] += owner.bytes
            continue
        for culprit in owner.culprits:
            sizes[culprit.function] += culprit.bytes
    return sizes


def grower(*, before: Memory, after: Memory) -> str | None:
    """Names what took most of the further memory that a larger enclave gave the program."""
    growth = _bytes_by_function(after) - _bytes_by_function(before)
    total_bytes = (after.peak_bytes or 0) - (before.peak_bytes or 0)
    for name, grown_bytes in growth.most_common(1):
        if grown_bytes >= _MIN_SHARE_OF_GROWTH * total_bytes > 0:
            return name
    return None
