"""Measures the kernel's side of EPC paging.

The EPC is the protected memory that all enclaves on a machine share. When it is full, a kernel
thread, the "reclaimer" (ksgxd), evicts pages, and each is "reloaded" when it is next used. Anyone
can read the reclaimer's CPU time. Counting reloads takes a kprobe, which only root may set.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
import struct
from pathlib import Path

import psutil

from ..running.execution import Instrument, RunResult
from ..running.process import ProcessTree

_RECLAIMER_NAMES = ("ksgxd", "ksgxswapd")
# Each of these runs once for a reloaded page. The compiler may have inlined one into the next.
_RELOAD_FUNCTIONS = ("__sgx_encl_eldu", "sgx_encl_eldu", "sgx_eldu")
_KPROBE_TYPE = Path("/sys/bus/event_source/devices/kprobe/type")
_SYS_PERF_EVENT_OPEN = 298
_PERF_FLAG_FD_CLOEXEC = 8
# This is struct perf_event_attr up to config2. Its type and size are set, and config1, which points
# at the name of the function to count.
_ATTR = struct.Struct("<II48xQ8x")


def find_reclaimer() -> psutil.Process | None:
    """Returns the reclaimer, or None without SGX or inside a container's PID namespace."""
    for process in psutil.process_iter(["name"]):
        if process.info["name"] in _RECLAIMER_NAMES:
            return process
    return None


def cpu_seconds(process: psutil.Process) -> float:
    times = process.cpu_times()
    return float(times.user + times.system)


class Reclaimer(Instrument):
    """Measures the reclaimer's CPU time during a run, or during the load of a server's run.

    The reclaimer serves every enclave on the machine, so the time may include work for others.
    """

    def __init__(self, reclaimer: psutil.Process) -> None:
        self._reclaimer = reclaimer
        self._start_s = 0.0
        self._end_s: float | None = None

    def attach(self, process: ProcessTree) -> None:
        self._start_s = cpu_seconds(self._reclaimer)
        self._end_s = None

    def window(self, process: ProcessTree, is_open: bool) -> None:
        if is_open:
            self._start_s = cpu_seconds(self._reclaimer)
            self._end_s = None
        elif self._end_s is None:
            self._end_s = cpu_seconds(self._reclaimer)

    def finish(self, result: RunResult) -> None:
        if self._end_s is None:
            self._end_s = cpu_seconds(self._reclaimer)
        result.run.ksgxd_cpu_s = self._end_s - self._start_s


def find_reload_function(kallsyms: Path = Path("/proc/kallsyms")) -> str | None:
    """Returns the kernel's symbol for reloading a page, or None if it has none or we are not root."""
    if os.geteuid() or not kallsyms.exists():
        return None
    symbols = kallsyms.read_text()
    for name in _RELOAD_FUNCTIONS:
        pattern = rf" [tT] ({name}(?:\.(?:isra|constprop)\.\d+)*)(?:\s|$)"
        if name in symbols and (match := re.search(pattern, symbols)):
            return match[1]
    return None


def _open_counter(attr: ctypes.Array[ctypes.c_char], cpu: int) -> int:
    """Calls perf_event_open for all processes on one CPU, and returns a descriptor or -1."""
    any_process = ctypes.c_long(-1)
    no_group = ctypes.c_long(-1)
    flags = ctypes.c_long(_PERF_FLAG_FD_CLOEXEC)
    libc = ctypes.CDLL(None)
    return int(
        libc.syscall(_SYS_PERF_EVENT_OPEN, attr, any_process, ctypes.c_long(cpu), no_group, flags)
    )


class ReloadCounter(Instrument):
    """Counts the calls of the kernel's reload function on all CPUs, during a run or its load.

    The kernel removes the kprobe when its descriptors are closed.
    """

    def __init__(self, function: str) -> None:
        self._function = ctypes.create_string_buffer(function.encode())
        self._descriptors: list[int] = []
        self._start_count = 0
        self._end_count: int | None = None

    def attach(self, process: ProcessTree) -> None:
        with contextlib.suppress(OSError):
            event_type = int(_KPROBE_TYPE.read_text())
            packed = _ATTR.pack(event_type, _ATTR.size, ctypes.addressof(self._function))
            attr = ctypes.create_string_buffer(packed)
            for cpu in range(os.cpu_count() or 1):
                descriptor = _open_counter(attr, cpu)
                if descriptor >= 0:
                    self._descriptors.append(descriptor)

    def _read_count(self) -> int:
        return sum(int.from_bytes(os.read(fd, 8), "little") for fd in self._descriptors)

    def window(self, process: ProcessTree, is_open: bool) -> None:
        if is_open:
            self._start_count = self._read_count()
            self._end_count = None
        elif self._end_count is None:
            self._end_count = self._read_count()

    def finish(self, result: RunResult) -> None:
        if self._end_count is None:
            self._end_count = self._read_count()
        result.run.reloads = self._end_count - self._start_count if self._descriptors else None

    def close(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.pop())
