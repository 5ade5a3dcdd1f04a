"""The stored form of a memory profile: what filled each process's address space, and who asked.

An enclave's address space is fixed, so a byte counts as soon as it is mapped, which is called
"reserved" here. A byte is "touched" if the program has really used its page. A profile holds only
sizes and the names of functions and files, never the contents of the memory. Its size does not
grow with the length of the run.
"""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

from .notes import Warnings
from .stacks import Frame

# "heap" is the memory of brk and what malloc maps for large blocks, and "arena" is one of malloc's
# further arenas. "mapping" is any other anonymous memory, and "runtime" is Gramine's own.
RegionKind = Literal["heap", "arena", "stack", "mapping", "file", "runtime"]
# Which memory ran out: the enclave's address space, the LibOS's own memory, or the host's.
Shortage = Literal["enclave", "libos", "host"]

# A process's memory over time has at most this many points.
MOST_POINTS = 512


class Region(Struct, kw_only=True, omit_defaults=True):
    """The mappings that have the same kind, name and stack."""

    kind: RegionKind
    bytes: int
    # A file's path, the number of an arena or a thread, or Gramine's own name for the mapping.
    name: str = ""
    touched_bytes: int | None = None  # None if that is unknown.
    count: int = 1  # The number of requests that made these mappings.
    # The stack that first reserved the addresses, as indexes into `MemoryProfile.frames` with the
    # outermost frame first. It is empty for what was there before the program's code ran.
    frames: tuple[int, ...] = ()


class Allocations(Struct, kw_only=True, omit_defaults=True):
    """The blocks that one stack had got from malloc and not yet freed. They lie in the regions."""

    frames: tuple[int, ...]
    bytes: int  # This is an estimate, since blocks are sampled by their bytes.
    samples: int
    in_arena: bool = False  # True if they lie in one of the further arenas, and not in the heap.


class Snapshot(Struct, kw_only=True, omit_defaults=True):
    """The address space of one process at one moment."""

    at_s: float  # This counts from the start of the run.
    # The runtime's own count of the mapped bytes, which is not derived from the regions.
    total_bytes: int
    regions: list[Region] = []
    allocations: list[Allocations] = []
    largest_free_bytes: int | None = None  # The largest gap between mappings.
    free_bytes: int | None = None  # The sum of all gaps.


class RefusedRequest(Struct, kw_only=True, omit_defaults=True):
    """A request for memory that failed, and that the program did not get over."""

    shortage: Shortage
    bytes: int  # This is 0 if the size is unknown.
    snapshot: Snapshot
    frames: tuple[int, ...] = ()


class Point(Struct, array_like=True):
    """The most memory that a process had from the previous point to this one."""

    at_s: float
    total_bytes: int
    malloc_bytes: int | None = None  # The part that malloc had given out, if that was sampled.


class ProcessMemory(Struct, kw_only=True, omit_defaults=True):
    """The memory of one process. In Gramine, each has an enclave of its own."""

    pid: int
    command: str = ""  # The name of the file that it executed.
    peak: Snapshot | None = None
    refused: RefusedRequest | None = None
    points: list[Point] = []
    # The peak leaves out what was given back at once, such as the excess of a reservation that has
    # to be aligned. This is the runtime's own high-water mark, which includes that.
    momentary_peak_bytes: int | None = None
    # The most that any thread used of its stack, even if the snapshots do not have that stack.
    deepest_stack_bytes: int | None = None


class MemoryProfile(Struct, kw_only=True, omit_defaults=True):
    """The memory of one run, in an enclave or native. The first process comes first."""

    frames: list[Frame] = []
    processes: list[ProcessMemory] = []
    enclave_bytes: int | None = None  # None for a native run.
    warnings: Warnings = []
