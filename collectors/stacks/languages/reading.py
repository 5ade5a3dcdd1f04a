"""What every language reads: its runtime's file, and the memory of a thread that is held."""

from __future__ import annotations

import mmap
import os
import struct
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ... import _native

# A thread can be stopped anywhere, so any pointer may be stale, and any table half written.
GARBAGE = (OSError, ValueError, IndexError, OverflowError, struct.error)
MOST_NAME_BYTES = 4096


class Place(NamedTuple):
    language: str
    function: str
    file: str = ""
    line: int = 0
    inlined: bool = False


Number = Callable[[Place], int]  # gives the id that a place has in stacks


class Step(NamedTuple):
    ids: list[int]  # of the frames that were left, innermost first
    pc: int
    sp: int
    fp: int


class UnknownVersion(Exception):
    """Its text names the runtime."""


class Binary:
    """An ELF file. Addresses are its own."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.sections = {name: rest for name, *rest in _native.list_sections(path)}
        with Path(path).open("rb") as file:
            self.bytes = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)

    def find(self, section: str, wanted: bytes) -> int:
        """The offset in the file, or -1."""
        _, offset, size = self.sections.get(section, (0, 0, 0))
        return self.bytes.find(wanted, offset, offset + size)

    def mentions(self, name: str) -> bool:
        """Quickly, whether it exports or imports a symbol."""
        return self.find(".dynstr", name.encode() + b"\0") >= 0

    def exports(self, name: str) -> bool:
        return self.mentions(name) and name in self.symbols(name)

    def symbols(self, *prefixes: str) -> dict[str, tuple[int, int]]:
        """Their addresses and sizes."""
        found = (one for prefix in prefixes for one in _native.list_symbols(self.path, prefix))
        return {name: (address, size) for name, address, size in found}

    def offset_of(self, address: int) -> int | None:
        spans = self.sections.values()
        return next(
            (at + address - a for a, at, size in spans if a and 0 <= address - a < size), None
        )

    def integer(self, address: int) -> int:
        """Of 32 bits. A variable that starts as zero takes no room in the file."""
        offset = self.offset_of(address)
        return 0 if offset is None else int(struct.unpack_from("<i", self.bytes, offset)[0])


class Fields:
    """Members of a structure that are read at once. Each is given as its offset and its format."""

    def __init__(self, *members: tuple[int, str]) -> None:
        ordered = sorted(set(members))
        self.start = at = ordered[0][0]
        layout = "<"
        for offset, kind in ordered:
            layout, at = f"{layout}{offset - at}x{kind}", offset + struct.calcsize(f"<{kind}")
        self.layout, self.order = struct.Struct(layout), [ordered.index(one) for one in members]


class ProcessMemory:
    """In an enclave each word is slow to read, so nothing is read ahead."""

    def __init__(self, pid: int) -> None:
        self._fd = os.open(f"/proc/{pid}/mem", os.O_RDONLY)
        weakref.finalize(self, os.close, self._fd)

    def read(self, address: int, size: int) -> bytes:
        if len(data := os.pread(self._fd, size, address)) < size:
            raise OSError("the memory ends")
        return data

    def word(self, address: int) -> int:
        return int.from_bytes(self.read(address, 8), "little")

    def value(self, address: int, kind: str) -> int:
        return int(struct.unpack(kind, self.read(address, struct.calcsize(kind)))[0])

    def fields(self, address: int, wanted: Fields) -> list[int]:
        values = wanted.layout.unpack(self.read(address + wanted.start, wanted.layout.size))
        return [values[index] for index in wanted.order]

    def string(self, address: int) -> str:
        """One that ends in a zero."""
        text = b""
        while b"\0" not in text and len(text) < MOST_NAME_BYTES:
            text += self.read(address + len(text), 32 - (address + len(text)) % 32)
        return text.partition(b"\0")[0].decode(errors="backslashreplace")


def bounded(size: int, most: int = MOST_NAME_BYTES) -> int:
    if not 0 <= size <= most:
        raise ValueError("no such size")
    return size
