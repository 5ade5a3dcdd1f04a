"""Says what each OCALL of a stripped PAL does, by the library functions that it calls.

The PAL is Occlum's library on the host. An OCALL, a call out of the enclave, arrives at a generated
*bridge*, which calls the function that does the work. Without symbols neither has a name, and the
order of the OCALLs differs between builds. But `strip` leaves the names of the functions that a file
imports, and the table for unwinding, which says where each of its own functions starts.
"""

from __future__ import annotations

import bisect
import contextlib
import re
import struct
from collections.abc import Iterator
from functools import cached_property

from ...stacks.languages.reading import GARBAGE, NO_SECTION
from ..sdk.files import SdkFile

# These match x86 instructions that end in a 32-bit distance. The first is a call or a jump to that
# place, and may match within another instruction, where the distance then leads to no function.
_BRANCH = re.compile(rb"(?=[\xe8\xe9](.{4}))", re.DOTALL)
# The second is an entry of the procedure linkage table: a jump through an imported address.
_JUMP_TO_IMPORT = re.compile(rb"(?:\xf3\x0f\x1e\xfa)?\xf2?\xff\x25(.{4})", re.DOTALL)
_BRANCH_BYTES = 5
_DISTANCE = struct.Struct("<i")
# `.eh_frame_hdr` as linkers write it: a version and three encodings, a pointer, and a count. Each
# row then has the start of a function and its unwind rules, as distances from the section.
_UNWIND_HEADER = struct.Struct("<4s4xI")
_UNWIND_ENCODINGS = b"\x01\x1b\x03\x3b"
_UNWIND_ROW = struct.Struct("<i4x")
_RELOCATION = struct.Struct("<Q4xI8x")  # an address, and the index of the symbol that goes there
_SYMBOL = struct.Struct("<I20x")  # the offset of a symbol's name
# These only fetch or report an error, or come before the work, so they tell no OCALL from another.
_UNTELLING = frozenset(
    {"__errno_location", "__stack_chk_fail", "__assert_fail", "ferror", "fseeko", "strnlen"}
)
# A hardened build calls `__read_chk` for `read`, and `__open_2` for `open`.
_IMPORT_NAME = re.compile(r"(?:__)?([a-z]\w{0,40}?)(?:_chk|_2)?")
_MOST_NAMES = 2


class PalFile(SdkFile):
    """Occlum's libocclum-pal.so."""

    def imports_called_by(self, bridge_address: int) -> list[str]:
        """Return the first library functions in the code to which a bridge passes its OCALL."""
        names: list[str] = []
        with contextlib.suppress(*GARBAGE):
            for worker in self._branch_targets(bridge_address):
                if not self._import_at(worker) and worker in self._function_starts:
                    names += map(self._import_at, self._branch_targets(worker))
        matches = (_IMPORT_NAME.fullmatch(name) for name in names if name not in _UNTELLING)
        return list(dict.fromkeys(match[1] for match in matches if match))[:_MOST_NAMES]

    def _section(self, name: str) -> bytes:
        assert self._binary
        _, offset, size = self._binary.sections.get(name, NO_SECTION)
        return self._binary.bytes[offset : offset + size]

    def _code(self, start: int, end: int) -> bytes:
        offset = self._binary.offset_of(start) if self._binary else None
        if not self._binary or offset is None:
            return b""
        return self._binary.bytes[offset : offset + end - start]

    @cached_property
    def _function_starts(self) -> list[int]:
        """These are in ascending order."""
        if not self._binary:
            return []
        section = self._section(".eh_frame_hdr")
        encodings, count = _UNWIND_HEADER.unpack_from(section)
        if encodings != _UNWIND_ENCODINGS:
            return []
        address = self._binary.sections[".eh_frame_hdr"].address
        rows = section[_UNWIND_HEADER.size :][: count * _UNWIND_ROW.size]
        return [address + distance for (distance,) in _UNWIND_ROW.iter_unpack(rows)]

    def _branch_targets(self, function: int) -> Iterator[int]:
        """Yield the addresses outside a function to which it may branch, in the code's order."""
        end = self._function_starts[bisect.bisect_right(self._function_starts, function)]
        for branch in _BRANCH.finditer(self._code(function, end)):
            (distance,) = _DISTANCE.unpack(branch[1])
            target = function + branch.start() + _BRANCH_BYTES + distance
            if not function <= target < end:
                yield target

    @cached_property
    def _imports_by_address(self) -> dict[int, str]:
        """The name of each imported function, by where the loader stores its address."""
        names = self._section(".dynstr")
        offsets = [offset for (offset,) in _SYMBOL.iter_unpack(self._section(".dynsym"))]
        relocations = self._section(".rela.plt") + self._section(".rela.dyn")
        return {
            address: names[offsets[symbol] :].partition(b"\0")[0].decode(errors="replace")
            for address, symbol in _RELOCATION.iter_unpack(relocations)
            if symbol
        }

    def _import_at(self, address: int) -> str:
        """Return the imported function that a branch to this address leads to, or else ""."""
        jump = _JUMP_TO_IMPORT.match(self._code(address, address + 16))
        if not jump:
            return ""
        (distance,) = _DISTANCE.unpack(jump[1])
        return self._imports_by_address.get(address + jump.end() + distance, "")
