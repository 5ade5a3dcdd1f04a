"""Reads a process's debug enclaves in the way that a debugger does.

The SDK's untrusted runtime keeps a linked list of its enclaves for debuggers, each with a list of
its threads. A thread's entry names its TCS, the enclave's structure for a thread, and that leads to
the thread's data and its saved registers.
"""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ....core.probed import StackPeak
from ....core.units import PAGE_BYTES
from ...probing.calls import stack_peaks
from ...probing.calls.memory import CallSlotRecord
from ...probing.calls.runtime import DebugEnclave, DebugEnclaveList, FrameRegisters
from ...stacks.languages.reading import GARBAGE, Binary, Fields, RemoteMemory

# The offsets and formats below are those of the SDK's headers se_debugger_lib.h, arch.h,
# thread_data.h and rts.h.
_VERSION = 0x83D0CE23
_VERSION_OFFSET = 76
_IS_SIMULATED = 1
_IS_DEBUG = 2
# An enclave's entry has the next entry, its base address, its threads, its flags, its file's name,
# the address of its peak heap size, the start of its address range, and the version of the entry.
_ENCLAVE_ENTRY = Fields(
    (0, "Q"),
    (8, "Q"),
    (16, "Q"),
    (24, "I"),
    (32, "Q"),
    (40, "Q"),
    (56, "Q"),
    (_VERSION_OFFSET, "I"),
)
# A thread's entry has the next entry, its TCS, its OCALL frame if it is in one, and its id.
_THREAD_ENTRY = Fields((0, "Q"), (8, "Q"), (16, "Q"), (24, "Q"))
# A TCS has the offset of the thread's data from the enclave's base here.
_TCS_DATA_OFFSET = 56
# A thread's data has the addresses of its latest OCALL's context and of its saved registers here.
_DATA_OCALL_CONTEXT = 8
_DATA_SAVED_REGISTERS = 32
# It also has its own address, the top and the limit of its stack, and the stack's lowest page.
_DATA_STACK = Fields((0, "Q"), (16, "Q"), (24, "Q"), (176, "Q"))
_CONTEXT_FRAME_POINTER = 11 * 8
# A stack frame begins with the caller's frame pointer and the return address.
_FRAME = Fields((0, "Q"), (8, "Q"))
_FRAME_BYTES = 16
# These are rip, rsp and rbp among the registers that an asynchronous exit (AEX) saves.
_SAVED_REGISTERS = Fields((136, "Q"), (32, "Q"), (40, "Q"))
# The SDK's wrappers of ENCLU, such as do_eaccept, push three registers, and their unwind rules do
# not say so. This is such a wrapper's code, from the pushes to just before or after its ENCLU.
_ENCLU_WRAPPER = re.compile(
    rb"\x53\x51\x52"  # push %rbx, %rcx and %rdx
    rb"\x48\x89\xfb\x48\x89\xf1"  # move the arguments to %rbx and %rcx
    rb"(\xb8|\x48\xc7\xc0).\0\0\0"  # move the leaf's number to %eax or %rax
    rb"\xf8?(\x0f\x01\xd7)?\Z"  # clc, enclu
)
_ENCLU_WRAPPER_BYTES = 20
_ENCLU_WRAPPER_PUSHES_BYTES = 3 * 8

# A list that changes as it is read could seem endless, so no more entries than this are followed.
_MOST_ENTRIES = 4096
# The search for the list covers this many bytes of the variables that start as zero.
_BSS_BYTES = 1 << 16
# Linux maps nothing below this address by default.
_LOWEST_ADDRESS = 1 << 16


