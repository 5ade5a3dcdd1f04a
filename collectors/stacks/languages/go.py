"""Unwinds and names the frames of a Go program by Go's own tables, which stripping keeps.

The tables are in the section `.gopclntab`. They give the size of the frame, the function, the line
and the inlined calls at each address. Go's runtime/symtab.go defines them.
"""

from __future__ import annotations

import bisect
import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

from ....core.stacks import MAX_DEPTH
from .reading import NO_SECTION, Binary, Place, UnknownVersion

SECTIONS = (".gopclntab", ".data.rel.ro.gopclntab")
VERSIONS = range(20, 27)  # These are the minor versions of Go 1 that can be read.

_PC_HEADER = struct.Struct("<I4xq16x5Q")
_PC_HEADER_MAGIC = 0xFFFFFFF1
# These are the indexes of the words `text` and `gofunc` in `moduledata`.
_TEXT_WORD = 22
_FUNCTION_DATA_WORD = 40
_MODULE_DATA_SECTIONS = (".go.module", ".noptrdata", ".data")
_FUNC = struct.Struct("<Ii8x5I5xBxB")
_INLINED_CALL = struct.Struct("<4xii4x")
_FUNC_FLAG_TOP_FRAME = 1
_FUNC_FLAG_WRITES_SP = 2
_PCDATA_INLINE_INDEX = 2
_FUNCDATA_INLINE_TREE = 3
# These leave the goroutine for good. Others that change stacks keep its frame pointer.
_OUTERMOST_FUNCTIONS = ("runtime.mcall", "runtime.morestack", "runtime.gogo", "gogo")


class UnwindRule(NamedTuple):
    """How to step out of a frame. native/binding_languages.c reads the fields in this order."""

    size: int  # This is the distance from the stack or frame pointer to the caller's stack pointer.
    by_frame_pointer: bool = False
    is_outermost: bool = False


class _Function(NamedTuple):
    """Go's `_func`. Its name and its tables are offsets into the respective parts of the section."""

    entry: int
    name: int
    frame_size_table: int
    file_table: int
    line_table: int
    table_count: int
    compilation_unit: int
    flags: int
    data_count: int
    end: int  # This is the offset in the file of the lists that follow these fields.


def _minor_version(binary: Binary) -> int | None:
    start = binary.sections.get(".go.buildinfo", NO_SECTION).offset
    match = re.search(rb"go1\.(\d+)", binary.bytes[start : start + 128])
    return int(match[1]) if match else None


