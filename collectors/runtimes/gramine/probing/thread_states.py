"""Asks the host's kernel what Gramine's loader is doing, to explain a program that seems stuck."""

from __future__ import annotations

import contextlib
import os
import struct
from pathlib import Path
from typing import Literal

from .....core.units import PAGE_BYTES
from ....running import usage

# A thread that waits for a "lock" has no time limit, and one in a "sleep" has. A "helper" is one of
# Gramine's own threads, which is idle.
ThreadState = Literal["running", "lock", "sleep", "io", "helper"]

# These are numbers of system calls on x86-64.
_FUTEX = 202
_POLLS = (7, 271)  # These are poll and ppoll.
_SLEEPS = (35, 230)  # These are nanosleep and clock_nanosleep.
_POLLFD = struct.Struct("i4x")
# Only this many of the descriptors in one poll are examined.
_MOST_POLLED = 64
# A fault that takes longer than this on average has brought in a huge page, and not a single one.
_LONGEST_FAULT_S = 200e-6


def _is_gramines_own(pid: int, fd: int) -> bool:
    """Tell whether a descriptor is an eventfd or one of Gramine's pipes, which are UNIX sockets."""
    link = f"/proc/{pid}/fd/{fd}"
    with contextlib.suppress(OSError):
        return os.getxattr(link, "system.sockprotoname").startswith(b"UNIX") and fd > 2
    return str(Path(link).readlink()).startswith("anon_inode:")


def _polls_only_gramines_own(pid: int, *, address: int, count: int) -> bool:
    with Path(f"/proc/{pid}/mem").open("rb") as memory:
        entries = os.pread(memory.fileno(), _POLLFD.size * min(count, _MOST_POLLED), address)
    return all(_is_gramines_own(pid, fd) for (fd,) in _POLLFD.iter_unpack(entries) if fd >= 0)


def state_of(pid: int, tid: int) -> ThreadState:
    """Classify a thread by the system call that it is blocked in."""
    # The file holds only the word "running", which is no number, if the thread is not blocked.
    with contextlib.suppress(OSError, ValueError, IndexError):
        first_word, *words = Path(f"/proc/{pid}/task/{tid}/syscall").read_text().split()
        number = int(first_word)
        arguments = [int(word, 16) for word in words]
        if number == _FUTEX:
            timeout_address = arguments[3]
            return "sleep" if timeout_address else "lock"
        if number in _POLLS:
            is_helper = _polls_only_gramines_own(pid, address=arguments[0], count=arguments[1])
            return "helper" if is_helper else "io"
        if number in _SLEEPS:
            return "sleep"
        # A negative number means that it is in no system call, as during a page fault.
        return "running" if number < 0 else "io"
    return "running" if usage.is_running(pid, tid) else "io"


def built_share(used: usage.Usage | None, size_bytes: int | None) -> float | None:
    """Estimate the share of an enclave that a loader has built so far, or return None.

    Building causes one page fault for each page, unless the kernel uses huge pages.
    """
    if not (used and size_bytes) or used.cpu_s > used.faults * _LONGEST_FAULT_S:
        return None
    return min(used.faults * PAGE_BYTES / size_bytes, 0.99)
