"""A process's debug enclaves, by the list that the untrusted runtime keeps for debuggers."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ...stacks.languages.reading import GARBAGE, Binary, Fields, ProcessMemory

# common/inc/internal/se_debugger_lib.h, arch.h, thread_data.h and rts.h
_ENCLAVE = Fields((0, "Q"), (8, "Q"), (16, "Q"), (24, "I"), (32, "Q"), (40, "Q"), (76, "I"))
_THREAD = Fields((0, "Q"), (8, "Q"), (16, "Q"), (24, "Q"))
_TCS = Fields((16, "Q"), (24, "I"), (56, "Q"))
_VERSION, _IS_DEBUG, _VERSION_OFFSET = 0x83D0CE23, 2, 76
_LAST_SP, _FIRST_REGISTERS = 8, 32  # in a thread's data
_FRAME = Fields((8, "Q"), (0, "Q"))
_OCALL_FRAME_POINTER = 11 * 8
_SAVED = Fields((136, "Q"), (32, "Q"), (40, "Q"))  # rip, rsp and rbp, after an AEX
_MOST_LISTED = 4096

Registers = tuple[int, int, int]  # rip, rsp and rbp


class LoadedEnclave(NamedTuple):
    base: int
    threads: int  # the address of their list
    path: bytes
    peak_heap: int  # its address


class Debugger:
    """Its methods raise GARBAGE where the list changes under them."""

    def __init__(self, pid: int, runtime: bytes) -> None:
        self._pid, self._runtime, self._memory = pid, os.path.realpath(runtime), ProcessMemory(pid)
        self._head: int | None = None

    def _is_entry(self, address: int) -> bool:
        try:
            return self._memory.value(address + _VERSION_OFFSET, "I") == _VERSION
        except GARBAGE:
            return False

    def _find_head(self) -> int | None:
        """A packaged runtime is stripped, so then it is the variable that points to such an entry."""
        maps = Path(f"/proc/{self._pid}/maps").read_bytes()
        mapped = re.search(
            rb"^(\w+)-\w+ \S+ 0+ .* %s$" % re.escape(self._runtime), maps, re.MULTILINE
        )
        if not mapped:
            return None
        binary, base = Binary(os.fsdecode(self._runtime)), int(mapped[1], 16)
        start, _, size = binary.sections[".data"]
        # The variables that start as zero follow those that do not.
        for address in range(base + start & ~7, base + start + size + (1 << 16), 8):
            try:
                pointer = self._memory.word(address)
            except OSError:
                break
            if pointer > 1 << 16 and not pointer % 8 and self._is_entry(pointer):
                return address
        return None

    def enclaves(self) -> Iterator[LoadedEnclave]:
        self._head = self._head or self._find_head()
        entry = self._memory.word(self._head) if self._head else 0
        for _ in range(_MOST_LISTED):
            if not entry:
                return
            entry, base, threads, kind, name, peak, version = self._memory.fields(entry, _ENCLAVE)
            if version == _VERSION and kind & _IS_DEBUG and name:
                path = Path(f"/proc/{self._pid}/cwd", self._memory.string(name)).resolve()
                yield LoadedEnclave(base, threads, os.fsencode(path), peak)

    def peak_heap_bytes(self, enclave: LoadedEnclave) -> int | None:
        return self._memory.word(enclave.peak_heap) if enclave.peak_heap else None

    def _data_of(self, enclave: LoadedEnclave, tcs: int) -> int:
        return enclave.base + self._memory.fields(tcs, _TCS)[2]

    def in_ocall(self, enclave: LoadedEnclave, thread: int) -> Registers | None:
        """Of the caller of the OCALL that this thread is in."""
        entry = enclave.threads
        for _ in range(_MOST_LISTED):
            if not entry:
                break
            entry, tcs, is_in_ocall, owner = self._memory.fields(entry, _THREAD)
            if is_in_ocall and owner == thread:
                context = self._memory.word(self._data_of(enclave, tcs) + _LAST_SP)
                frame = self._memory.word(context + _OCALL_FRAME_POINTER)
                pc, link = self._memory.fields(frame, _FRAME)
                return pc - 1, frame + 16, link
        return None

    def after_aex(self, enclave: LoadedEnclave, tcs: int) -> Registers:
        saved = self._memory.word(self._data_of(enclave, tcs) + _FIRST_REGISTERS)
        pc, sp, fp = self._memory.fields(saved, _SAVED)
        return pc, sp, fp
