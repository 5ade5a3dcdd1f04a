"""What a native run did that an enclave would make expensive."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

from .stacks import Profile, Stack

CHUNK_BYTES = 16 << 10  # Gramine hashes trusted files in pieces of this size


class TracedCall(Struct, array_like=True):
    """Events that share a stack, a target and an outcome. The stack has their number and bytes."""

    name: str  # of a system call, or `cpuid`, `rdtsc` or `malloc`
    stack: Stack
    # A path as the program wrote it, `stdio`, `pipe`, a socket's protocol, or nothing.
    target: str = ""
    detail: int = 0  # some of open's, mmap's or clone's flags, an operation, or CPUID's leaf
    failed: bool = False
    pieces: int = 0  # chunks of a file, or elements of vectors


class TracedFile(Struct, kw_only=True, omit_defaults=True):
    """A path, as it was when the run had ended."""

    kind: Literal["file", "folder", "other", "missing"]
    size_bytes: int = 0
    entries: int = 0  # of a folder that was listed
    entry_chunks: int = 0  # of the files in it


class Image(Struct, kw_only=True):
    """A program that was executed."""

    pid: int
    path: str
    mapped_bytes: int
    dynamic: bool


class TracedProcess(Struct, kw_only=True, omit_defaults=True):
    pid: int
    threads: int = 1  # the most at once
    mapped_bytes: int = 0  # these three are peaks
    data_bytes: int = 0
    resident_bytes: int = 0
    forked_bytes: int = 0  # its writable memory, summed over its forks


class Trace(Struct, kw_only=True):
    folder: str  # in which the command began
    stack_bytes: int  # the limit, which is also each thread's size
    instructions: bool  # whether time queries, CPUID, RDTSC and mallocs were counted
    profile: Profile  # the frames of the calls' stacks
    calls: list[TracedCall] = []
    files: dict[str, TracedFile] = {}
    images: list[Image] = []
    processes: list[TracedProcess] = []  # the first one first
    busiest_share: float = 1  # of the events, for any one thread
    working_set_bytes: int = 0  # the most that a process touched between two looks
    more_mallocs: bool = False  # some thread made more than were counted
