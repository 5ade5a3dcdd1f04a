"""Names a Python frame by reading its code object from the memory of a running CPython."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from . import cpython_lines
from .reading import Fields, Place, PlaceIds, RemoteMemory, bounded

_MOST_LINE_TABLE_BYTES = 1 << 20
_CO_OPTIMIZED = 1  # Only the code of a function has this flag.
# These offsets are the same in every version.
_OB_TYPE = 8
_OB_SIZE = 16
_BYTES_DATA = 32
_ENCODINGS_BY_WIDTH = {1: "latin-1", 2: "utf-16-le", 4: "utf-32-le"}


class _Text(NamedTuple):
    """A string, and its characters as they lie in memory, with the zero that ends them."""

    value: str
    address: int
    data: bytes


@dataclass(kw_only=True)
class _CodeObject:
    pointers: tuple[
        int, ...
    ]  # These are the addresses of its name, its file and its table of lines.
    name: _Text
    file: _Text
    first_line: int
    line_table: bytes
    is_function: bool
    ids_by_position: dict[int, int] = field(default_factory=dict)


class CodeObjects:
    """The code objects of one process. Each is read once, for as long as it stays in place."""

    def __init__(
        self,
        memory: RemoteMemory,
        *,
        minor: int,
        offsets: Mapping[str, int],
        code_type: int,
        id_of: PlaceIds,
    ) -> None:
        """`offsets` are those of cpython.toml for Python 3.`minor`.

        `code_type` is the address of `PyCode_Type` in the process.
        """
        self._memory = memory
        self._minor = minor
        self._offsets = offsets
        self._code_type = code_type
        self._id_of = id_of
        self._cache: dict[int, _CodeObject] = {}
        self._pointers = Fields(
            (offsets["code_name"], "Q"), (offsets["code_file"], "Q"), (offsets["code_lines"], "Q")
        )
        self._header = Fields(
            (_OB_TYPE, "Q"), (offsets["code_flags"], "i"), (offsets["code_first_line"], "i")
        )
        self._string_header = Fields((_OB_SIZE, "q"), (offsets["text_state"], "B"))

    def frame_id(self, address: int, position: int) -> int:
        """Returns the id of a frame that runs this code object, and has come to that position."""
        code = self._code_at(address)
        if position not in code.ids_by_position:
            line = self._line(code, address=address, position=position)
            place = Place(
                language="python", function=code.name.value, file=code.file.value, line=line
            )
            code.ids_by_position[position] = self._id_of(place)
        return code.ids_by_position[position]

    def _text(self, address: int) -> _Text:
        length, state = self._memory.fields(address, self._string_header)
        width = state >> 2 & 7
        is_compact = state >> 5 & 1
        is_ascii = state >> 6 & 1
        if not is_compact or width not in _ENCODINGS_BY_WIDTH:
            raise ValueError("no string")
        start = address + self._offsets["text_ascii" if is_ascii else "text_compact"]
        data = self._memory.read(start, (bounded(length) + 1) * width)
        value = data[:-width].decode(_ENCODINGS_BY_WIDTH[width], errors="backslashreplace")
        return _Text(value=value, address=start, data=data)

    def _is_unchanged(self, text: _Text) -> bool:
        return self._memory.read(text.address, len(text.data)) == text.data

    def _code_at(self, address: int) -> _CodeObject:
        memory = self._memory
        pointers = memory.fields(address, self._pointers)
        cached = self._cache.get(address)
        if cached and cached.pointers != pointers:
            cached = None
        if cached and cached.is_function:
            return cached
        # A module's code is freed once it has run, and the next may get all of its addresses.
        if cached and self._is_unchanged(cached.file) and self._is_unchanged(cached.name):
            return cached

        name_address, file_address, table_address = pointers
        object_type, flags, first_line = memory.fields(address, self._header)
        if object_type != self._code_type:
            raise ValueError("no code object")
        table_bytes = bounded(memory.word(table_address + _OB_SIZE), _MOST_LINE_TABLE_BYTES)
        self._cache[address] = _CodeObject(
            pointers=pointers,
            name=self._text(name_address),
            file=self._text(file_address),
            first_line=first_line,
            line_table=memory.read(table_address + _BYTES_DATA, table_bytes),
            is_function=bool(flags & _CO_OPTIMIZED),
        )
        return self._cache[address]

    def _line(self, code: _CodeObject, *, address: int, position: int) -> int:
        """A position is a pointer since 3.11, an instruction's index in 3.10, and else an offset."""
        if self._minor >= 11:
            offset = position - address - self._offsets["code_bytecode"]
            return cpython_lines.since_3_11(code.line_table, code.first_line, offset)
        if self._minor == 10:
            return cpython_lines.in_3_10(code.line_table, code.first_line, 2 * position)
        return cpython_lines.in_3_9(code.line_table, code.first_line, position)
