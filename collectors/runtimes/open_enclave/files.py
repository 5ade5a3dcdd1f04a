"""Reads what the ELF files of an Open Enclave program say of its calls and its enclave."""

from __future__ import annotations

import contextlib
import struct
from functools import cached_property
from typing import NamedTuple

from ....core.units import PAGE_BYTES
from ...probing.calls.elf_files import ElfFile
from ...stacks.languages.reading import GARBAGE, MOST_NAME_BYTES

# The section .oeinfo has the enclave's settings, as the runtime's properties.h lays them out. These
# are the heap's pages, each stack's pages, the number of threads, and the attributes.
_PROPERTIES = struct.Struct("<8xQQQ40xQ")
_DEBUG_ATTRIBUTE = 2
# Besides its stack, each thread has its TCS, two pages for saved registers and a page of data.
_CONTROL_PAGES = 4
# The default allocator is dlmalloc. Its state has this size, and the heap's peak at this offset.
_ALLOCATOR_STATE = "_gm_"
_ALLOCATOR_STATE_BYTES = 936
_PEAK_OFFSET = 864


class EnclaveProperties(NamedTuple):
    """What an enclave was signed with. Each TCS allows one thread, with one stack."""

    heap_bytes: int
    stack_bytes: int
    tcs_count: int
    allows_debug: bool

    @property
    def data_bytes(self) -> int:
        """The size of all that is built besides the enclave's file."""
        return self.heap_bytes + self.tcs_count * (self.stack_bytes + _CONTROL_PAGES * PAGE_BYTES)


class OpenEnclaveFile(ElfFile):
    """An enclave or a host program that was built with Open Enclave."""

    def ecall_name(self, address: int) -> str | None:
        """Return the name of an ECALL, which the host has as a string at this address."""
        offset = self._binary.offset_of(address) if self._binary else None
        if not self._binary or offset is None:
            return None
        name = self._binary.bytes[offset : offset + MOST_NAME_BYTES].partition(b"\0")[0]
        text = name.decode(errors="replace")
        return text if text.isidentifier() else None

    def ocall_name(self, bridge_address: int) -> str | None:
        """Name an OCALL by its bridge, the generated function `ocall_NAME` that calls the user's."""
        return self.function_at(bridge_address).removeprefix("ocall_") or None

    @cached_property
    def properties(self) -> EnclaveProperties | None:
        if not self._binary or ".oeinfo" not in self._binary.sections:
            return None
        with contextlib.suppress(*GARBAGE):
            offset = self._binary.sections[".oeinfo"].offset
            fields = _PROPERTIES.unpack_from(self._binary.bytes, offset)
            heap_pages, stack_pages, tcs_count, attributes = fields
            return EnclaveProperties(
                heap_bytes=heap_pages * PAGE_BYTES,
                stack_bytes=stack_pages * PAGE_BYTES,
                tcs_count=tcs_count,
                allows_debug=bool(attributes & _DEBUG_ATTRIBUTE),
            )
        return None

    def symbol(self, name: str) -> tuple[int, int] | None:
        """Return a symbol's address in the file, and its size."""
        return self._binary.symbols(name).get(name) if self._binary else None

    @cached_property
    def peak_heap_address(self) -> int | None:
        """Where the enclave keeps its heap's peak, if it has the default allocator."""
        address, size_bytes = self.symbol(_ALLOCATOR_STATE) or (0, 0)
        # The second symbol is part of the glue that makes dlmalloc the runtime's allocator.
        if size_bytes != _ALLOCATOR_STATE_BYTES or not self.symbol("_max_heap_size"):
            return None
        return address + _PEAK_OFFSET
