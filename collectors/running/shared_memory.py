"""The memory that a probe shares with sgxprof: its files, and its structures in ctypes."""

import fcntl
import os
import resource
from ctypes import c_uint8, c_uint64, sizeof
from pathlib import Path
from typing import Any

from ...core.units import format_size

Fields = list[tuple[str, Any]]

# The value of PROBE_MEMORY_LIMIT in probe/shared.h, which both probes report, and what it means.
MEMORY_LIMIT_TROUBLE = 5
MEMORY_LIMIT = (
    "the program's memory is limited (`ulimit -v` or `ulimit -d`), and the probe would use up some "
    "of that"
)
LIMIT_REMEDY = "Record without that limit to get what the probe shows."

# A program that touches a mapping beyond the end of its file gets SIGBUS.
_FIXED_SIZE = fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW


def _soft_limit(kind: int) -> int | None:
    soft, _ = resource.getrlimit(kind)
    return None if soft == resource.RLIM_INFINITY else soft


def limit_problem(size_bytes: int) -> str | None:
    """Says which resource limit rules out a probe with this much shared memory, if any does."""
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
    """Whether a reason for doing without the probe is a resource limit."""
    return "`ulimit " in problem


def create(size_bytes: int) -> int:
    """Returns the descriptor of zeroed memory whose size can never change."""
    fd = os.memfd_create("sgxprof-probe", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
    os.ftruncate(fd, size_bytes)
    fcntl.fcntl(fd, fcntl.F_ADD_SEALS, _FIXED_SIZE)
    return fd


def create_sealed(content: bytes) -> int:
    """Returns the descriptor of a file in memory that no process can change."""
    fd = os.memfd_create("sgxprof-setup", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
    os.write(fd, content)
    fcntl.fcntl(fd, fcntl.F_ADD_SEALS, _FIXED_SIZE | fcntl.F_SEAL_WRITE)
    return fd


def offer(fd: int, *, library: Path, suffix: str, is_inherited: bool = False) -> None:
    """Lets a probe open one of our descriptors, by a link beside the one it is preloaded from.

    Landlock keeps a confined program from our /proc folder, so it must inherit the descriptor.
    """
    process = "self" if is_inherited else os.getpid()
    Path(f"{library}{suffix}").symlink_to(f"/proc/{process}/fd/{fd}")


def words(names: str) -> Fields:
    return [(name, c_uint64) for name in names.split()]


def padded(fields: Fields) -> Fields:
    """To a whole number of pages."""
    return [*fields, ("padding", c_uint8 * (-sum(sizeof(kind) for _, kind in fields) % 4096))]
