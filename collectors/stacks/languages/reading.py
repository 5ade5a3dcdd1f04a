"""What the readers of all languages share: a runtime's ELF file, and a process's memory.

The memory is read while the thread whose stack is wanted waits. Other threads keep running.
"""

from __future__ import annotations

import mmap
import operator
import os
import struct
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ... import _native

# A thread can be stopped anywhere, so any pointer may be stale, and any table half written. These
# are the errors that reading such data raises. They mean that a frame has no name, and no more.
GARBAGE = (OSError, ValueError, IndexError, OverflowError, struct.error)
MOST_NAME_BYTES = 4096
# A string is read in aligned pieces of this size, which never cross into an absent page.
_STRING_PIECE_BYTES = 32
_WORD = struct.Struct("<Q")


class Place(NamedTuple):
    """A place in the source of a program that is not written in C, C++ or Rust."""

    language: str
    function: str
    file: str = ""
    line: int = 0
    inlined: bool = False


# Such a function returns the id that stands for a place in stacks.
PlaceIds = Callable[[Place], int]


class Step(NamedTuple):
    """The ids of the frames that a step has left, innermost first, and the caller's registers."""

    ids: list[int]
    pc: int
    sp: int
    fp: int


class UnknownVersion(Exception):
    """A runtime has a version whose frames cannot be read. The message names that version."""


class ElfSection(NamedTuple):
    address: int
    offset: int
    size: int


NO_SECTION = ElfSection(address=0, offset=0, size=0)


class Binary:
    """An ELF file. Addresses are those in the file, before it is loaded anywhere."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.sections = {
            name: ElfSection(address=address, offset=offset, size=size)
            for name, address, offset, size in _native.list_sections(path)
        }
        with Path(path).open("rb") as file:
            self.bytes = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)

    def find(self, section: str, wanted: bytes) -> int:
        """Returns the offset in the file at which a section first has these bytes, or -1."""
        _, offset, size = self.sections.get(section, NO_SECTION)
        return self.bytes.find(wanted, offset, offset + size)

    def mentions(self, name: str) -> bool:
        """Says whether the file exports or imports a symbol, without reading its symbol table."""
        return self.find(".dynstr", name.encode() + b"\0") >= 0

    def exports(self, name: str) -> bool:
        return self.mentions(name) and name in self.symbols(name)

    def symbols(self, *prefixes: str) -> dict[str, tuple[int, int]]:
        """Returns the address and size of each symbol whose name has one of these prefixes."""
        return {
            name: (address, size)
            for prefix in prefixes
            for name, address, size in _native.list_symbols(self.path, prefix)
        }

    def offset_of(self, address: int) -> int | None:
        """Returns the offset in the file of the bytes that are loaded at an address."""
        for section in self.sections.values():
            if section.address and 0 <= address - section.address < section.size:
                return section.offset + address - section.address
        return None

    def integer(self, address: int) -> int:
        """Returns the initial value of a 32-bit variable."""
        offset = self.offset_of(address)
        if offset is None:  # A variable that starts as zero takes no room in the file.
            return 0
        return int(struct.unpack_from("<i", self.bytes, offset)[0])


class Fields:
    """Members of a C structure that are fetched with a single read.

    Each of two or more members is given as its offset and its format for the `struct` module, in
    any order.
    """

    def __init__(self, *members: tuple[int, str]) -> None:
        by_offset = sorted(set(members))
        self.start = by_offset[0][0]
        formats = "<"
        end = self.start
        for offset, member_format in by_offset:
            formats += f"{offset - end}x{member_format}"
            end = offset + struct.calcsize(f"<{member_format}")
        self.layout = struct.Struct(formats)
        self.in_given_order = operator.itemgetter(*(by_offset.index(member) for member in members))


class RemoteMemory:
    """Another process's memory. In an enclave each word is slow to read, so none is read ahead."""

    def __init__(self, pid: int) -> None:
        self._fd = os.open(f"/proc/{pid}/mem", os.O_RDONLY)
        weakref.finalize(self, os.close, self._fd)

    def read(self, address: int, size: int) -> bytes:
        if len(data := os.pread(self._fd, size, address)) < size:
            raise OSError("the memory ends")
        return data

    def word(self, address: int) -> int:
        word: int = _WORD.unpack(os.pread(self._fd, _WORD.size, address))[0]
        return word

    def value(self, address: int, kind: str) -> int:
        """Returns one integer. `kind` is its format for the `struct` module."""
        return int(struct.unpack(kind, self.read(address, struct.calcsize(kind)))[0])

    def fields(self, address: int, wanted: Fields) -> tuple[int, ...]:
        """Returns members of the structure at an address, in the order in which they were given."""
        data = os.pread(self._fd, wanted.layout.size, address + wanted.start)
        values: tuple[int, ...] = wanted.in_given_order(wanted.layout.unpack(data))
        return values

    def string(self, address: int) -> str:
        """Returns the C string at an address."""
        text = b""
        while b"\0" not in text and len(text) < MOST_NAME_BYTES:
            position = address + len(text)
            text += self.read(position, _STRING_PIECE_BYTES - position % _STRING_PIECE_BYTES)
        return text.partition(b"\0")[0].decode(errors="backslashreplace")


def bounded(size: int, most: int = MOST_NAME_BYTES) -> int:
    """Returns a size that was read from memory, or raises ValueError if it cannot be a real one."""
    if not 0 <= size <= most:
        raise ValueError("no such size")
    return size
