"""Finds how much of a range of a native process's addresses it has touched, by reading /proc.

A page counts as touched if it is in memory or in swap. No page's contents are read.
"""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path

from ...core.units import GIB, KIB, PAGE_BYTES
from .address_space import Piece

# /proc/PID/pagemap has an entry for each page. The two highest bits of its last byte say that the
# page is in memory or in swap.
_ENTRY_BYTES = 8
_UNTOUCHED_LAST_BYTES = bytes(range(0x40))
# Runtimes reserve terabytes, whose entries would take minutes to read. For a range above this size,
# the kernel's own sums for each mapping come first.
_LARGE_BYTES = GIB
_MAPPING = re.compile(rb"^(\w+)-(\w+) .*?^Rss: +(\d+) kB.*?^Swap: +(\d+) kB", re.M | re.S)


def _by_page(pagemap: int, start: int, end: int) -> int:
    pages = 0
    for address in range(start, end, _LARGE_BYTES):
        count = min(end - address, _LARGE_BYTES) // PAGE_BYTES
        entries = os.pread(pagemap, count * _ENTRY_BYTES, address // PAGE_BYTES * _ENTRY_BYTES)
        last_bytes = entries[_ENTRY_BYTES - 1 :: _ENTRY_BYTES]
        pages += len(last_bytes.translate(None, _UNTOUCHED_LAST_BYTES))
    return pages * PAGE_BYTES


def _by_mapping(pagemap: int, piece: Piece, *, smaps: bytes) -> int:
    touched_bytes = 0
    for start_text, end_text, resident_kib, swapped_kib in _MAPPING.findall(smaps):
        start, end = int(start_text, 16), int(end_text, 16)
        in_use_bytes = (int(resident_kib) + int(swapped_kib)) * KIB
        if piece.start <= start and end <= piece.end:
            touched_bytes += in_use_bytes
        elif in_use_bytes:
            touched_bytes += _by_page(pagemap, max(start, piece.start), min(end, piece.end))
    return touched_bytes


def measure(pid: int, pieces: list[Piece]) -> list[int] | None:
    """Returns the touched bytes of each piece, or None if the process cannot be read."""
    with contextlib.suppress(OSError), Path(f"/proc/{pid}/pagemap").open("rb", 0) as pagemap:
        smaps = b""
        touched = []
        for piece in pieces:
            if piece.end - piece.start <= _LARGE_BYTES:
                touched.append(_by_page(pagemap.fileno(), piece.start, piece.end))
            else:
                smaps = smaps or Path(f"/proc/{pid}/smaps").read_bytes()
                touched.append(_by_mapping(pagemap.fileno(), piece, smaps=smaps))
        # A process that has ended gives no entries, which would look like untouched pages.
        if os.pread(pagemap.fileno(), _ENTRY_BYTES, 0):
            return touched
    return None
