"""What the threads of a loader are doing at one moment, by the host's kernel."""

from __future__ import annotations

import contextlib
import os
import struct
from pathlib import Path
from typing import Literal

from .....core.units import PAGE_BYTES
from ....running import usage

_FUTEX, _POLLS, _SLEEPS = 202, (7, 271), (35, 230)
_MOST_POLLED = 64
# With huge pages a fault stands for hundreds, and each for far more time than this.
_LONGEST_FAULT_S = 200e-6


def _is_gramines_own(pid: int, fd: int) -> bool:
    """Its pipes are sockets without a file."""
    link = f"/proc/{pid}/fd/{fd}"
    with contextlib.suppress(OSError):
        return os.getxattr(link, "system.sockprotoname").startswith(b"UNIX") and fd > 2
    return str(Path(link).readlink()).startswith("anon_inode:")


def state_of(pid: int, tid: int) -> Literal["running", "lock", "sleep", "io", "helper"]:
    """Gramine's helpers poll its own pipes, and nothing else."""
    with contextlib.suppress(OSError, ValueError, IndexError):
        number, *words = Path(f"/proc/{pid}/task/{tid}/syscall").read_text().split()
        call, arguments = int(number), [int(word, 16) for word in words]
        if call == _FUTEX:
            return "sleep" if arguments[3] else "lock"
        if call in _POLLS:
            with Path(f"/proc/{pid}/mem").open("rb") as memory:
                polled = os.pread(
                    memory.fileno(), 8 * min(arguments[1], _MOST_POLLED), arguments[0]
                )
            fds = (fd for (fd,) in struct.iter_unpack("i4x", polled) if fd >= 0)
            return "helper" if all(_is_gramines_own(pid, fd) for fd in fds) else "io"
        return "sleep" if call in _SLEEPS else "running" if call < 0 else "io"
    return "running" if usage.is_running(pid, tid) else "io"


def built_share(used: usage.Usage | None, size_bytes: int | None) -> float | None:
    """Building an enclave faults once for each of its pages."""
    if not (used and size_bytes) or used.cpu_s > used.faults * _LONGEST_FAULT_S:
        return None
    return min(used.faults * PAGE_BYTES / size_bytes, 0.99)
