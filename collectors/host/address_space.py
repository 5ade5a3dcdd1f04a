"""A model of a native process's address space, which knows the request behind each address.

The kernel joins neighbouring mappings and forgets who made them, so /proc cannot tell this. The
model also counts the bytes that the mappings would take in an enclave, which for stacks and malloc's
arenas are not those that they take natively.
"""

from __future__ import annotations

import bisect
from collections.abc import Iterable
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

from ...core.memory import RegionKind


@dataclass(frozen=True, kw_only=True, eq=False)
class Request:
    """One request for addresses. Two requests differ even if all their fields are equal."""

    kind: RegionKind
    name: str = ""
    stack: int | None = None  # This is the index of the caller's stack in the unwinder.
    scale: float = 1  # Each byte of the mapping stands for this many in an enclave.


class Piece(NamedTuple):
    """A range of addresses that is left of a request. `end` is the first address after it."""

    start: int
    end: int
    request: Request

    @property
    def enclave_bytes(self) -> int:
        return round((self.end - self.start) * self.request.scale)


class AddressSpace:
    """Pieces that do not overlap, in the order of their addresses."""

    def __init__(self, pieces: Iterable[Piece] = ()) -> None:
        self.pieces = sorted(pieces, key=attrgetter("start"))
        self.enclave_bytes = sum(piece.enclave_bytes for piece in self.pieces)

    def copy(self) -> AddressSpace:
        other = AddressSpace()
        other.pieces = self.pieces.copy()
        other.enclave_bytes = self.enclave_bytes
        return other

    def _overlapping(self, start: int, end: int) -> slice:
        first = bisect.bisect_right(self.pieces, start, key=attrgetter("end"))
        after_last = bisect.bisect_left(self.pieces, end, key=attrgetter("start"))
        return slice(first, max(first, after_last))

    def _replace(self, indexes: slice, pieces: list[Piece]) -> None:
        self.enclave_bytes -= sum(piece.enclave_bytes for piece in self.pieces[indexes])
        self.enclave_bytes += sum(piece.enclave_bytes for piece in pieces)
        self.pieces[indexes] = pieces

    def piece_at(self, address: int) -> Piece | None:
        """Returns the whole piece that holds an address."""
        return next(iter(self.pieces[self._overlapping(address, address + 1)]), None)

    def within(self, start: int, end: int) -> list[Piece]:
        """Returns what is mapped in a range, cut off at the range's ends."""
        if start >= end:
            return []
        return [
            Piece(max(piece.start, start), min(piece.end, end), piece.request)
            for piece in self.pieces[self._overlapping(start, end)]
        ]

    def remove(self, start: int, end: int) -> list[Piece]:
        """Unmaps a range, and returns what was there."""
        removed = self.within(start, end)
        if removed:
            indexes = self._overlapping(start, end)
            first, last = self.pieces[indexes.start], self.pieces[indexes.stop - 1]
            ends = [first._replace(end=start), last._replace(start=end)]
            self._replace(indexes, [piece for piece in ends if piece.start < piece.end])
        return removed

    def fill(self, new: Piece) -> None:
        """Maps those addresses of a piece that are free. The others keep their first request."""
        position = new.start
        gaps = []
        for piece in self.within(new.start, new.end):
            gaps.append(Piece(position, piece.start, new.request))
            position = piece.end
        gaps.append(Piece(position, new.end, new.request))
        for gap in gaps:
            if gap.start < gap.end:
                self._replace(self._overlapping(gap.start, gap.end), [gap])
