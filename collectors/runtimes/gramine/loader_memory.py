"""Reads and changes the memory of a running loader of a debug build of Gramine.

The loader is the untrusted program that hosts an enclave. Its variables and functions are found by
their symbols, and reached through /proc/PID/mem.
"""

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
from ...running.execution import FAST_POLL_S, Instrument
from ...running.process import ProcessTree
from .loader import is_loader

# This is the machine code of `mov $-ENOSYS, %eax; ret`.
_RETURN_UNSUPPORTED = bytes.fromhex("b8daffffffc3")
# Gramine writes its buffer out when the next record, of up to 8,400 bytes, would not fit.
_ABOUT_TO_FLUSH_BYTES = 32 * MIB - 8400
# Together these give a loader two seconds to finish writing its buffer.
_STOP_ATTEMPTS = 20
_PAUSE_S = 0.05


def _loader_path(pid: int) -> str:
    return str(Path(f"/proc/{pid}/exe").readlink())


def _address(pid: int, symbol: str) -> int | None:
    """Returns the address in a process of one of its loader's symbols."""
    loader = _loader_path(pid)
    offset = _native.find_symbol(loader, symbol)
    for line in os.fsdecode(Path(f"/proc/{pid}/maps").read_bytes()).split("\n"):
        if offset is not None and line.endswith(loader):
            # A position-independent file's addresses start at 0. Those of others are absolute.
            start = int(line.partition("-")[0], 16)
            return offset if offset >= start else start + offset
    return None


def silence_location_lookup(pid: int) -> None:
    """Keeps a debug build from crashing on raw system calls. It is only for sgxprof's own copies.

    Since 1.8 a debug build looks up the address of each raw SYSCALL on the host, with a malloc
    that is not safe for the loader's threads. Two threads at once corrupt its heap. The name is
    only for the log, so the lookup is made to fail at once; its OCALL is still made and counted.
    """
    with contextlib.suppress(OSError), Path(f"/proc/{pid}/mem").open("r+b") as memory:
        if address := _address(pid, "debug_describe_location"):
            os.pwrite(memory.fileno(), _RETURN_UNSUPPORTED, address)


class LocationLookupSilencer(Instrument):
    """Calls `silence_location_lookup` for each loader of a run as it appears."""

    # A loader takes far longer than this to reach its program's first thread.
    poll_s = 2 * FAST_POLL_S

    def __init__(self) -> None:
        self._silenced_pids: set[int] = set()

    def poll(self, process: ProcessTree) -> None:
        for member in process.members():
            with contextlib.suppress(psutil.Error):
                if member.pid not in self._silenced_pids and is_loader(member.cmdline()):
                    silence_location_lookup(member.pid)
                    self._silenced_pids.add(member.pid)


def start_new_window(pid: int) -> bool:
    """Makes a loader print and reset its statistics, and begin a new profile, if it can.

    SIGUSR1 kills a release build, a Gramine before 1.8, and any enclave that is still loading, so
    it is sent only once the kernel says that there is a handler. Returns whether it was sent.
    """
    with contextlib.suppress(OSError):
        status = Path(f"/proc/{pid}/status").read_text(errors="replace")
        caught = re.search(r"SigCgt:\s*(\w+)", status)
        if caught and int(caught[1], 16) >> (signal.SIGUSR1 - 1) & 1:
            os.kill(pid, signal.SIGUSR1)
            return True
    return False


def unwritten_samples(pid: int) -> bytes:
    """Stops a loader for good, and returns the up to 32 MiB of profile that it has not written."""
    with contextlib.suppress(OSError, psutil.Error), Path(f"/proc/{pid}/mem").open("rb") as memory:
        pointer = _address(pid, "g_perf_data")
        members = (("perf_data", "buf_count"), ("perf_data", "buf"))
        size_offset, buffer_offset = _native.find_offsets(_loader_path(pid), members)

        def word(address: int) -> int:
            return int.from_bytes(os.pread(memory.fileno(), 8, address), "little")

        for _ in range(_STOP_ATTEMPTS):
            os.kill(pid, signal.SIGSTOP)
            time.sleep(_PAUSE_S)
            perf_data = word(pointer) if pointer else 0
            if not perf_data or size_offset is None or buffer_offset is None:
                break
            # A buffer that is being written out would count twice.
            size = word(perf_data + size_offset)
            if size < _ABOUT_TO_FLUSH_BYTES:
                return os.pread(memory.fileno(), size, perf_data + buffer_offset)
            os.kill(pid, signal.SIGCONT)
            time.sleep(_PAUSE_S)
    return b""
