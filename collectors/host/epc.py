"""The kernel's side of EPC paging: the reclaimer's CPU time, and as root the reloads."""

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

_RECLAIMERS = ("ksgxd", "ksgxswapd")
# Called once for each page that is reloaded, unless the compiler inlined it into the next.
_RELOAD_FUNCTIONS = ("__sgx_encl_eldu", "sgx_encl_eldu", "sgx_eldu")
_KPROBE_TYPE = Path("/sys/bus/event_source/devices/kprobe/type")
_SYS_PERF_EVENT_OPEN = 298
_PERF_FLAG_FD_CLOEXEC = 8
# perf_event_attr as far as config2: type, size, and config1, which points at the function's name.
_ATTR = struct.Struct("<II48xQ8x")


def find_reclaimer() -> psutil.Process | None:
    """Invisible from a container's PID namespace."""
    found = (p for p in psutil.process_iter(["name"]) if p.info["name"] in _RECLAIMERS)
    return next(found, None)


def cpu_seconds(process: psutil.Process) -> float:
    times = process.cpu_times()
    return float(times.user + times.system)


class Reclaimer(Instrument):
    """The reclaimer serves every enclave on the machine, not only this one."""

    def __init__(self, reclaimer: psutil.Process) -> None:
        self._reclaimer = reclaimer
        self._readings: list[float] = []

    def attach(self, process: ProcessTree) -> None:
        self._readings = [cpu_seconds(self._reclaimer)]

    def window(self, process: ProcessTree, is_open: bool) -> None:
        self._readings = [*([] if is_open else self._readings), cpu_seconds(self._reclaimer)]

    def finish(self, result: RunResult) -> None:
        start, end, *_ = *self._readings, cpu_seconds(self._reclaimer)
        result.run.ksgxd_cpu_s = end - start


def find_reload_function(kallsyms: Path = Path("/proc/kallsyms")) -> str | None:
    if os.geteuid() or not kallsyms.exists():
        return None
    symbols = kallsyms.read_text()
    for name in _RELOAD_FUNCTIONS:
        pattern = rf" [tT] ({name}(?:\.(?:isra|constprop)\.\d+)*)(?:\s|$)"
        if name in symbols and (match := re.search(pattern, symbols)):
            return match[1]
    return None


class ReloadCounter(Instrument):
    """Counts calls of a kernel function on all CPUs. The probe goes when its descriptors close."""

    def __init__(self, function: str) -> None:
        self._function = ctypes.create_string_buffer(function.encode())
        self._counters: list[int] = []
        self._readings = [0]

    def attach(self, process: ProcessTree) -> None:
        with contextlib.suppress(OSError):
            kind = int(_KPROBE_TYPE.read_text())
            packed = _ATTR.pack(kind, _ATTR.size, ctypes.addressof(self._function))
            attr = ctypes.create_string_buffer(packed)
            for cpu in range(os.cpu_count() or 1):
                arguments = map(ctypes.c_long, (-1, cpu, -1, _PERF_FLAG_FD_CLOEXEC))
                fd = ctypes.CDLL(None).syscall(_SYS_PERF_EVENT_OPEN, attr, *arguments)
                if fd >= 0:
                    self._counters.append(fd)

    def _total(self) -> int:
        return sum(int.from_bytes(os.read(fd, 8), "little") for fd in self._counters)

    def window(self, process: ProcessTree, is_open: bool) -> None:
        self._readings = [*([] if is_open else self._readings), self._total()]

    def finish(self, result: RunResult) -> None:
        start, end, *_ = *self._readings, self._total()
        result.run.reloads = end - start if self._counters else None

    def close(self) -> None:
        while self._counters:
            os.close(self._counters.pop())
