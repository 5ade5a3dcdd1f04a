"""Reads the ELF files of a host program and its enclaves, each of them once."""

from __future__ import annotations

import contextlib
import os
from functools import cache, cached_property
from pathlib import PurePath
from typing import TypeVar, cast

from ...stacks.languages.reading import GARBAGE, Binary
from ...stacks.naming import storable

_File = TypeVar("_File", bound="ElfFile")


class ElfFile:
    """An enclave or a host program. If the file cannot be read, its methods find nothing."""

    def __init__(self, path: str) -> None:
        self._binary: Binary | None = None
        with contextlib.suppress(*GARBAGE):
            self._binary = Binary(path)

    @classmethod
    def at(cls: type[_File], path: bytes) -> _File:
        """Return the file at a path, which is read only once unless it changes."""
        modified_ns = 0
        with contextlib.suppress(OSError):
            modified_ns = os.stat(path).st_mtime_ns  # noqa: PTH116
        file_class: type = cls
        return cast(_File, _open_version(file_class, path, modified_ns))

    @cached_property
    def _symbols_by_address(self) -> dict[int, str]:
        symbols = self._binary.symbols("") if self._binary else {}
        return {address: name for name, (address, size) in symbols.items() if size}

    def function_at(self, address: int) -> str:
        """Return the name of the function that starts here, or "" if the file does not say.

        The suffix that a compiler gives to a copy of a function, such as `.part.0`, is left out.
        """
        return self._symbols_by_address.get(address, "").partition(".")[0]

    def code_at(self, address: int, size: int) -> bytes:
        """Return the bytes that the file has at an address, or none if that is outside it."""
        if not self._binary:
            return b""
        for start, offset, section_bytes in self._binary.sections.values():
            if start and start <= address < start + section_bytes:
                position = offset + address - start
                return bytes(self._binary.bytes[position : position + size])
        return b""

    @cached_property
    def image_bytes(self) -> int:
        """The size of the file's code and data in memory."""
        sections = self._binary.sections.values() if self._binary else ()
        return int(max((address + size for address, _, size in sections if address), default=0))


@cache
def _open_version(file_class: type[ElfFile], path: bytes, modified_ns: int) -> ElfFile:
    """The time is only part of the cache's key, so that a file that was rebuilt is read again."""
    return file_class(os.fsdecode(path))


def base_name(path: bytes) -> str:
    """Return the last part of a path, as text that a recording can store."""
    return storable(PurePath(os.fsdecode(path)).name)
