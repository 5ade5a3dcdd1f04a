"""Reads which callers of malloc hold a process's memory, from the samples of the heap helper.

The helper (probe/heap/) is preloaded into the program. It samples blocks by their bytes, and keeps
those that have not been freed in a table. For some it makes a "request", a system call at which
sgxprof reads the stack and then calls `HeapSamples.answer`. The block has a random "ticket", by
which that stack is found again. A "site" is a class of calls that the helper tells apart by itself.
Its samples say how much a site holds, and its stacks how that is divided among callers.

A "stack" here is the unwinder's index of one. Nothing is read but the helper's own structures.
"""

from __future__ import annotations

import os
import struct
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ...core.memory import Allocations
from ...core.stacks import Frame

# These mirror probe/heap/shared.h. A request is a call of sched_yield whose first argument is the
# mark, and whose second is the request's address.
MARK = 0x7367787068656170
_MOST_BLOCKS = 12288
_REQUEST = struct.Struct("<4Q")
_HEADER = struct.Struct("<4Q")
_BLOCK = struct.Struct("<4Q2I")

# This is the name under which `preloading.library` finds the helper.
LIBRARY = "_heap"
# A process counts as being at its peak while it has this share of the most that it has mapped.
_NEAR_PEAK = 0.98
# At the peak, the table is read again when malloc has given out this much more.
_GROWTH = 1.01
# With this many tickets, or twice as many as were left the last time, those of freed blocks go.
_LEAST_TICKETS_TO_PRUNE = 1 << 16
# A site whose live samples have no stack gets the frames that this many of its stacks share.
_STACKS_OF_A_SITE = 16

_NO_SAMPLES = (
    "The callers of malloc were not sampled. That needs a program that is linked dynamically "
    "against glibc, and takes its malloc from a shared library."
)
_TABLE_WAS_FULL = "Some samples of malloc found no room, so its callers' bytes are too low."

# Such a function returns a stack's frames, with the outermost first and without the helper's.
FramesOf = Callable[[int], tuple[int, ...]]


def is_helper(path: str) -> bool:
    """Says whether a file's path or name is that of the helper."""
    name = path.rpartition("/")[2]
    return name.startswith(f"{LIBRARY}.") and name.endswith(".so")


def without_helper(frames: Sequence[int], all_frames: Sequence[Frame]) -> tuple[int, ...]:
    """Cuts a stack, which has the outermost frame first, off where it enters the helper."""
    for depth, frame in enumerate(frames):
        if is_helper(all_frames[frame].module):
            return tuple(frames[:depth])
    return tuple(frames)


def _read(pid: int, address: int, size: int) -> bytes | None:
    """Returns None unless all of the bytes can be read."""
    try:
        fd = os.open(f"/proc/{pid}/mem", os.O_RDONLY)
        try:
            data = os.pread(fd, size, address)
        finally:
            os.close(fd)
    except (OSError, OverflowError):
        return None
    return data if len(data) == size else None


class _Block(NamedTuple):
    address: int
    bytes: int
    ticket: int
    stack_bytes: int
    site: int
    next: int


class _Reading(NamedTuple):
    """A copy of the table. It is taken apart only if it is still wanted at the end."""

    live_bytes: int
    entries: bytes
    mapped_bytes: int = 0  # This is what the process had mapped at the time.

    def blocks(self) -> Iterator[_Block]:
        entries = map(_Block._make, _BLOCK.iter_unpack(self.entries))
        return (block for block in entries if block.bytes)


@dataclass
class _Process:
    table: int = 0  # This is its address, or 0 until the first request.
    most_mapped_bytes: int = 0
    recent_bytes: int = 0  # This is the most that requests have reported since `live_bytes`.
    at_peak: _Reading | None = None
    at_refusal: _Reading | None = None
    stacks_by_site: dict[int, set[int]] = field(default_factory=lambda: defaultdict(set))


def _shared_innermost(stacks: Sequence[tuple[int, ...]]) -> tuple[int, ...]:
    """Returns the innermost frames that all of the stacks have in common."""
    shared = []
    for frames in zip(*map(reversed, stacks), strict=False):
        if len(set(frames)) > 1:
            break
        shared.append(frames[0])
    return tuple(reversed(shared))


