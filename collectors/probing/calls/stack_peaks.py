"""Finds how deep the stack of each thread of a debug enclave has been.

The runtime fills a stack with the byte 0xcc when it builds the enclave, so the lowest word that differs
marks the deepest call. With EDMM, a feature of newer CPUs, some stacks instead get their pages as
they grow. Those pages start as zeros, and the ones below them cannot be read, but the thread's data
says where they begin.
"""

from __future__ import annotations

import bisect
import time
from typing import NamedTuple

from ....core.probed import StackPeak
from ....core.units import PAGE_BYTES
from ...stacks.languages.reading import RemoteMemory

_FILL = b"\xcc"
_WORD_BYTES = 8


class StackBounds(NamedTuple):
    """The addresses of a stack, which grows from `top` down to `limit`."""

    top: int
    limit: int
    lowest_page: int  # This is above the limit if the pages below it have not been added yet.


def _unused_bytes(memory: RemoteMemory, page: int) -> int:
    """Returns how many bytes at the start of a page are still as they were built."""
    filled_bytes = PAGE_BYTES - len(memory.read(page, PAGE_BYTES).lstrip(_FILL))
    return filled_bytes - filled_bytes % _WORD_BYTES


def find(memory: RemoteMemory, stack: StackBounds, *, deadline_s: float) -> StackPeak:
    """Returns a stack's peak, or a lower bound of it if the monotonic clock reaches the deadline.

    On hardware each word is slow to read, so a bisection of the pages comes first. That alone would
    miss the calls below a large local array that was never written.
    """
    if stack.lowest_page > stack.limit:
        return StackPeak(bytes=stack.top - stack.lowest_page, is_exact=True)
    pages = range(stack.limit, stack.top, PAGE_BYTES)
    unused_pages = bisect.bisect_left(
        pages, True, key=lambda page: _unused_bytes(memory, page) < PAGE_BYTES
    )
    deepest = stack.top
    if unused_pages < len(pages):
        deepest = pages[unused_pages] + _unused_bytes(memory, pages[unused_pages])
    for page in pages[:unused_pages]:
        if time.monotonic() >= deadline_s:
            return StackPeak(bytes=stack.top - deepest, is_exact=False)
        if (unused_bytes := _unused_bytes(memory, page)) < PAGE_BYTES:
            return StackPeak(bytes=stack.top - page - unused_bytes, is_exact=True)
    return StackPeak(bytes=stack.top - deepest, is_exact=True)
