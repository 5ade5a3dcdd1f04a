"""Go's own tables of frame sizes, names, lines and inlining, which stripping keeps."""

from __future__ import annotations

import bisect
import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

from ....core.stacks import MAX_DEPTH
from .reading import Binary, Place, UnknownVersion

SECTIONS = (".gopclntab", ".data.rel.ro.gopclntab")
VERSIONS = range(20, 27)
# runtime/symtab.go: pcHeader, and two words of moduledata.
_HEADER, _MAGIC = struct.Struct("<I4xq16x5Q"), 0xFFFFFFF1
_TEXT_WORD, _FUNCTION_DATA_WORD = 22, 40
_FUNCTION, _INLINED = struct.Struct("<Ii8x5I5xBxB"), struct.Struct("<4xii4x")
_TOP_FRAME, _WRITES_SP = 1, 2
_INLINE_INDEX, _INLINE_TREE = 2, 3
# These leave the goroutine for good. Others that change stacks keep its frame pointer.
_ROOTS = ("runtime.mcall", "runtime.morestack", "runtime.gogo", "gogo")


class Rule(NamedTuple):
    size: int  # from the register to the caller's stack pointer
    by_frame_pointer: bool
    is_outermost: bool


class _Function(NamedTuple):
    entry: int
    name: int
    sizes: int
    files: int
    lines: int
    table_count: int
    unit: int
    flags: int
    data_count: int
    end: int  # of these fields, in the file


class GoRuntime:
    def __init__(self, binary: Binary) -> None:
        self._binary, self._bytes = binary, binary.bytes
        info = binary.sections.get(".go.buildinfo", (0, 0, 0))[1]
        found = re.search(rb"go1\.(\d+)", self._bytes[info : info + 128])
        address, start, _ = next(binary.sections[s] for s in SECTIONS if s in binary.sections)
        magic, count, *offsets = _HEADER.unpack_from(self._bytes, start)
        start_of_module = struct.pack("2Q", address, address + offsets[0])
        module = max(binary.find(s, start_of_module) for s in (".go.module", ".noptrdata", ".data"))
        if not found or int(found[1]) not in VERSIONS or magic != _MAGIC or module < 0:
            raise UnknownVersion(f"this build of Go 1.{int(found[1])}" if found else "this Go")
        self._names, self._units, self._files, self._tables, self._list = (
            start + n for n in offsets
        )
        words = struct.unpack_from(f"{_FUNCTION_DATA_WORD + 1}Q", self._bytes, module)
        self._text, self._data = words[_TEXT_WORD], words[_FUNCTION_DATA_WORD]
        listed = memoryview(self._bytes[self._list : self._list + 8 * count + 4]).cast("I")
        self._entries, self._offsets = listed[::2], listed[1::2]

    def _word(self, offset: int) -> int:
        return int.from_bytes(self._bytes[offset : offset + 4], "little")

    def _string(self, offset: int) -> str:
        return self._bytes[offset : self._bytes.find(b"\0", offset)].decode(
            errors="backslashreplace"
        )

    def _function(self, address: int) -> _Function | None:
        index = bisect.bisect(self._entries, address - self._text) - 1
        if not 0 <= index < len(self._offsets):
            return None
        start = self._list + self._offsets[index]
        return _Function._make((*_FUNCTION.unpack_from(self._bytes, start), start + _FUNCTION.size))

    def _numbers(self, offset: int) -> Iterator[int]:
        value = shift = 0
        while True:
            byte, offset = self._bytes[offset], offset + 1
            value, shift = value | (byte & 127) << shift, shift + 7
            if byte < 128:
                yield value
                value = shift = 0

    def _value(self, table: int, offset: int) -> int:
        """A table has changes of the value, each with the number of bytes for which it holds."""
        numbers, value, end = self._numbers(self._tables + table), -1, 0
        while table and ((change := next(numbers)) or not end):
            value += ~(change >> 1) if change & 1 else change >> 1
            if (end := end + max(next(numbers), 1)) > offset:
                return value
        return -1

    def rule(self, address: int) -> Rule | None:
        if not (function := self._function(address)):
            return None
        size = self._value(function.sizes, address - self._text - function.entry)
        if function.flags & _TOP_FRAME or self._string(self._names + function.name) in _ROOTS:
            return Rule(8, False, True)
        if function.flags & _WRITES_SP and size > 0:
            return Rule(16, True, False)
        return Rule(size + 8, False, False) if size >= 0 else None

    def places(self, address: int) -> list[Place]:
        """Outermost first. None for code that is not Go's."""
        if not (function := self._function(address)):
            return []
        offset, found, inlining, tree = address - self._text - function.entry, [], 0, None
        if function.table_count > _INLINE_INDEX and function.data_count > _INLINE_TREE:
            inlining = self._word(function.end + 4 * _INLINE_INDEX)
            data = self._word(function.end + 4 * (function.table_count + _INLINE_TREE))
            tree = self._binary.offset_of(self._data + data)
        for _ in range(MAX_DEPTH):
            number, line = (self._value(t, offset) for t in (function.files, function.lines))
            name_at = self._word(self._units + 4 * (function.unit + number))
            file = self._string(self._files + name_at) if number >= 0 else ""
            name, index = function.name, self._value(inlining, offset)
            if inlined := tree is not None and index >= 0:
                name, offset = _INLINED.unpack_from(
                    self._bytes, (tree or 0) + _INLINED.size * index
                )
            found.append(Place("go", self._string(self._names + name), file, max(line, 0), inlined))
            if not inlined:
                break
        return found[::-1]
