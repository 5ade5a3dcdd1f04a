"""Tells from the host's kernel how far an enclave had come at the moment when its run was stopped.

It says what each thread of Gramine's loader is waiting for, and how much of an enclave is built.
"""

from __future__ import annotations

import contextlib
import os
import struct
from pathlib import Path
from typing import Literal

from ....core.units import PAGE_BYTES
from ...running import usage

# These are the numbers of system calls on x86-64.
_FUTEX = 202
_POLL_AND_PPOLL = (7, 271)
_NANOSLEEP_AND_CLOCK_NANOSLEEP = (35, 230)

_POLLFD = struct.Struct("i4x")
_MOST_POLLED_FDS = 64
# Adding a page to an enclave takes microseconds. If each fault took longer than this, then huge
# pages are in use, and a fault stands for hundreds of pages.
_LONGEST_FAULT_S = 200e-6


def _is_gramines_own(pid: int, fd: int) -> bool:
    """Says whether a descriptor is one of Gramine's pipes, which are UNIX sockets, or an event."""
    link = f"/proc/{pid}/fd/{fd}"
    with contextlib.suppress(OSError):
        return os.getxattr(link, "system.sockprotoname").startswith(b"UNIX") and fd > 2
    return str(Path(link).readlink()).startswith("anon_inode:")


def _polled_fds(pid: int, *, address: int, count: int) -> list[int]:
    with Path(f"/proc/{pid}/mem").open("rb") as memory:
        array = os.pread(memory.fileno(), _POLLFD.size * min(count, _MOST_POLLED_FDS), address)
    return [fd for (fd,) in _POLLFD.iter_unpack(array) if fd >= 0]


def state_of(pid: int, tid: int) -> Literal["running", "lock", "sleep", "io", "helper"]:
    """Returns what a thread is doing, by the system call that it is in.

    A "helper" is one of Gramine's own threads, which poll its own descriptors and nothing else.
    """
    with contextlib.suppress(OSError, ValueError, IndexError):
        number, *words = Path(f"/proc/{pid}/task/{tid}/syscall").read_text().split()
        syscall = int(number)
        arguments = [int(word, 16) for word in words]
        if syscall < 0:  # It waits outside any system call, as in a page fault.
            return "running"
        if syscall == _FUTEX:
            has_timeout = arguments[3] != 0
            return "sleep" if has_timeout else "lock"
        if syscall in _POLL_AND_PPOLL:
            fds = _polled_fds(pid, address=arguments[0], count=arguments[1])
            return "helper" if all(_is_gramines_own(pid, fd) for fd in fds) else "io"
        return "sleep" if syscall in _NANOSLEEP_AND_CLOCK_NANOSLEEP else "io"
    return "running" if usage.is_running(pid, tid) else "io"


def built_share(used: usage.Usage | None, size_bytes: int | None) -> float | None:
    """Returns the share of an unfinished enclave that is built, or None if that cannot be told.

    The loader takes one page fault for each page that it adds.
    """
    if not (used and size_bytes) or used.cpu_s > used.faults * _LONGEST_FAULT_S:
        return None
    return min(used.faults * PAGE_BYTES / size_bytes, 0.99)
