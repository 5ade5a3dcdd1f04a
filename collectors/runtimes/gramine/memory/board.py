"""Reads what the helper in a copy's LibOS has written for sgxprof.

The "board" is ordinary memory of Gramine's loader, outside the enclave. probe/libos/notices.h
declares it and the notices, and probe/libos/tags.c the tags.
"""

from __future__ import annotations

import os
import re
import struct
from ctypes import Structure, sizeof
from enum import IntEnum
from typing import NamedTuple

from ....running.shared_memory import uint64_fields

NOTICE_VALUE_BITS = 56
MAPPING = struct.Struct("<3Q2I16s")
# Gramine gives this flag to the mappings that it has for itself.
VMA_INTERNAL = 0x20000000
_TAG = re.compile(r"\[([=~])([0-9a-f]{5})[0-9a-f]{7}\]")


class Notice(IntEnum):
    START = 0
    MAPPED = 1
    GROWN = 2
    PEAK = 3
    SURVEY = 4
    REFUSED = 5
    EXIT = 6
    MARKED = 7
    CLEARING = 8


def read_notice(word: int) -> tuple[Notice, int]:
    """Returns the kind of a notice and its value."""
    kind, value = divmod(word % (1 << 63), 1 << NOTICE_VALUE_BITS)
    return Notice(kind), value


class BoardHeader(Structure):
    """`struct board`, up to its list of mappings."""

    _fields_ = uint64_fields(
        "stacks_allowed may_repeat first_serial stacks_taken level_bytes recent_bytes peak_bytes "
        "bottom top total_bytes high_water_bytes refused_protection refused_flags count"
    )


class ListedMapping(NamedTuple):
    """One of the LibOS's mappings. Its comment is Gramine's own name for it, or the helper's tag."""

    begin: int
    end: int
    file: int  # This is the address of the LibOS's handle, or 0.
    protection: int
    flags: int
    comment: str

    @property
    def size(self) -> int:
        return self.end - self.begin

    @property
    def stack(self) -> int | None:
        """The id + 1 of the stack that asked for it, 0 if that is unknown, or None without a tag."""
        tag = _TAG.fullmatch(self.comment)
        return int(tag[2], 16) if tag else None

    @property
    def has_borrowed_stack(self) -> bool:
        """Whether its stack is only that of a similar mapping."""
        return self.comment.startswith("[~")


class LoaderMemory:
    """The memory of one loader and its debug enclave. Its methods may raise OSError."""

    def __init__(self, pid: int, *, board: int) -> None:
        self._fd = os.open(f"/proc/{pid}/mem", os.O_RDWR)
        self._board = board

    def read(self, address: int, size: int) -> bytes:
        try:
            data = os.pread(self._fd, size, address)
        except OverflowError:
            data = b""
        if len(data) < size:
            raise OSError("the memory ends")
        return data

    def header(self) -> BoardHeader:
        return BoardHeader.from_buffer_copy(self.read(self._board, sizeof(BoardHeader)))

    def mappings(self, count: int) -> list[ListedMapping]:
        """Returns the mappings that were listed last, in the order of their addresses."""
        data = self.read(self._board + sizeof(BoardHeader), count * MAPPING.size)
        return [
            ListedMapping(
                begin, end, file, protection, flags, name.rstrip(b"\0").decode("ascii", "replace")
            )
            for begin, end, file, protection, flags, name in MAPPING.iter_unpack(data)
        ]

    def post(self, field: str, value: int) -> None:
        """Writes a field of the board."""
        address = self._board + getattr(BoardHeader, field).offset
        os.pwrite(self._fd, value.to_bytes(8, "little"), address)

    def close(self) -> None:
        os.close(self._fd)
