"""Reads the CPU time, page faults and state of running processes from /proc."""

from __future__ import annotations

import contextlib
import os
import signal
import time
from collections.abc import Iterable
from typing import NamedTuple

from . import proc_files


class Usage(NamedTuple):
    cpu_s: float = 0
    system_s: float = 0
    faults: int = 0
    catches_sigcont: bool = False
    threads: int = 0
    started_s: float = 0  # The process began so long after the boot.
    virtual_bytes: int = 0


def read(pids: Iterable[int]) -> dict[int, Usage]:
    """Returns the usage of those of the processes that still exist."""
    tick_s = 1 / os.sysconf("SC_CLK_TCK")
    usages = {}
    for pid in pids:
        with contextlib.suppress(OSError):
            # These are the fields of proc_pid_stat(5) from the third on.
            fields = proc_files.read(pid, "stat").rpartition(b")")[2].split()
            minor_faults, _, major_faults, _, user_ticks, system_ticks = map(int, fields[7:13])
            usages[pid] = Usage(
                cpu_s=(user_ticks + system_ticks) * tick_s,
                system_s=system_ticks * tick_s,
                faults=minor_faults + major_faults,
                catches_sigcont=bool(int(fields[31]) >> (signal.SIGCONT - 1) & 1),
                threads=int(fields[17]),
                started_s=int(fields[19]) * tick_s,
                virtual_bytes=int(fields[20]),
            )
    return usages


def process_cpu_ns(pid: int) -> int:
    """Returns the CPU time of all the threads that a process has or had, finer than `read` does.

    Raises OSError if the process has ended.
    """
    # This is the id that clock_getcpuclockid(3) gives, which Python does not offer.
    return time.clock_gettime_ns((~pid << 3) | 2)


def is_running(pid: int, tid: int) -> bool:
    """Says whether a thread is on a CPU, or is waiting only for one."""
    with contextlib.suppress(OSError):
        stat = proc_files.read(pid, f"task/{tid}/stat")
        return stat.rpartition(b")")[2].split()[0] == b"R"
    return False


def system_ns(pid: int, tid: int) -> int:
    """Returns for how long a thread has run in the kernel, or 0 if it has ended."""
    with contextlib.suppress(OSError, IndexError):
        fields = proc_files.read(pid, f"task/{tid}/stat").rpartition(b")")[2].split()
        return int(fields[12]) * 10**9 // os.sysconf("SC_CLK_TCK")
    return 0


def blocked_in(pid: int, tid: int) -> int | None:
    """Returns the number of the system call in which a thread is blocked, if it is."""
    try:
        word = proc_files.read(pid, f"task/{tid}/syscall").partition(b" ")[0]
    except OSError:
        return None
    return int(word) if word.isdigit() else None


def scheduled_ns(pid: int, tid: int) -> tuple[int, int]:
    """Returns for how long a thread has run, and for how long it has waited for a CPU."""
    with contextlib.suppress(OSError, ValueError):
        ran, queued, *_ = proc_files.read(pid, f"task/{tid}/schedstat").split()
        return int(ran), int(queued)
    return 0, 0


def cpu_ns_by_tid(pid: int, *, known_tids: set[int]) -> dict[int, int]:
    """Returns the CPU time of each living thread.

    The kernel's list can skip a thread while another ends, so known ones are asked for too.
    """
    tids = known_tids | set(proc_files.thread_ids(pid))
    return {tid: cpu_ns for tid in tids if (cpu_ns := scheduled_ns(pid, tid)[0])}


def since(before: dict[int, Usage], after: dict[int, Usage]) -> Usage:
    """Returns the sum of what the processes in `after` used between the two readings."""
    pairs = [(now, before.get(pid, Usage())) for pid, now in after.items()]
    return Usage(
        cpu_s=sum(now.cpu_s - then.cpu_s for now, then in pairs),
        system_s=sum(now.system_s - then.system_s for now, then in pairs),
        faults=sum(now.faults - then.faults for now, then in pairs),
    )
