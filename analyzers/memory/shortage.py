"""Judges why a request for memory was refused, and whether a run that worked had room to spare."""

from __future__ import annotations

from collections import Counter

from ...core.memory import MemoryProfile
from ..result import Memory

# An enclave with a smaller share free is called full, since some gaps are always left over.
_MIN_FREE_SHARE = 0.2
_FIXED_RESERVATIONS = ("jvm_class_space", "jvm_code_cache", "go_page_summaries", "v8_wasm")
# In a shorter run, the program's start and its exit can look like a level stretch.
_MIN_SECONDS_TO_LEVEL_OFF = 1
# A function is blamed for the growth of memory only if it has this share of it.
_MIN_SHARE_OF_GROWTH = 0.5


def is_fragmented(memory: Memory) -> bool:
    """Says whether much memory was free, and enough for the refused request, but not in one piece."""
    refused = memory.refused
    if not (refused and refused.bytes and refused.free_bytes) or refused.largest_free_bytes is None:
        return False
    if refused.free_bytes < _MIN_FREE_SHARE * (memory.enclave_bytes or 0):
        return False
    return refused.largest_free_bytes < refused.bytes <= refused.free_bytes


def largest_request_bytes(profile: MemoryProfile) -> int:
    """Returns the size of the largest mapping that any process had at its peak."""
    peaks = [process.peak for process in profile.processes if process.peak]
    sizes = (region.bytes // max(region.count, 1) for peak in peaks for region in peak.regions)
    return max(sizes, default=0)


def fixed_bytes(memory: Memory) -> int:
    """Returns what the program would reserve in an enclave of any size. The rest may adapt to it."""
    return sum(owner.bytes for owner in memory.owners if owner.id in _FIXED_RESERVATIONS)


def has_levelled_off(memory: Memory) -> bool:
    """Says whether the program went on working for a while once its memory had stopped growing."""
    if not (memory.growth and memory.growth.shape in ("levels_off", "flat") and memory.over_time):
        return False
    return memory.over_time[-1].at_s - memory.over_time[0].at_s >= _MIN_SECONDS_TO_LEVEL_OFF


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
