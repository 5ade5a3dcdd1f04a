"""Reads the names of an SDK program's calls, and the sizes of its enclave, from its ELF files.

The SDK generates the code on both sides of each call from the enclave's interface file, the EDL.
The names are recovered from the symbols of that code.
"""

from __future__ import annotations

import contextlib
import struct
from functools import cached_property
from typing import NamedTuple

from ....core.units import PAGE_BYTES
from ...probing.calls.elf_files import ElfFile
from ...stacks.languages.reading import GARBAGE

_R_X86_64_RELATIVE = 8
_RELOCATION = struct.Struct("<QQq")
_OCALL_TABLE_PREFIX = "ocall_table_"

# The following come from the SDK's metadata.h. A signed enclave's metadata begins with a magic
# number, and gives the offset and size of a table that lays out the enclave's memory.
_METADATA_MAGIC = struct.pack("<Q", 0x86A80294635D0E4C)
_METADATA = struct.Struct("<1880xII")
_MIN_POOL = struct.Struct("<36xI")
# An entry of that table has an id and an amount, which is in pages, or in repeats for a group.
_LAYOUT_ENTRY = struct.Struct("<H2xI")
_LAYOUT_ENTRY_BYTES = 32
_LEAST_HEAP_ID = 1
_HEAP_IDS = (_LEAST_HEAP_ID, 2)
_HEAP_GROWTH_ID = 3
_TCS_ID = 4
_STACK_IDS = (7, 8)
_THREAD_GROUP_ID = 1 << 12 | 9
# A thread that EDMM adds starts with these: its TCS, its data, its saved registers, and some stack.
_ADDED_THREAD_IDS = (14, 15, 16, 18)
_LEAST_RESERVED_ID = 20
_RESERVED_GROWTH_IDS = (21, 22)


class EnclaveSizes(NamedTuple):
    """The sizes with which an enclave is built. Each TCS allows one thread, with one stack."""

    built_bytes: int
    heap_bytes: int
    most_heap_bytes: int  # With EDMM, the heap can grow to this size.
    stack_bytes: int
    tcs_count: int
    least_reserved_bytes: int  # This is ReservedMemMinSize, which `built_bytes` leaves out.
    # The rest matter only with EDMM, and `CountedEnclave` explains them.
    least_heap_bytes: int
    reserved_growth_bytes: int
    added_thread_bytes: int
    pooled_slots: int


class SdkFile(ElfFile):
    """An enclave or a host program that was built with the SDK."""

    @cached_property
    def _bridge_prefixes(self) -> list[str]:
        """The prefix `EDL_` for each of the file's tables of OCALLs, named `ocall_table_EDL`."""
        return [
            symbol.removeprefix(_OCALL_TABLE_PREFIX) + "_"
            for symbol in self._symbols_by_address.values()
            if symbol.startswith(_OCALL_TABLE_PREFIX)
        ]

    def ocall_name(self, bridge_address: int) -> str | None:
        """Name an OCALL by its bridge, the generated function `EDL_NAME` that calls the user's."""
        symbol = self.function_at(bridge_address)
        matching = [prefix for prefix in self._bridge_prefixes if symbol.startswith(prefix)]
        return symbol.removeprefix(max(matching, key=len, default="")) or None

    @cached_property
    def _pointers_by_address(self) -> dict[int, int]:
        """An enclave is position-independent, so the values of its pointers are in relocations."""
        assert self._binary
        _, offset, size = self._binary.sections.get(".rela.dyn", (0, 0, 0))
        relocations = _RELOCATION.iter_unpack(self._binary.bytes[offset : offset + size])
        return {
            address: target for address, kind, target in relocations if kind == _R_X86_64_RELATIVE
        }

    @cached_property
    def _ecall_table(self) -> int | None:
        for address, symbol in self._symbols_by_address.items():
            if symbol == "g_ecall_table":
                return address
        return None

    def ecall_name(self, index: int) -> str | None:
        """Name an ECALL by its entry in the enclave's table, which points to `sgx_NAME`."""
        if not self._ecall_table:
            return None
        with contextlib.suppress(*GARBAGE):
            # The table has a count of 8 bytes, and then 16 bytes for each ECALL.
            function = self._pointers_by_address.get(self._ecall_table + 8 + 16 * index, 0)
            return self.function_at(function).removeprefix("sgx_") or None
        return None

    def _layout_entries(self, metadata: int) -> list[tuple[int, int]]:
        """Return the id and amount of each entry in the layout of the metadata at this offset."""
        assert self._binary
        offset, size = _METADATA.unpack_from(self._binary.bytes, metadata)
        positions = range(metadata + offset, metadata + offset + size, _LAYOUT_ENTRY_BYTES)
        return [_LAYOUT_ENTRY.unpack_from(self._binary.bytes, position) for position in positions]

    def enclave_sizes(self) -> EnclaveSizes | None:
        """Return the sizes from a signed enclave's metadata, or None if it has none."""
        if not self._binary:
            return None
        try:
            metadata = self._binary.find(".note.sgxmeta", _METADATA_MAGIC)
            if metadata < 0:
                return None
            entries = self._layout_entries(metadata)
            (pooled_slots,) = _MIN_POOL.unpack_from(self._binary.bytes, metadata)
        except GARBAGE:
            return None
        if not entries:
            return None
        first_amounts: dict[int, int] = {}
        tcs_count = 0
        for entry_id, amount in entries:
            first_amounts.setdefault(entry_id, amount)
            if entry_id == _TCS_ID:
                tcs_count += 1
            elif entry_id == _THREAD_GROUP_ID:
                tcs_count += amount

        def bytes_of(*entry_ids: int) -> int:
            return PAGE_BYTES * sum(first_amounts.get(entry_id, 0) for entry_id in entry_ids)

        heap_bytes = bytes_of(*_HEAP_IDS)
        stack_bytes = bytes_of(*_STACK_IDS)
        return EnclaveSizes(
            built_bytes=self.image_bytes + heap_bytes + tcs_count * stack_bytes,
            heap_bytes=heap_bytes,
            most_heap_bytes=heap_bytes + bytes_of(_HEAP_GROWTH_ID),
            stack_bytes=stack_bytes,
            tcs_count=tcs_count,
            least_reserved_bytes=bytes_of(_LEAST_RESERVED_ID),
            least_heap_bytes=bytes_of(_LEAST_HEAP_ID),
            reserved_growth_bytes=bytes_of(*_RESERVED_GROWTH_IDS),
            added_thread_bytes=bytes_of(*_ADDED_THREAD_IDS),
            pooled_slots=pooled_slots,
        )
