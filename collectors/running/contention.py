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
from ...core.units import PAGE_BYTES
from . import cgroups, proc_files, usage

# In cpu.stat, of the second and of the first version of cgroups.
_THROTTLED = re.compile(r"^throttled_(usec|time) (\d+)$", re.MULTILINE)
_UNIT_S = {"usec": 1e-6, "time": 1e-9}
_WRITTEN = re.compile(rb"^write_bytes: (\d+)$", re.MULTILINE)
# The kernel's own threads work for at most this long to bring a page to the disk. With an fsync
# after each page, they took about 25 µs on ext4, and encrypted disks take longer.
_MOST_WORK_FOR_PAGE_S = 100e-6


class _Totals(NamedTuple):
    busy_s: float  # of the CPUs on which the program may run
    system_s: float  # the part of that in the kernel
    stolen_s: float


class _KernelUse(NamedTuple):
    """What a process has asked of the kernel so far."""

    system_s: float = 0
    written_bytes: int = 0  # to files on a disk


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
        self._kernel_uses: dict[int, _KernelUse] = {}
        self.restart()

    def restart(self) -> None:
        self._threads_before = dict(self._threads)
        self._kernel_uses_before = dict(self._kernel_uses)
        self._cpus_before = psutil.cpu_times(percpu=True)
        self._throttled_before = throttled_s(self._files)

    def read_threads(self, pids: Iterable[int]) -> None:
        for pid in pids:
            self._read_kernel_use(pid)
            with contextlib.suppress(OSError):
                for task in Path(f"/proc/{pid}/task").iterdir():
                    with contextlib.suppress(OSError):
                        running_ns, queued_ns, _ = (task / "schedstat").read_bytes().split()
                        self._threads[task.name] = int(running_ns), int(queued_ns)

    def _read_kernel_use(self, pid: int) -> None:
        with contextlib.suppress(OSError):
            written = _WRITTEN.search(proc_files.read(pid, "io"))
            if written and (used := usage.read([pid]).get(pid)):
                self._kernel_uses[pid] = _KernelUse(
                    system_s=used.system_s, written_bytes=int(written[1])
                )

    def _disk_work_s(self, totals: _Totals) -> float:
        """Returns how much of the kernel's time outside the program its writes can account for.

        The kernel's threads cannot be read one by one, since a container does not show them.
        """
        own_system_s, written_bytes = 0.0, 0
        for pid, now in list(self._kernel_uses.items()):
            before = self._kernel_uses_before.get(pid, _KernelUse())
            own_system_s += max(now.system_s - before.system_s, 0)
            written_bytes += max(now.written_bytes - before.written_bytes, 0)
        most_s = written_bytes / PAGE_BYTES * _MOST_WORK_FOR_PAGE_S
        return min(max(totals.system_s - own_system_s, 0), most_s)

    def note_cpus(self, pid: int) -> None:
        """Notes the CPUs that a process may use. What runs on the others does not disturb it."""
        with contextlib.suppress(OSError):
            self._cpus = os.sched_getaffinity(pid)

    def _totals(self) -> _Totals:
        busy_s = system_s = stolen_s = 0.0
        readings = zip(psutil.cpu_times(percpu=True), self._cpus_before, strict=False)
        for cpu, (now, before) in enumerate(readings):
            if cpu in self._cpus or not self._cpus:
                busy_s += now.user + now.nice + now.system
                busy_s -= before.user + before.nice + before.system
                system_s += now.system - before.system
                stolen_s += now.steal - before.steal
        return _Totals(busy_s=busy_s, system_s=system_s, stolen_s=stolen_s)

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
            disk_work_s=round(self._disk_work_s(totals), 4),
        )
