"""Estimates how much of each mapping a program has used, from a sample of its pages.

Gramine clears a mapping as it makes it, so neither the kernel nor the processor can tell which
pages the program went on to use. A page therefore counts as "touched" if it holds a byte that is
not zero. With EDMM, a page that was never added cannot be read, and is untouched too. What is read
is compared with zeros and dropped at once.
"""

from __future__ import annotations

import bisect
import mmap
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from .board import VMA_INTERNAL, ListedMapping
from .stack_depths import StackDepth, StackDepths, is_thread_stack

# However small a stack's mappings are beside the others, they get this part of the sample.
_LEAST_PARTS = 64
# An enclave is slow to read, and most pages that are in use show it within this many bytes.
_FIRST_BYTES = 64
_ZEROS = bytes(mmap.PAGESIZE)

# Such a function takes an address and a size, and may raise OSError.
Read = Callable[[int, int], bytes]


class _Sample(NamedTuple):
    address: int
    mapping: int  # This is its index in the list.
    weight_bytes: int


def _is_measurable(mapping: ListedMapping) -> bool:
    """Gramine reads a file in whole when it is mapped, which says nothing about its use."""
    return not (mapping.file or mapping.flags & VMA_INTERNAL)


def is_touched(read: Read, address: int) -> bool:
    try:
        if read(address, _FIRST_BYTES) != _ZEROS[:_FIRST_BYTES]:
            return True
        return read(address, mmap.PAGESIZE) != _ZEROS
    except OSError:
        return False


def _spread(
    mappings: Sequence[ListedMapping], indexes: list[int], *, stride_pages: float, least_pages: int
) -> Iterator[_Sample]:
    """Divides these mappings into equal runs of pages, and yields a random page of each run."""
    chooser = random.Random(0)
    pages = sum(mappings[index].size for index in indexes) // mmap.PAGESIZE
    count = min(pages, max(round(pages / stride_pages), least_pages, 1))
    remaining = iter(indexes)
    index, pages_before = next(remaining), 0
    for run in range(count):
        first, end = run * pages // count, (run + 1) * pages // count
        page = chooser.randrange(first, end)
        while page >= pages_before + mappings[index].size // mmap.PAGESIZE:
            pages_before += mappings[index].size // mmap.PAGESIZE
            index = next(remaining)
        address = mappings[index].begin + (page - pages_before) * mmap.PAGESIZE
        yield _Sample(address=address, mapping=index, weight_bytes=(end - first) * mmap.PAGESIZE)


class TouchedPages:
    """The sample for one list of mappings. A page that has been seen in use stays so."""

    def __init__(
        self, mappings: Sequence[ListedMapping], *, pages: int, depths: StackDepths
    ) -> None:
        """About `pages` pages are chosen. None is read until `look` is called.

        Threads' stacks are not sampled, but have their depth from `depths`.
        """
        self._mappings = mappings
        self._depths: dict[int, StackDepth] = {}
        by_stack: dict[tuple[int | str, int], list[int]] = defaultdict(list)
        for index, mapping in enumerate(mappings):
            if is_thread_stack(mapping):
                self._depths[index] = depths.of(mapping)
            elif _is_measurable(mapping):
                # The part of a reservation that was opened for use may be very small.
                by_stack[mapping.stack or mapping.comment, mapping.protection].append(index)
        all_pages = sum(mapping.size for mapping in filter(_is_measurable, mappings))
        stride_pages = max(all_pages / mmap.PAGESIZE / pages, 1)
        self._untouched = [
            sample
            for indexes in by_stack.values()
            for sample in _spread(
                mappings, indexes, stride_pages=stride_pages, least_pages=pages // _LEAST_PARTS
            )
        ]
        self._touched_bytes: Counter[int] = Counter()

    def look(self, read: Read, present: Sequence[ListedMapping]) -> int:
        """Reads the pages that still belong to their mappings, and returns how many it read."""
        begins = [mapping.begin for mapping in present]
        still_untouched = []
        pages_read = 0
        for sample in self._untouched:
            holder = present[bisect.bisect_right(begins, sample.address) - 1]
            if not holder.begin <= sample.address < holder.end:
                continue
            if holder.comment != self._mappings[sample.mapping].comment or holder.file:
                continue
            pages_read += 1
            if is_touched(read, sample.address):
                self._touched_bytes[sample.mapping] += sample.weight_bytes
            else:
                still_untouched.append(sample)
        self._untouched = still_untouched
        return pages_read

    def bytes_of(self, index: int) -> int | None:
        """Returns the estimate for a mapping. That of a small one may exceed its size."""
        if index in self._depths:
            return self._depths[index].bytes
        return self._touched_bytes[index] if _is_measurable(self._mappings[index]) else None
