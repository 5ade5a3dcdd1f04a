"""Reads a process's debug enclaves through the list that Open Enclave keeps for debuggers.

A TCS is an enclave's structure for one thread. The thread's stack ends one page below it, and the
page above it has the registers that the CPU saves when an interrupt takes the thread out.
"""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ....core.probed import StackPeak
from ....core.units import PAGE_BYTES
from ...probing.calls import stack_peaks
from ...probing.calls.memory import CallSlotRecord
from ...probing.calls.runtime import DebugEnclave, DebugEnclaveList, FrameRegisters
from ...stacks.languages.reading import GARBAGE, Fields, RemoteMemory, bounded
from .files import OpenEnclaveFile

# The layouts are those of the runtime's headers debugrt/host.h and constants_x64.h.
_LIST_SYMBOL = "oe_debug_enclaves_list"
_MAGIC = 0xABC540EE14FA48CE
_VERSION = 2
# An entry has a magic number, its version, the next entry, the file's name, the base address, and
# the address and the length of an array of TCSs.
_ENTRY = Fields((0, "Q"), (8, "Q"), (16, "Q"), (24, "Q"), (40, "Q"), (56, "Q"), (64, "Q"))
_MOST_TCSS = 1024
# From a TCS, it is this far to the saved registers, among which these are rip, rsp and rbp.
_SAVED_REGISTERS_OFFSET = 2 * PAGE_BYTES - 184
_SAVED_REGISTERS = Fields((136, "Q"), (32, "Q"), (40, "Q"))
# A list that changes as it is read could seem endless, so no more entries than this are followed.
_MOST_ENTRIES = 4096
# An ELF file's header has its type at this offset. A file of this type has fixed addresses.
_TYPE_OFFSET = 16
_FIXED_ADDRESSES = 2


@dataclass(frozen=True, kw_only=True)
class OpenDebugEnclave(DebugEnclave):
    memory: RemoteMemory
    tcs_array: int
    tcs_count: int

    def ocall_caller(self, slot: CallSlotRecord) -> FrameRegisters | None:
        """The enclave itself tells the host where it left, and the probe has kept that."""
        return_address, sp, fp = slot.ocall_site
        # Several enclaves may have been made from one file.
        if not 0 <= return_address - self.base < OpenEnclaveFile.at(self.path).image_bytes:
            return None
        # One byte before the return address lies within the call instruction.
        return FrameRegisters(pc=return_address - 1, sp=sp, fp=fp)

    def saved_by_aex(self, *, tcs: int) -> FrameRegisters:
        pc, sp, fp = self.memory.fields(tcs + _SAVED_REGISTERS_OFFSET, _SAVED_REGISTERS)
        return FrameRegisters(pc=pc, sp=sp, fp=fp)

    def peak_heap_bytes(self) -> int | None:
        address = OpenEnclaveFile.at(self.path).peak_heap_address
        return self.memory.word(self.base + address) if address else None

    def stack_peaks(self, *, deadline_s: float) -> dict[int, StackPeak | None]:
        properties = OpenEnclaveFile.at(self.path).properties
        if not properties:
            return {}
        peaks: dict[int, StackPeak | None] = {}
        for index in range(bounded(self.tcs_count, _MOST_TCSS)):
            tcs = self.memory.word(self.tcs_array + 8 * index)
            top = tcs - PAGE_BYTES
            limit = top - properties.stack_bytes
            bounds = stack_peaks.StackBounds(top=top, limit=limit, lowest_page=limit)
            peaks[tcs - self.base] = None
            with contextlib.suppress(*GARBAGE):
                peaks[tcs - self.base] = stack_peaks.find(
                    self.memory, bounds, deadline_s=deadline_s
                )
        return peaks


class OpenEnclaveList(DebugEnclaveList):
    """The runtime's list of the debug enclaves in one process."""

    def __init__(self, pid: int, *, runtime_paths: set[bytes]) -> None:
        """One of `runtime_paths` is the file of this process that the runtime is linked into."""
        self._pid = pid
        self._memory = RemoteMemory(pid)
        self._list_head = self._find_list_head(runtime_paths)

    def _find_list_head(self, runtime_paths: set[bytes]) -> int | None:
        maps = Path(f"/proc/{self._pid}/maps").read_bytes()
        for path in runtime_paths:
            first_mapping = re.search(rb"^(\w+)-\w+ \S+ 0+ .* %s$" % re.escape(path), maps, re.M)
            symbol = OpenEnclaveFile.at(path).symbol(_LIST_SYMBOL) if first_mapping else None
            if first_mapping and symbol:
                start = int(first_mapping[1], 16)
                is_fixed = self._memory.value(start + _TYPE_OFFSET, "H") == _FIXED_ADDRESSES
                return symbol[0] if is_fixed else start + symbol[0]
        return None

    def enclaves(self) -> Iterator[DebugEnclave]:
        entry = self._memory.word(self._list_head) if self._list_head else 0
        for _ in range(_MOST_ENTRIES):
            if not entry:
                return
            fields = self._memory.fields(entry, _ENTRY)
            magic, version, entry, name_address, base, tcs_array, tcs_count = fields
            if (magic, version) != (_MAGIC, _VERSION):
                return
            path = Path(f"/proc/{self._pid}/cwd", self._memory.string(name_address)).resolve()
            yield OpenDebugEnclave(
                base=base,
                path=os.fsencode(path),
                memory=self._memory,
                tcs_array=tcs_array,
                tcs_count=tcs_count,
            )
