"""The host side of a running debug loader, reached by symbol through /proc/PID."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import time
from pathlib import Path

import psutil

from ....core.units import MIB
from ... import _native

# mov $-ENOSYS, %eax; ret
_RETURN_UNSUPPORTED = bytes.fromhex("b8daffffffc3")
# Gramine writes its buffer out when the next record, of up to 8,400 bytes, would not fit.
_ABOUT_TO_FLUSH_BYTES = 32 * MIB - 8400
_ATTEMPTS, _PAUSE_S = 20, 0.05


def _loader(pid: int) -> str:
    return str(Path(f"/proc/{pid}/exe").readlink())


def _address(pid: int, symbol: str) -> int | None:
    loader = _loader(pid)
    offset = _native.find_symbol(loader, symbol)
    for line in os.fsdecode(Path(f"/proc/{pid}/maps").read_bytes()).split("\n"):
        if offset is not None and line.endswith(loader):
            # A position-independent file's addresses start at 0; the others' are absolute.
            start = int(line.partition("-")[0], 16)
            return offset if offset >= start else start + offset
    return None


def silence_location_lookup(pid: int) -> None:
    """Keep an instrumented copy from crashing on raw system calls.

    Since 1.8 a debug build looks up the address of each raw SYSCALL on the host, with a malloc
    that is not safe for the loader's threads. Two threads at once corrupt its heap. The name is
    only for the log, so the lookup is made to fail at once; its OCALL is still made and counted.
    """
    with contextlib.suppress(OSError), Path(f"/proc/{pid}/mem").open("r+b") as memory:
        if address := _address(pid, "debug_describe_location"):
            os.pwrite(memory.fileno(), _RETURN_UNSUPPORTED, address)


def start_new_window(pid: int) -> bool:
    """Make a loader print and reset its statistics, and begin a new profile.

    SIGUSR1 kills a release build, a Gramine before 1.8, and any enclave that is still loading, so
    it is sent only once the kernel says that there is a handler.
    """
    with contextlib.suppress(OSError):
        caught = re.search(
            r"SigCgt:\s*(\w+)", Path(f"/proc/{pid}/status").read_text(errors="replace")
        )
        if caught and int(caught[1], 16) >> (signal.SIGUSR1 - 1) & 1:
            os.kill(pid, signal.SIGUSR1)
            return True
    return False


def unwritten_samples(pid: int) -> bytes:
    """Stop a loader for good, and return the up to 32 MiB of profile that it still holds."""
    with contextlib.suppress(OSError, psutil.Error), Path(f"/proc/{pid}/mem").open("rb") as memory:
        pointer = _address(pid, "g_perf_data")
        members = (("perf_data", "buf_count"), ("perf_data", "buf"))
        size_offset, buffer_offset = _native.find_offsets(_loader(pid), members)

        def word(address: int) -> int:
            return int.from_bytes(os.pread(memory.fileno(), 8, address), "little")

        for _ in range(_ATTEMPTS):
            os.kill(pid, signal.SIGSTOP)
            time.sleep(_PAUSE_S)
            if size_offset is None or buffer_offset is None:
                break
            if not (pointer and (state := word(pointer))):
                break
            # A buffer that is being written out would count twice.
            if (size := word(state + size_offset)) < _ABOUT_TO_FLUSH_BYTES:
                return os.pread(memory.fileno(), size, state + buffer_offset)
            os.kill(pid, signal.SIGCONT)
            time.sleep(_PAUSE_S)
    return b""