class HeapSamples:
    """The samples of all processes of one run. It is not thread-safe."""

    def __init__(self) -> None:
        self._processes: dict[int, _Process] = defaultdict(_Process)
        # A child inherits its parent's blocks, so tickets are not kept by process.
        self._stack_by_ticket: dict[int, int] = {}
        self._tickets_to_prune = _LEAST_TICKETS_TO_PRUNE
        self._has_dropped = False

    def answer(self, pid: int, *, request: int, stack: int | None, mapped_bytes: int) -> None:
        """Notes the stack of the request at an address, whose thread must still be waiting.

        `mapped_bytes` is what the process has mapped now. The heap can grow without a new mapping,
        so its own peak is taken from among the moments at which that is about at its most.
        """
        data = _read(pid, request, _REQUEST.size)
        if not data:
            return
        process = self._processes[pid]
        process.table, ticket, site, live_bytes = _REQUEST.unpack(data)
        process.recent_bytes = max(process.recent_bytes, live_bytes)
        if ticket and stack is not None:
            self._stack_by_ticket[ticket] = stack
            if len(process.stacks_by_site[site]) < _STACKS_OF_A_SITE:
                process.stacks_by_site[site].add(stack)
        self._keep_if_peak(pid, mapped_bytes=mapped_bytes, live_bytes=live_bytes)
        if len(self._stack_by_ticket) >= self._tickets_to_prune:
            self._prune_tickets()

    def note_peak(self, pid: int, *, mapped_bytes: int) -> None:
        """Notes that a process has more mapped than ever, or is about to unmap some of that."""
        self._keep_if_peak(pid, mapped_bytes=mapped_bytes, live_bytes=self._live_now(pid) or 0)

    def note_refusal(self, pid: int) -> None:
        """Keeps the blocks that a process has now, when it has just been refused memory."""
        self._processes[pid].at_refusal = self._read_table(pid)

    def forget(self, pid: int) -> None:
        """Frees what is kept for a process that has ended, and that will not be in the profile."""
        self._processes.pop(pid, None)

    def live_bytes(self, pid: int) -> int | None:
        """Returns the most that malloc was seen to have given out since the last call."""
        process = self._processes[pid]
        now_bytes = self._live_now(pid)
        recent_bytes, process.recent_bytes = process.recent_bytes, 0
        if now_bytes is None:
            return recent_bytes or None
        return max(now_bytes, recent_bytes)

    def at_peak(self, pid: int, frames_of: FramesOf) -> list[Allocations]:
        """Returns the live blocks at a process's peak by their stacks, the largest first."""
        process = self._processes[pid]
        return self._allocations(process, process.at_peak, frames_of)

    def at_refusal(self, pid: int, frames_of: FramesOf) -> list[Allocations]:
        """Does the same for the last call of `note_refusal`."""
        process = self._processes[pid]
        return self._allocations(process, process.at_refusal, frames_of)

    def warnings(self) -> list[str]:
        if not any(process.table for process in self._processes.values()):
            return [_NO_SAMPLES]
        return [_TABLE_WAS_FULL] if self._has_dropped else []

    def _keep_if_peak(self, pid: int, *, mapped_bytes: int, live_bytes: int) -> None:
        process = self._processes[pid]
        process.most_mapped_bytes = max(process.most_mapped_bytes, mapped_bytes)
        near_peak_bytes = _NEAR_PEAK * process.most_mapped_bytes
        if mapped_bytes < near_peak_bytes:
            return
        kept = process.at_peak
        is_outdated = not kept or kept.mapped_bytes < near_peak_bytes
        if is_outdated or (kept and live_bytes > _GROWTH * kept.live_bytes):
            reading = self._read_table(pid)
            if reading and (is_outdated or (kept and reading.live_bytes > kept.live_bytes)):
                process.at_peak = reading._replace(mapped_bytes=mapped_bytes)
            elif is_outdated:
                process.at_peak = None

    def _read_header(self, pid: int) -> tuple[int, int] | None:
        """Returns the live bytes and the number of entries. An exec may have taken them away."""
        table = self._processes[pid].table
        data = _read(pid, table, _HEADER.size) if table else None
        if not data:
            return None
        mark, live_bytes, used, dropped = _HEADER.unpack(data)
        if mark != MARK or used > _MOST_BLOCKS:
            return None
        self._has_dropped |= dropped > 0
        return live_bytes, used

    def _live_now(self, pid: int) -> int | None:
        header = self._read_header(pid)
        return header[0] if header else None

    def _read_table(self, pid: int) -> _Reading | None:
        header = self._read_header(pid)
        if not header:
            return None
        live_bytes, used = header
        entries = _read(pid, self._processes[pid].table + _HEADER.size, used * _BLOCK.size)
        return None if entries is None else _Reading(live_bytes=live_bytes, entries=entries)

    def _prune_tickets(self) -> None:
        wanted: set[int] = set()
        for pid, process in self._processes.items():
            for reading in (self._read_table(pid), process.at_peak, process.at_refusal):
                if reading:
                    wanted.update(block.ticket for block in reading.blocks())
        self._stack_by_ticket = {
            ticket: stack for ticket, stack in self._stack_by_ticket.items() if ticket in wanted
        }
        self._tickets_to_prune = max(_LEAST_TICKETS_TO_PRUNE, 2 * len(self._stack_by_ticket))

    def _allocations(
        self, process: _Process, reading: _Reading | None, frames_of: FramesOf
    ) -> list[Allocations]:
        blocks_by_site = defaultdict(list)
        for block in reading.blocks() if reading else ():
            blocks_by_site[block.site].append(block)
        sizes: Counter[tuple[int, ...]] = Counter()
        samples: Counter[tuple[int, ...]] = Counter()
        for site, blocks in blocks_by_site.items():
            for stack, size_bytes in self._divide(blocks):
                if stack is None:
                    seen = process.stacks_by_site.get(site, ())
                    frames = _shared_innermost([frames_of(other) for other in seen])
                else:
                    frames = frames_of(stack)
                sizes[frames] += size_bytes
                samples[frames] += 1
        return [
            Allocations(frames=frames, bytes=size_bytes, samples=samples[frames])
            for frames, size_bytes in sizes.most_common()
        ]

    def _divide(self, blocks: Sequence[_Block]) -> Iterator[tuple[int | None, int]]:
        """Yields the stacks of one site's blocks with their bytes, or None for an unknown stack.

        A block with a stack keeps its own bytes. Those of the others are shared out by how much
        more than its own block each stack stands for.
        """
        known = [block for block in blocks if block.ticket in self._stack_by_ticket]
        other_bytes = sum(block.bytes for block in blocks) - sum(block.bytes for block in known)
        claims = [max(block.stack_bytes - block.bytes, 0) for block in known]
        if not any(claims):
            claims = [block.bytes for block in known]
        all_claims = sum(claims)
        for block, claim in zip(known, claims, strict=True):
            yield (
                self._stack_by_ticket[block.ticket],
                block.bytes + other_bytes * claim // all_claims,
            )
        if not known:
            yield None, other_bytes
