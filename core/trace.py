"""The stored trace of a native run, which is a run of the program without an enclave.

The trace counts what an enclave would make expensive: system calls, some instructions, and the use
of files and memory. A forecast of the program's time under SGX is computed from it.
"""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

from .stacks import Profile, Stack

# Gramine checks the hashes of a trusted file in chunks of this size.
CHUNK_BYTES = 16 << 10


class TracedCall(Struct, array_like=True):
    """A group of calls that have the same name, stack, target and outcome."""

    name: str  # The name of a system call, or `cpuid`, `rdtsc` or `malloc`.
    stack: Stack  # Its `samples` is the number of calls, and `request_bytes` their total size.
    # A path as the program wrote it, `stdio`, `pipe`, a socket's protocol, or nothing.
    target: str = ""
    # Depending on the call: some flags of open, mmap or clone, mkdir's mode, an operation, or
    # CPUID's leaf.
    detail: int = 0
    failed: bool = False
    # The number of chunks that reads of a file touched, or of buffers in calls such as writev.
    pieces: int = 0


class TracedFile(Struct, kw_only=True, omit_defaults=True):
    """What was found at a path that the program used, after the run had ended."""

    kind: Literal["file", "folder", "other", "missing"]
    size_bytes: int = 0
    is_empty: bool = False  # It is set only for a folder from which a file of the run is gone.
    # The last two fields are set only for a folder that the program listed.
    entries: int = 0
    entry_chunks: int = 0  # The size of all files in the folder, in chunks.


class Image(Struct, kw_only=True):
    """An executable file that a process of the run executed."""

    pid: int
    path: str
    mapped_bytes: int
    dynamic: bool  # True if it is dynamically linked.


class TracedProcess(Struct, kw_only=True, omit_defaults=True):
    """The threads and the memory of one process of the run."""

    pid: int
    threads: int = 1  # The largest number of threads that it had at one time.
    # The next three fields are peaks.
    mapped_bytes: int = 0
    data_bytes: int = 0
    resident_bytes: int = 0
    forked_bytes: int = 0  # The size of its writable memory, summed over all times that it forked.
    command: str = ""  # The name of the file that it executed last.
    in_load: bool = False  # True if it lived while a server was under load.


class Trace(Struct, kw_only=True):
    """All that was traced in one run."""

    folder: str  # The working directory in which the command began.
    stack_bytes: int  # The limit on the stack's size, which is also each thread's stack size.
    instructions: bool  # True if time queries, CPUID, RDTSC and mallocs were counted too.
    profile: Profile  # It holds the frames to which the calls' stacks refer.
    calls: list[TracedCall] = []
    files: dict[str, TracedFile] = {}
    images: list[Image] = []
    processes: list[TracedProcess] = []  # The command's own process comes first.
    busiest_share: float = 1  # The largest share of all calls that a single thread made.
    working_set_bytes: int = 0  # The most memory that a process touched between two readings.
    more_mallocs: bool = False  # True if some thread made more mallocs than were counted.
