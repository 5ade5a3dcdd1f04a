"""Finds how deep the stacks of a process's threads have ever been, from a few of their pages.

A stack is used from its top, and seldom far, so an even sample of its pages would miss its depth.
It is divided into runs of pages, each as long as all above it, and the first page of a run stands
for that run. An estimate is therefore up to twice the depth.

glibc clears the stack of a thread that ends, and keeps it for a later thread. So a stack is also
read just before that, and its depth is remembered.
"""

from __future__ import annotations

import mmap
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from .board import VMA_INTERNAL, ListedMapping

MAP_STACK = 0x20000


@dataclass(kw_only=True)
class StackDepth:
    comment: str  # This tells the mapping from a later one at the same address.
    bytes: int = 0


def is_thread_stack(mapping: ListedMapping) -> bool:
    if mapping.file or mapping.flags & VMA_INTERNAL:
        return False
    is_named_so = mapping.comment == "stack" or bool(mapping.flags & MAP_STACK)
    return is_named_so and bool(mapping.protection & mmap.PROT_WRITE)


def _runs(size_bytes: int) -> Iterator[tuple[int, int]]:
    """Yields the distances from a stack's top at which each run begins and ends."""
    above_bytes = 0
    while above_bytes < size_bytes:
        depth_bytes = min(max(2 * above_bytes, mmap.PAGESIZE), size_bytes)
        yield above_bytes, depth_bytes
        above_bytes = depth_bytes


class StackDepths:
    """The depths of one process's stacks. `deepest_bytes` includes those that it has no more."""

    def __init__(self, is_touched: Callable[[int], bool]) -> None:
        """`is_touched` says whether the page at an address is in use."""
        self.deepest_bytes = 0
        self._is_touched = is_touched
        self._by_top: dict[int, StackDepth] = {}

    def of(self, stack: ListedMapping) -> StackDepth:
        """Returns the depth of a stack, which each later `look` at it keeps up to date."""
        known = self._by_top.get(stack.end)
        if not known or known.comment != stack.comment:
            known = self._by_top[stack.end] = StackDepth(comment=stack.comment)
        return known

    def look(self, stack: ListedMapping) -> int:
        """Reads a stack from its bottom up to its known depth, and returns how many pages it read."""
        known = self.of(stack)
        pages_read = 0
        for above_bytes, depth_bytes in reversed(list(_runs(stack.size))):
            if depth_bytes <= known.bytes:
                break
            pages_read += 1
            if self._is_touched(stack.end - above_bytes - mmap.PAGESIZE):
                known.bytes = depth_bytes
        self.deepest_bytes = max(self.deepest_bytes, known.bytes)
        return pages_read