@dataclass(frozen=True, kw_only=True)
class SdkDebugEnclave(DebugEnclave):
    """One enclave in a process. The numbers are addresses in that process."""

    memory: RemoteMemory
    # A TCS's offsets count from here. On hardware, ELRangeStartAddress can put this below the base.
    range_start: int
    first_thread: int
    peak_heap_address: int
    entries_by_tid: dict[int, int] = field(default_factory=dict)

    def peak_heap_bytes(self) -> int | None:
        if not self.peak_heap_address:
            return None
        return self.memory.word(self.peak_heap_address)

    def _thread_data(self, tcs: int) -> int:
        return self.range_start + self.memory.word(tcs + _TCS_DATA_OFFSET)

    def _stack_peak(self, tcs: int, deadline_s: float) -> StackPeak | None:
        data = self._thread_data(tcs)
        own_address, base, limit, lowest_page = self.memory.fields(data, _DATA_STACK)
        if not own_address:  # The data is filled in when a thread first enters.
            return StackPeak(bytes=0, is_exact=True)
        # The runtime keeps a part of the top page for itself.
        top = -(-base // PAGE_BYTES) * PAGE_BYTES
        if own_address != data or not self.base < limit <= lowest_page <= top <= tcs:
            return None  # This SDK lays the thread's data out in another way.
        bounds = stack_peaks.StackBounds(top=top, limit=limit, lowest_page=lowest_page)
        return stack_peaks.find(self.memory, bounds, deadline_s=deadline_s)

    def stack_peaks(self, *, deadline_s: float) -> dict[int, StackPeak | None]:
        """Return each stack's peak, or None if it cannot be read, by the offset of its TCS."""
        peaks: dict[int, StackPeak | None] = {}
        entry = self.first_thread
        for _ in range(_MOST_ENTRIES):
            if not entry:
                break
            entry, tcs, _, _ = self.memory.fields(entry, _THREAD_ENTRY)
            peaks[tcs - self.base] = None
            with contextlib.suppress(*GARBAGE):
                peaks[tcs - self.base] = self._stack_peak(tcs, deadline_s)
        return peaks

    def _tcs_in_ocall(self, tid: int) -> int | None:
        """Return the TCS from which a thread has made an OCALL, or None if it is in none."""
        # A thread mostly keeps its TCS, so the search begins where it last ended.
        for start in (self.entries_by_tid.get(tid, 0), self.first_thread):
            entry = start
            for _ in range(_MOST_ENTRIES):
                if not entry:
                    break
                next_entry, tcs, ocall_frame, entry_tid = self.memory.fields(entry, _THREAD_ENTRY)
                if ocall_frame and entry_tid == tid:
                    self.entries_by_tid[tid] = entry
                    return tcs
                entry = next_entry
        return None

    def ocall_caller(self, slot: CallSlotRecord) -> FrameRegisters | None:
        """Return the registers of the code that made a thread's OCALL, or None if it is in none."""
        tcs = self._tcs_in_ocall(slot.base.tid)
        if not tcs:
            return None
        context = self.memory.word(self._thread_data(tcs) + _DATA_OCALL_CONTEXT)
        frame = self.memory.word(context + _CONTEXT_FRAME_POINTER)
        callers_fp, return_address = self.memory.fields(frame, _FRAME)
        # One byte before the return address lies within the call instruction.
        return FrameRegisters(pc=return_address - 1, sp=frame + _FRAME_BYTES, fp=callers_fp)

    def saved_by_aex(self, *, tcs: int) -> FrameRegisters:
        """Return the registers that the CPU saved when an interrupt took a thread out."""
        saved = self.memory.word(self._thread_data(tcs) + _DATA_SAVED_REGISTERS)
        pc, sp, fp = self.memory.fields(saved, _SAVED_REGISTERS)
        code_before = self.memory.read(pc - _ENCLU_WRAPPER_BYTES, _ENCLU_WRAPPER_BYTES)
        if _ENCLU_WRAPPER.search(code_before):
            sp += _ENCLU_WRAPPER_PUSHES_BYTES
        return FrameRegisters(pc=pc, sp=sp, fp=fp)


class SdkEnclaveList(DebugEnclaveList):
    """The runtime's list of the enclaves in one process."""

    def __init__(self, pid: int, *, runtime_path: bytes) -> None:
        self._pid = pid
        self._runtime_path = os.path.realpath(runtime_path)
        self._memory = RemoteMemory(pid)
        self._list_head: int | None = None

    def _is_enclave_entry(self, address: int) -> bool:
        if address <= _LOWEST_ADDRESS or address % 8:
            return False
        try:
            return self._memory.value(address + _VERSION_OFFSET, "I") == _VERSION
        except GARBAGE:
            return False

    def _find_list_head(self) -> int | None:
        """Return the address of the runtime's variable that points to the first enclave's entry.

        A packaged runtime has no symbols, so its variables are searched for such a pointer.
        """
        maps = Path(f"/proc/{self._pid}/maps").read_bytes()
        first_mapping = rb"^(\w+)-\w+ \S+ 0+ .* %s$" % re.escape(self._runtime_path)
        match = re.search(first_mapping, maps, re.MULTILINE)
        if not match:
            return None
        data_address, _, data_bytes = Binary(os.fsdecode(self._runtime_path)).sections[".data"]
        start = int(match[1], 16) + data_address
        # The variables that start as zero follow those in `.data`.
        for page in range(start - start % PAGE_BYTES, start + data_bytes + _BSS_BYTES, PAGE_BYTES):
            try:
                words = memoryview(self._memory.read(page, PAGE_BYTES)).cast("Q")
            except OSError:
                break
            for index, pointer in enumerate(words):
                if self._is_enclave_entry(pointer):
                    return page + 8 * index
        return None

    def enclaves(self) -> Iterator[DebugEnclave]:
        """Yield the process's debug enclaves."""
        if not self._list_head:
            self._list_head = self._find_list_head()
        entry = self._memory.word(self._list_head) if self._list_head else 0
        for _ in range(_MOST_ENTRIES):
            if not entry:
                return
            fields = self._memory.fields(entry, _ENCLAVE_ENTRY)
            entry, base, first_thread, flags, name_address, peak_heap_address = fields[:6]
            range_start, version = fields[6:]
            if version == _VERSION and flags & _IS_DEBUG and name_address:
                path = Path(f"/proc/{self._pid}/cwd", self._memory.string(name_address)).resolve()
                yield SdkDebugEnclave(
                    memory=self._memory,
                    base=base,
                    range_start=base if flags & _IS_SIMULATED else range_start,
                    first_thread=first_thread,
                    path=os.fsencode(path),
                    peak_heap_address=peak_heap_address,
                )
