"""The host side of a running debug loader, reached by symbol through /proc/PID/mem."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from . import _native

# mov $-ENOSYS, %eax; ret
_RETURN_UNSUPPORTED = bytes.fromhex("b8daffffffc3")


def _address(pid: int, symbol: str) -> int | None:
    loader = str(Path(f"/proc/{pid}/exe").readlink())
    offset = _native.find_symbol(loader, symbol)
    for line in Path(f"/proc/{pid}/maps").read_text(errors="replace").splitlines():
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
