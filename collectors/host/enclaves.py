"""Finds the processes that run an SGX enclave, by the mappings of the SGX device in /proc."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable

import psutil

from ..running import proc_files
from ..running.enclave import RunningEnclave
from ..running.execution import FAST_POLL_S, Instrument, RunResult
from ..running.process import ProcessTree
from .machine import DEVICES


def mapped_bytes(maps: str) -> int:
    """Returns the total size of the SGX device's mappings in the text of /proc/PID/maps."""
    total = 0
    for line in maps.splitlines():
        columns = line.split()
        if len(columns) > 5 and columns[5] in DEVICES:
            start, end = columns[0].split("-")
            total += int(end, 16) - int(start, 16)
    return total


def inspect(process: psutil.Process) -> RunningEnclave | None:
    """Returns a process's enclave, or None if it has none, has ended or is another user's."""
    with contextlib.suppress(psutil.Error, OSError):
        maps = proc_files.read(process.pid, "maps").decode(errors="replace")
        if size_bytes := mapped_bytes(maps):
            return RunningEnclave(pid=process.pid, command=process.cmdline(), size_bytes=size_bytes)
    return None


class EnclaveDetector(Instrument):
    """Notices whether any process of a run has an enclave, and reports the largest enclave."""

    # A small enclave may be gone again soon, so polling is frequent at first, and then slows down.
    poll_s = FAST_POLL_S / 2

    def __init__(
        self, inspect: Callable[[psutil.Process], RunningEnclave | None] = inspect
    ) -> None:
        self._inspect = inspect
        self._largest: RunningEnclave | None = None

    def poll(self, process: ProcessTree) -> None:
        age_s = time.monotonic() - process.started
        self.poll_s = min(max(self.poll_s, age_s / 10), 5 * FAST_POLL_S)
        for enclave in filter(None, map(self._inspect, process.members())):
            largest_bytes = self._largest.size_bytes if self._largest else None
            if not largest_bytes or (enclave.size_bytes or 0) > largest_bytes:
                self._largest = enclave

    def finish(self, result: RunResult) -> None:
        result.in_enclave = result.in_enclave or self._largest is not None
        result.runtime = self._largest.runtime if self._largest else None
        result.is_simulated = self._largest is not None and self._largest.is_simulated
        result.enclave_bytes = self._largest.size_bytes if self._largest else None
