"""Keeps what filled a native process's address space when that was fullest.

A mapping of the peak may be filled only later, so it is watched until it goes. Its touched bytes
are the most that it ever had.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from . import touched_pages
from .address_space import AddressSpace, Piece, Request


class Peak:
    """The pieces of one moment. Those of `moving` were being copied elsewhere at that moment."""

    def __init__(
        self, pid: int, space: AddressSpace, *, at_s: float, moving: Sequence[Piece] = ()
    ) -> None:
        self.at_s = at_s
        self.moving = moving
        self.pieces = [*space.pieces, *moving]
        self.touched_bytes: dict[Request, int] = {}  # A request is absent if that is unknown.
        self._pid = pid
        self._remaining = space.copy()
        self._touched_in_released = Counter[Request]()

    def _add_touched(self, pieces: list[Piece], sums: Counter[Request]) -> None:
        """Adds the pieces' touched bytes to `sums`, and keeps each sum that is the most so far."""
        touched = touched_pages.measure(self._pid, pieces) if pieces else None
        if touched is None:
            return
        for piece, touched_bytes in zip(pieces, touched, strict=True):
            request = piece.request
            sums[request] += touched_bytes
            self.touched_bytes[request] = max(self.touched_bytes.get(request, 0), sums[request])

    def measure(self) -> None:
        """Looks at the pages of all pieces that are still mapped."""
        self._add_touched(self._remaining.pieces, self._touched_in_released.copy())

    def release(self, start: int, end: int) -> None:
        """Looks for the last time at the pages of a range that is about to be unmapped."""
        self._add_touched(self._remaining.remove(start, end), self._touched_in_released)

    def stop_watching(self) -> None:
        """Is called when the process has executed another program, which reuses the addresses."""
        self._remaining = AddressSpace()
