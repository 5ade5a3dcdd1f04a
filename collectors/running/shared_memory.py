"""Creates the memory that a probe shares with sgxprof, and declares what both probes keep in it.

A probe is a library that sgxprof preloads into the recorded program. There is one for Gramine and
one for Intel's SDK. The structures here mirror probe/common/shared.h, which explains each field.
"""

import fcntl
import mmap
import os
import resource
from ctypes import Structure, c_uint8, c_uint32, c_uint64, sizeof
from pathlib import Path
from typing import Any

from ...core.units import format_size

_CFields = list[tuple[str, Any]]

# A histogram of durations has this many bins.
BINS = 160
# Both probes report PROBE_MEMORY_LIMIT with this value, and the text says what it means.
MEMORY_LIMIT_TROUBLE = 5
MEMORY_LIMIT = (
    "the program's memory is limited (`ulimit -v` or `ulimit -d`), and the probe would use up some "
    "of that"
)
LIMIT_REMEDY = "Record without that limit to get what the probe shows."

# The size is sealed, since a program that touches a mapping beyond its file's end gets SIGBUS.
_FIXED_SIZE = fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW


def _soft_limit(kind: int) -> int | None:
    soft, _ = resource.getrlimit(kind)
    return None if soft == resource.RLIM_INFINITY else soft


def limit_problem(size_bytes: int) -> str | None:
    """Say which resource limit rules out a probe with this much shared memory, if any does."""
    if _soft_limit(resource.RLIMIT_AS) is not None or _soft_limit(resource.RLIMIT_DATA) is not None:
        return MEMORY_LIMIT
    file_bytes = _soft_limit(resource.RLIMIT_FSIZE)
    if file_bytes is not None and file_bytes < size_bytes:
        return (
            f"the limit on a file's size (`ulimit -f`) is {format_size(file_bytes)}, and the "
            f"probe's shared memory counts as a file of {format_size(size_bytes)}"
        )
    return None


def is_limit(problem: str) -> bool:
    """Tell whether a reason for doing without the probe is a resource limit."""
    return "`ulimit " in problem


def create(size_bytes: int) -> int:
    """Return the descriptor of zeroed memory whose size can never change."""
    fd = os.memfd_create("sgxprof-probe", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
    os.ftruncate(fd, size_bytes)
    fcntl.fcntl(fd, fcntl.F_ADD_SEALS, _FIXED_SIZE)
    return fd


def create_sealed(content: bytes) -> int:
    """Return the descriptor of a file in memory that no process can change."""
    fd = os.memfd_create("sgxprof-setup", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
    os.write(fd, content)
    fcntl.fcntl(fd, fcntl.F_ADD_SEALS, _FIXED_SIZE | fcntl.F_SEAL_WRITE)
    return fd


def offer(fd: int, *, library: Path, suffix: str, is_inherited: bool = False) -> None:
    """Let a probe open one of our descriptors, by a link beside the one it is preloaded from.

    Landlock keeps a confined program from our /proc folder, so it must inherit the descriptor.
    """
    process = "self" if is_inherited else os.getpid()
    Path(f"{library}{suffix}").symlink_to(f"/proc/{process}/fd/{fd}")


def uint64_fields(names: str) -> _CFields:
    """Declare a 64-bit field of a structure for each of the names, which spaces separate."""
    return [(name, c_uint64) for name in names.split()]


def padded_to_pages(fields: _CFields) -> _CFields:
    """Add a field that brings the size of a structure to a whole number of pages."""
    size_bytes = sum(sizeof(kind) for _, kind in fields)
    return [*fields, ("padding", c_uint8 * (-size_bytes % mmap.PAGESIZE))]


def read_histogram(bins: Any) -> dict[int, int]:
    """Copy the bins that are not empty out of a ctypes array, by their index."""
    return {index: count for index, count in enumerate(bins[:]) if count}


class Doorbell(Structure):
    """`struct doorbell`, through which threads wake sgxprof to have their stacks read."""

    _fields_ = (("rings", c_uint32), ("unanswered", c_uint32))


class StackRequest(Structure):
    """`struct stack_request`. Its thread waits for as long as `state` is not 0."""

    _fields_ = (("state", c_uint32), ("kind", c_uint32), *uint64_fields("weight duration_ns"))


class SlotBase(Structure):
    """`struct slot_base`, the part of a thread's record of counts that both probes have."""

    _fields_ = (*uint64_fields("tid threads held_ns asked_ns"), ("request", StackRequest))
