"""Measures how much time a run lost to the rest of the machine.

It can wait for a CPU that other programs are using, have its CPU taken by a hypervisor (steal time),
or be throttled by the CPU quota of its cgroup. Each makes its times too long.
"""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import psutil

from ...core.facts import Contention
from . import cgroups

# In cpu.stat, of the second and of the first version of cgroups.
_THROTTLED = re.compile(r"^throttled_(usec|time) (\d+)$", re.MULTILINE)
_UNIT_S = {"usec": 1e-6, "time": 1e-9}


class _Totals(NamedTuple):
    busy_s: float  # of the CPUs on which the program may run
    stolen_s: float


def cgroup_files(membership: str, root: Path = cgroups.ROOT) -> Iterator[Path]:
    """Yields the cpu.stat files that may show throttling, for the text of /proc/PID/cgroup."""
    for folder in cgroups.folders(membership, controller="cpu", root=root):
        yield folder / "cpu.stat"


def throttled_s(files: Iterable[Path]) -> dict[Path, float]:
    found = {}
    for path in files:
        with contextlib.suppress(OSError):
            if match := _THROTTLED.search(path.read_text()):
                found[path] = int(match[2]) * _UNIT_S[match[1]]
    return found


class ContentionMeter:
    """A thread's figures end with it, so they are read again and again while it lives."""

    def __init__(self) -> None:
        self._files = list(cgroup_files(cgroups.own_membership()))
        self._cpus: set[int] = set()
        self._threads: dict[str, tuple[int, int]] = {}  # nanoseconds on a CPU, and queued for one
        self.restart()

    def restart(self) -> None:
        self._threads_before = dict(self._threads)
        self._cpus_before = psutil.cpu_times(percpu=True)
        self._throttled_before = throttled_s(self._files)

    def read_threads(self, pids: Iterable[int]) -> None:
        for pid in pids:
            with contextlib.suppress(OSError):
                for task in Path(f"/proc/{pid}/task").iterdir():
                    with contextlib.suppress(OSError):
                        running_ns, queued_ns, _ = (task / "schedstat").read_bytes().split()
                        self._threads[task.name] = int(running_ns), int(queued_ns)

    def note_cpus(self, pid: int) -> None:
        """Notes the CPUs that a process may use. What runs on the others does not disturb it."""
        with contextlib.suppress(OSError):
            self._cpus = os.sched_getaffinity(pid)

    def _totals(self) -> _Totals:
        busy_s = stolen_s = 0.0
        readings = zip(psutil.cpu_times(percpu=True), self._cpus_before, strict=False)
        for cpu, (now, before) in enumerate(readings):
            if cpu in self._cpus or not self._cpus:
                busy_s += now.user + now.nice + now.system
                busy_s -= before.user + before.nice + before.system
                stolen_s += now.steal - before.steal
        return _Totals(busy_s=busy_s, stolen_s=stolen_s)

    def read(self) -> Contention:
        """Returns the figures since the start, or since the last restart."""
        running_s = queued_s = 0.0
        for name, (running_ns, queued_ns) in list(self._threads.items()):
            before = self._threads_before.get(name, (0, 0))
            running_s += max(running_ns - before[0], 0) / 1e9
            queued_s += max(queued_ns - before[1], 0) / 1e9
        throttled = throttled_s(self._throttled_before)
        quota_s = max(
            (seconds - self._throttled_before[path] for path, seconds in throttled.items()),
            default=0,
        )
        totals = self._totals()
        return Contention(
            running_s=round(running_s, 4),
            queued_s=round(queued_s, 4),
            machine_s=round(totals.busy_s, 4),
            stolen_s=round(totals.stolen_s, 4),
            throttled_s=round(quota_s, 4),
        )
