"""What fills an enclave's memory, how that grew, and which request for more was refused."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

from ...core.memory import Point, RegionKind, Shortage
from .budget import (
    Culprit,
)


class MemoryCulprit(Culprit, frozen=True, kw_only=True):
    """A function that asked for memory. Its share is of the owner's bytes."""

    bytes: int
    # The package, the library or the wrapper of malloc through which the function asked for most of them.
    through: str | None = None


class MemoryPart(Struct, frozen=True, kw_only=True):
    """One arena, stack or file among those that an owner of memory stands for."""

    name: str
    bytes: int
    touched_bytes: int | None


class MemoryOwner(Struct, frozen=True, kw_only=True):
    """Something that fills the address space. No byte has two owners."""

    # The kind "runtime" is the enclave's runtime, such as Gramine, and not that of a language.
    kind: RegionKind
    # The bytes that are reserved, and those of them that were really used.
    bytes: int
    touched_bytes: int | None
    culprits: list[MemoryCulprit]
    name: str
    # The number of arenas, stacks, files or requests.
    count: int = 1
    # For a well-known reservation, such as "jvm_heap", its id and the setting that shrinks it.
    id: str | None = None
    flag: str | None = None
    # The bytes that malloc had given out, if its callers were sampled.
    allocated_bytes: int | None = None
    parts: list[MemoryPart] = []


class RefusedMemory(Struct, frozen=True, kw_only=True):
    """The request for memory of which the program failed."""

    bytes: int | None
    largest_free_bytes: int | None
    culprits: list[MemoryCulprit]
    # Which memory ran out: the enclave's address space, the LibOS's own memory, or the host's.
    shortage: Shortage
    # The sum of all gaps, of which `largest_free_bytes` is the largest.
    free_bytes: int | None = None
    # The functions that made the request, with the outermost first.
    stack: list[str] = []
    # These are given if the request was for a well-known reservation, as for an owner.
    id: str | None = None
    name: str | None = None
    flag: str | None = None


class Growth(Struct, frozen=True, kw_only=True):
    """How memory went over time. "steady" means that it rose evenly up to the end."""

    shape: Literal["steady", "levels_off", "flat", "other"]
    text: str
    # The rate after the start of the run. It is given only for steady growth.
    bytes_per_s: float | None = None


class MemoryOfProcess(Struct, frozen=True, kw_only=True):
    """What filled one process at its peak or, if it was refused memory, at that moment."""

    # The runtime's own count of the reserved bytes, and those of them that were really used.
    peak_bytes: int | None = None
    touched_bytes: int | None = None
    owners: list[MemoryOwner] = []
    refused: RefusedMemory | None = None
    # The runtime's count less the sum of the owners. It may be negative.
    unaccounted_bytes: int | None = None
    largest_free_bytes: int | None = None
    at_s: float | None = None
    growth: Growth | None = None
    # The times are those of the run that recorded memory, which is not one of the timed runs.
    over_time: list[Point] = []
    # Processes are numbered from 1, in the order of their start.
    process: int | None = None
    command: str | None = None
    # The most that any thread used of its stack during the run, if the enclave's were followed.
    deepest_stack_bytes: int | None = None


class Memory(MemoryOfProcess, frozen=True, kw_only=True):
    """The memory of the process that was refused some, or else of that with the highest peak."""

    enclave_bytes: int | None = None
    # Every process, if there were several. In Gramine, each has an enclave of the same size.
    processes: list[MemoryOfProcess] = []
