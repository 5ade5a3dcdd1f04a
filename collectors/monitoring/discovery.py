"""Keeps track of which of the machine's processes have an enclave.

Looking into a process means reading all its mappings, which is too slow to do for every process at
every scrape. So a process is looked into when it is new, when the size of its address space has
changed, as it does with an exec or a new enclave, and otherwise only now and then.
"""

from __future__ import annotations

import contextlib
import random
import re
import time
from dataclasses import dataclass

import psutil

from ..running import proc_files, usage
from ..running.outside_counters import OpenedEnclave, OutsideCounters
from ..runtimes import launchers

# An unchanged process is looked into again when it is about twice as old, within these limits.
_SOONEST_LOOK_S = 1
_LATEST_LOOK_S = 300
# Docker, containerd, CRI-O and Podman all name a container's cgroup by an id of this form.
_CONTAINER_ID = re.compile(rb"\b[0-9a-f]{64}\b")


@dataclass(kw_only=True)
class SeenProcess:
    """The outcome of one look into a process."""

    used: usage.Usage  # This is of the latest scan.
    looked_at_bytes: int  # The address space had this size at the look.
    next_look_s: float  # This is a monotonic time.
    enclave: OpenedEnclave | None = None
    container_id: str = ""
    is_uninspected: bool = False  # It is true if the process's mappings may not be read.

    @property
    def counters(self) -> OutsideCounters | None:
        if self.enclave is None or isinstance(self.enclave.counters, str):
            return None
        return self.enclave.counters

    def needs_look(self, now: usage.Usage) -> bool:
        if now.started_s != self.used.started_s:
            return True  # Another process has its pid.
        if self.counters:
            return False
        if self.enclave and self.enclave.counters == "starting":
            return True
        return now.virtual_bytes != self.looked_at_bytes or time.monotonic() > self.next_look_s

    def close(self) -> None:
        if self.counters:
            self.counters.close()


def container_id(cgroups: bytes) -> str:
    """Returns the innermost container's id in the text of /proc/PID/cgroup, or ""."""
    ids = _CONTAINER_ID.findall(cgroups)
    return ids[-1].decode() if ids else ""


def _look_into(pid: int, used: usage.Usage) -> SeenProcess:
    age_s = time.clock_gettime(time.CLOCK_BOOTTIME) - used.started_s
    # Chance spreads the looks over many scans.
    pause_s = min(max(age_s, _SOONEST_LOOK_S), _LATEST_LOOK_S) * random.uniform(0.5, 1)
    seen = SeenProcess(
        used=used, looked_at_bytes=used.virtual_bytes, next_look_s=time.monotonic() + pause_s
    )
    try:
        seen.enclave = launchers.open_for_monitoring(psutil.Process(pid))
        if seen.enclave:
            with contextlib.suppress(OSError):
                seen.container_id = container_id(proc_files.read(pid, "cgroup"))
        else:
            # Finding nothing means nothing unless the mappings could be read.
            proc_files.open_file(pid, "maps").close()
    except (PermissionError, psutil.AccessDenied):
        seen.is_uninspected = True
    except (OSError, psutil.Error):
        pass  # The process has just ended.
    return seen


def _has_memory(used: usage.Usage) -> bool:
    """Kernel threads and zombies have none. Nor does the kernel show any for a process whose first
    thread has ended, although its other threads go on."""
    return used.virtual_bytes > 0 or used.threads > 1


class ProcessScanner:
    """Owns the counters that it opens, and closes them when their process has ended."""

    def __init__(self) -> None:
        self.processes: dict[int, SeenProcess] = {}

    def scan(self) -> None:
        """Brings `processes` up to date."""
        living = {pid: used for pid, used in usage.read(psutil.pids()).items() if _has_memory(used)}
        for pid in list(self.processes):
            if pid not in living or self.processes[pid].needs_look(living[pid]):
                self.forget(pid)
        for pid, used in living.items():
            if pid in self.processes:
                self.processes[pid].used = used
            else:
                self.processes[pid] = _look_into(pid, used)

    def forget(self, pid: int) -> None:
        """Drops a process. If it still exists, the next scan looks into it again."""
        self.processes.pop(pid).close()

    def close(self) -> None:
        for pid in list(self.processes):
            self.forget(pid)
