"""Follows the mappings of the processes that the tracer runs, for a forecast's table of memory.

The sizes are those that the mappings would have in an enclave. A thread's stack has the size that
the enclave would give it. An arena, the 64 MiB that glibc's malloc reserves for a further thread,
counts only as far as malloc has used it, since the forecast decides how many there would be.
"""

from __future__ import annotations

import contextlib
import mmap
import os
import re
import time
from dataclasses import replace
from pathlib import Path, PurePath
from typing import NamedTuple
from weakref import WeakKeyDictionary

import psutil

from ...core.units import MIB, PAGE_BYTES
from ..stacks import heap_samples
from ..stacks.naming import storable
from . import touched_pages
from .address_space import AddressSpace, Piece, Request
from .traced_peak import Peak
from .traced_points import Points

# These are the numbers of the system calls, and some flags of mmap, on Linux.
_MMAP, _MPROTECT, _MUNMAP, _BRK, _SCHED_YIELD, _MREMAP, _MADVISE = 9, 10, 11, 12, 24, 25, 28
_MAP_NORESERVE = 0x4000
_MAP_STACK = 0x20000
# glibc asks for twice an arena's size in order to align it, or for the size at a hinted address.
_ARENA_REQUEST_BYTES = (64 * MIB, 128 * MIB)
_MAPS_LINE = re.compile(r"^(\w+)-(\w+) \S+ \S+ \S+ \S+ *(.*)$", re.MULTILINE)


class MappingCall(NamedTuple):
    """A system call that changes the address space, as it is entered or as it returns.

    It may also be sched_yield, by which the helper that samples malloc asks for a stack.
    """

    tid: int
    number: int
    arguments: tuple[int, int, int, int]
    has_returned: bool
    failed: bool
    result: int
    stack: int  # This is its index in the unwinder.
    is_own_call: bool  # The C library made it for itself, as malloc does.
    path: str  # This is the file that mmap maps, if any.


class StackSizes(NamedTuple):
    """The size of a thread's stack, where the program chooses none."""

    native_bytes: int
    enclave_bytes: int


class _Move(NamedTuple):
    """What a call of mremap that has not yet returned is about to move."""

    pieces: list[Piece]
    touched_bytes: int | None