class GoRuntime:
    """The tables of one Go program. It raises UnknownVersion if they cannot be read."""

    def __init__(self, binary: Binary) -> None:
        self._binary = binary
        self._bytes = binary.bytes
        version = _minor_version(binary)
        section = next(
            (binary.sections[name] for name in SECTIONS if name in binary.sections), None
        )
        if version is None or section is None:
            raise UnknownVersion("this Go")
        header = _PC_HEADER.unpack_from(self._bytes, section.offset)
        magic, function_count, names, units, files, tables, functions = header
        # `moduledata` has no symbol in a stripped file, but it begins with these two pointers.
        first_words = struct.pack("2Q", section.address, section.address + names)
        module_data = max(binary.find(name, first_words) for name in _MODULE_DATA_SECTIONS)
        if version not in VERSIONS or magic != _PC_HEADER_MAGIC or module_data < 0:
            raise UnknownVersion(f"this build of Go 1.{version}")

        self._names_start: int = section.offset + names
        self._units_start: int = section.offset + units
        self._files_start: int = section.offset + files
        self._tables_start: int = section.offset + tables
        self._functions_start: int = section.offset + functions
        words = struct.unpack_from(f"{_FUNCTION_DATA_WORD + 1}Q", self._bytes, module_data)
        self._text_address: int = words[_TEXT_WORD]
        self._function_data_address: int = words[_FUNCTION_DATA_WORD]
        # The index has an entry point and an offset for each function, and then the end of the code.
        index_end = self._functions_start + 8 * function_count + 4
        index = memoryview(self._bytes[self._functions_start : index_end]).cast("I")
        self._entry_points = index[::2]
        self._function_offsets = index[1::2]

    def rule(self, address: int) -> UnwindRule | None:
        """Returns how to step out of the frame at an address, or None if the code is not Go's."""
        function = self._function_at(address)
        if not function:
            return None
        code_offset = address - self._text_address - function.entry
        size = self._table_value(function.frame_size_table, code_offset)
        name = self._string(self._names_start + function.name)
        if function.flags & _FUNC_FLAG_TOP_FRAME or name in _OUTERMOST_FUNCTIONS:
            return UnwindRule(size=8, is_outermost=True)
        if function.flags & _FUNC_FLAG_WRITES_SP and size > 0:
            return UnwindRule(size=16, by_frame_pointer=True)
        return UnwindRule(size=size + 8) if size >= 0 else None

    def places(self, address: int) -> list[Place]:
        """Returns the function at an address and those inlined there, outermost first."""
        function = self._function_at(address)
        if not function:
            return []
        inline_table, inline_tree = self._inlining(function)
        code_offset = address - self._text_address - function.entry
        places = []
        for _ in range(MAX_DEPTH):
            file = self._file(function, code_offset)
            line = max(self._table_value(function.line_table, code_offset), 0)
            index = self._table_value(inline_table, code_offset)
            name_offset = function.name
            is_inlined = False
            if inline_tree is not None and index >= 0:
                is_inlined = True
                # An inlined call has its own name, and the offset of the call in its caller.
                call = inline_tree + _INLINED_CALL.size * index
                name_offset, code_offset = _INLINED_CALL.unpack_from(self._bytes, call)
            name = self._string(self._names_start + name_offset)
            places.append(
                Place(language="go", function=name, file=file, line=line, inlined=is_inlined)
            )
            if not is_inlined:
                break
        return places[::-1]

    def _inlining(self, function: _Function) -> tuple[int, int | None]:
        """Returns a function's table of indexes into its tree of inlined calls, and that tree."""
        if (
            function.table_count <= _PCDATA_INLINE_INDEX
            or function.data_count <= _FUNCDATA_INLINE_TREE
        ):
            return 0, None
        table = self._uint32(function.end + 4 * _PCDATA_INLINE_INDEX)
        tree = self._uint32(function.end + 4 * (function.table_count + _FUNCDATA_INLINE_TREE))
        return table, self._binary.offset_of(self._function_data_address + tree)

    def _file(self, function: _Function, code_offset: int) -> str:
        number = self._table_value(function.file_table, code_offset)
        if number < 0:
            return ""
        name_offset = self._uint32(self._units_start + 4 * (function.compilation_unit + number))
        return self._string(self._files_start + name_offset)

    def _function_at(self, address: int) -> _Function | None:
        index = bisect.bisect(self._entry_points, address - self._text_address) - 1
        if not 0 <= index < len(self._function_offsets):
            return None
        start = self._functions_start + self._function_offsets[index]
        return _Function._make([*_FUNC.unpack_from(self._bytes, start), start + _FUNC.size])

    def _table_value(self, table: int, code_offset: int) -> int:
        """Returns the value that a table has for an offset in a function, or -1 if it has none.

        A table lists changes of the value, each with the number of bytes of code that it holds for.
        """
        if not table:
            return -1
        numbers = self._varints(self._tables_start + table)
        value = -1
        end = 0
        for change in numbers:
            if not change and end:  # Only the first change can be 0. A later 0 ends the table.
                break
            value += ~(change >> 1) if change & 1 else change >> 1
            end += max(next(numbers), 1)
            if end > code_offset:
                return value
        return -1

    def _varints(self, offset: int) -> Iterator[int]:
        value = shift = 0
        while True:
            byte = self._bytes[offset]
            offset += 1
            value |= (byte & 127) << shift
            shift += 7
            if byte < 128:
                yield value
                value = shift = 0

    def _uint32(self, offset: int) -> int:
        return int.from_bytes(self._bytes[offset : offset + 4], "little")

    def _string(self, offset: int) -> str:
        end = self._bytes.find(b"\0", offset)
        return self._bytes[offset:end].decode(errors="backslashreplace")
