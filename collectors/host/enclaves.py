"""Finds running enclaves by their mapping of the SGX device."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable
from pathlib import Path

import psutil

from ..running.enclave import RunningEnclave
from ..running.execution import FAST_POLL_S, Instrument, RunResult
from ..running.process import ProcessTree
from .machine import DEVICES


def mapped_bytes(maps: str) -> int:
    """Of the SGX device, in the text of /proc/PID/maps."""
    rows = (line.split() for line in maps.splitlines())
    spans = (row[0].split("-") for row in rows if len(row) > 5 and row[5] in DEVICES)
    return sum(int(end, 16) - int(start, 16) for start, end in spans)


def inspect(process: psutil.Process) -> RunningEnclave | None:
    with contextlib.suppress(psutil.Error, OSError):  # another user's
        if size_bytes := mapped_bytes(
            Path(f"/proc/{process.pid}/maps").read_text(errors="replace")
        ):
            return RunningEnclave(process.pid, process.cmdline(), size_bytes)
    return None


class EnclaveDetector(Instrument):
    """Notices when a plain command turns out to run an enclave."""

    poll_s = FAST_POLL_S / 2  # at first, since a small enclave may be gone again soon

    def __init__(
        self, inspect: Callable[[psutil.Process], RunningEnclave | None] = inspect
    ) -> None:
        self._inspect = inspect
        self._found: RunningEnclave | None = None

    def poll(self, process: ProcessTree) -> None:
        self.poll_s = min(
            max(self.poll_s, (time.monotonic() - process.started) / 10), 5 * FAST_POLL_S
        )
        for enclave in filter(None, map(self._inspect, process.members())):
            if (enclave.size_bytes or 1) > (self._found.size_bytes or 0 if self._found else 0):
                self._found = enclave

    def finish(self, result: RunResult) -> None:
        result.in_enclave = result.in_enclave or self._found is not None
        result.runtime = self._found.runtime if self._found else None
        result.enclave_bytes = self._found.size_bytes if self._found else None