def _whole_pages(size_bytes: int) -> int:
    return -(-size_bytes // PAGE_BYTES) * PAGE_BYTES


def _static_data(before: list[Piece], *, stack: int | None = None) -> Request | None:
    """Returns the request for a file's variables that start as zero, if `before` is of a file."""
    if not before or before[0].request.kind != "file":
        return None
    file = before[0].request
    name = f"static data of {PurePath(file.name).name}"
    return Request(kind="mapping", name=name, stack=stack, scale=file.scale)


def _read_address_space(pid: int, stacks: StackSizes) -> AddressSpace:
    """Returns what a process has mapped now, for which no callers are known."""
    maps = ""
    with contextlib.suppress(OSError):
        maps = os.fsdecode(Path(f"/proc/{pid}/maps").read_bytes())
    space = AddressSpace()
    files: dict[str, Request] = {}
    for start_text, end_text, name in _MAPS_LINE.findall(maps):
        start, end = int(start_text, 16), int(end_text, 16)
        if name == "[stack]":
            # Linux maps the first stack as it grows, and Gramine maps all of it at once.
            start = end - stacks.native_bytes
            scale = stacks.enclave_bytes / stacks.native_bytes
            request = Request(kind="stack", name="main", scale=scale)
        elif name.startswith("/"):
            request = files.setdefault(name, Request(kind="file", name=storable(name)))
        elif name == "[heap]":
            request = Request(kind="heap", name="brk")
        elif not name:
            request = _static_data(space.within(start - 1, start)) or Request(kind="mapping")
        else:
            continue  # An enclave has none of the kernel's own mappings.
        space.fill(Piece(start, end, request))
    return space


class MappedProcess:
    """The address space of one process, its peak, and its size over time."""

    def __init__(
        self,
        pid: int,
        space: AddressSpace,
        *,
        stacks: StackSizes,
        heap: heap_samples.HeapSamples,
        started_s: float,
    ) -> None:
        self.pid = pid
        self.command = ""  # This is the name of the file that it was executing at the peak.
        self.peak_bytes = 0
        self.points = Points()
        self.space_at_fork: AddressSpace | None = None
        # glibc clears the stack of a thread that ends. This has the most that each had used before.
        self.used_before_clearing = WeakKeyDictionary[Request, int]()
        self._space = space
        self._stacks = stacks
        self._heap = heap
        self._started_s = started_s
        self._program = self._read_program()
        self._break: int | None = None  # This is the end of the heap that brk moves.
        self._moves_by_tid: dict[int, _Move] = {}
        self._arena_numbers_by_tid: dict[int, int] = {}
        self._used_parts: dict[Request, Request] = {}  # The key is an arena's reservation.
        self._stacks_made = 0
        # While the address space is still growing, the peak is not copied at each step.
        self._peak: Peak | None = None
        self._peak_at_s = 0.0
        self._note_size()

    def _read_program(self) -> str:
        with contextlib.suppress(OSError):
            return storable(Path(f"/proc/{self.pid}/exe").readlink().name)
        return ""

    @property
    def peak(self) -> Peak:
        if self._peak is None:
            self._peak = Peak(self.pid, self._space, at_s=self._peak_at_s)
        return self._peak

    def _note_size(self, *, extra_bytes: int = 0) -> bool:
        """Notes the size after it may have grown, and says whether this is the new peak."""
        at_s = time.monotonic() - self._started_s
        total_bytes = self._space.enclave_bytes + extra_bytes
        self.points.add(at_s, total_bytes, self._heap.live_bytes(self.pid))
        if total_bytes <= self.peak_bytes:
            return False
        self.peak_bytes = total_bytes
        self.command = self._program
        self._peak = None
        self._peak_at_s = at_s
        return True

    def measure(self) -> None:
        self._note_size()
        self._heap.note_peak(self.pid, mapped_bytes=self._space.enclave_bytes)
        self.peak.measure()

    def note_fork(self) -> None:
        self.space_at_fork = self._space.copy()

    def note_exec(self) -> None:
        self.peak.stop_watching()
        self._space = _read_address_space(self.pid, self._stacks)
        self._program = self._read_program()
        self._break = None
        self._arena_numbers_by_tid.clear()
        self._stacks_made = 0
        self._note_size()

    def note_call(self, call: MappingCall) -> None:
        if not call.has_returned:
            self._enter(call)
            return
        if call.number == _MREMAP:
            self._finish_move(call)
        elif call.failed:
            return
        elif call.number == _MMAP:
            self._map(call)
        elif call.number == _MPROTECT:
            self._use_arena(call)
        elif call.number == _BRK:
            if self._break is not None:
                request = Request(kind="heap", name="brk", stack=call.stack)
                self._space.fill(Piece(self._break, _whole_pages(call.result), request))
            self._break = _whole_pages(call.result)
        self._note_size()

    def _release(self, start: int, end: int) -> list[Piece]:
        self.peak.release(start, end)
        return self._space.remove(start, end)

    def _enter(self, call: MappingCall) -> None:
        address, size_bytes, _, _ = call.arguments
        mapped_bytes = self._space.enclave_bytes
        if call.number == _SCHED_YIELD:
            if address == heap_samples.MARK:
                request = call.arguments[1]
                self._heap.answer(
                    self.pid, request=request, stack=call.stack, mapped_bytes=mapped_bytes
                )
            return
        if call.number == _MADVISE:
            self._note_clearing(address)
            return
        self._heap.note_peak(self.pid, mapped_bytes=mapped_bytes)
        if call.number == _BRK:
            if address and self._break is not None:
                self._release(_whole_pages(address), self._break)
        elif address % PAGE_BYTES == 0:  # Otherwise the call fails.
            pieces = self._release(address, address + _whole_pages(size_bytes))
            if call.number == _MREMAP:
                touched = touched_pages.measure(self.pid, pieces)
                self._moves_by_tid[call.tid] = _Move(pieces, sum(touched) if touched else None)

    def _note_clearing(self, address: int) -> None:
        """Measures a stack as a whole, if the pages that are about to be cleared are in one."""
        piece = self._space.piece_at(address)
        if not piece or piece.request.kind != "stack":
            return
        if touched := touched_pages.measure(self.pid, [piece]):
            earlier_bytes = self.used_before_clearing.get(piece.request, 0)
            self.used_before_clearing[piece.request] = max(earlier_bytes, *touched)

    def _finish_move(self, call: MappingCall) -> None:
        """Gramine has no mremap, so there a block that grows is copied, and exists twice."""
        move = self._moves_by_tid.pop(call.tid, None)
        if not move or not move.pieces:
            return
        if call.failed:
            for piece in move.pieces:
                self._space.fill(piece)
            return
        _, old_bytes, new_bytes, _ = call.arguments
        old_request = move.pieces[0].request
        request = replace(old_request, stack=call.stack)
        self._space.fill(Piece(call.result, call.result + _whole_pages(new_bytes), request))
        moved_bytes = sum(piece.enclave_bytes for piece in move.pieces)
        if new_bytes > old_bytes and self._note_size(extra_bytes=moved_bytes):
            self._peak = Peak(self.pid, self._space, at_s=self._peak_at_s, moving=move.pieces)
            if move.touched_bytes is not None:
                self._peak.touched_bytes[old_request] = move.touched_bytes

    def _request_of(self, call: MappingCall) -> Request:
        _, size_bytes, protection, flags = call.arguments
        if not flags & mmap.MAP_ANONYMOUS:
            scale: float = 0 if heap_samples.is_helper(call.path) else 1
            return Request(kind="file", name=storable(call.path), stack=call.stack, scale=scale)
        if flags & _MAP_STACK:
            self._stacks_made += 1
            scale = 1
            if size_bytes == self._stacks.native_bytes + PAGE_BYTES:  # It has a guard page.
                scale = (self._stacks.enclave_bytes + PAGE_BYTES) / size_bytes
            return Request(
                kind="stack", name=f"thread {self._stacks_made}", stack=call.stack, scale=scale
            )
        is_reservation = not protection and flags & _MAP_NORESERVE
        if call.is_own_call and is_reservation and size_bytes in _ARENA_REQUEST_BYTES:
            numbers = self._arena_numbers_by_tid
            number = numbers.setdefault(call.tid, len(numbers) + 1)
            return Request(kind="arena", name=str(number), stack=call.stack, scale=0)
        return Request(kind="mapping", stack=call.stack)

    def _map(self, call: MappingCall) -> None:
        request = self._request_of(call)
        start, end = call.result, call.result + _whole_pages(call.arguments[1])
        # The linker maps a library in one piece, and then its parts and its zeros over that.
        replaced = self._space.within(start, end)
        if request.kind == "mapping":
            request = _static_data(replaced, stack=call.stack) or request
        for piece in replaced:
            if piece.request.kind == "file" and piece.request.name != request.name:
                self._release(piece.start, piece.end)
        self._space.fill(Piece(start, end, request))

    def _use_arena(self, call: MappingCall) -> None:
        """Takes a call of mprotect, by which malloc makes more of an arena writable."""
        address, size_bytes, protection, _ = call.arguments
        if not protection & mmap.PROT_WRITE:
            return
        for piece in self._space.within(address, address + _whole_pages(size_bytes)):
            if piece.request.kind == "arena" and not piece.request.scale:
                used = self._used_parts.setdefault(piece.request, replace(piece.request, scale=1))
                self._release(piece.start, piece.end)
                self._space.fill(piece._replace(request=used))


class TracedMappings:
    """All processes of a traced command, in the order in which they were first seen."""

    def __init__(self, stacks: StackSizes) -> None:
        self.processes: dict[int, MappedProcess] = {}
        self.heap = heap_samples.HeapSamples()
        self._stacks = stacks
        self._started_s = time.monotonic()
        self._living_pids: set[int] = set()

    def _process(self, pid: int) -> MappedProcess:
        self._living_pids.add(pid)
        if pid not in self.processes:
            parent = None
            with contextlib.suppress(psutil.Error):
                parent = self.processes.get(psutil.Process(pid).ppid())
            if parent and parent.space_at_fork:
                space = parent.space_at_fork.copy()
            else:
                space = _read_address_space(pid, self._stacks)
            self.processes[pid] = MappedProcess(
                pid, space, stacks=self._stacks, heap=self.heap, started_s=self._started_s
            )
        return self.processes[pid]

    def note_call(self, pid: int, call: MappingCall) -> None:
        self._process(pid).note_call(call)

    def note_pause(self, pid: int, reason: str) -> None:
        """Takes a process that is forking, is leaving its program, or has executed another."""
        process = self._process(pid)
        if reason == "forking":
            process.note_fork()
        elif reason == "executed":
            process.note_exec()
        else:
            process.measure()

    def measure_all(self) -> None:
        """Measures each living process, since one that is killed gives no warning."""
        self._living_pids = set(filter(psutil.pid_exists, self._living_pids))
        for pid in self._living_pids:
            self.processes[pid].measure()
