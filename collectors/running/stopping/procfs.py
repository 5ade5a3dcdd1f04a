"""Reads what /proc says about the processes and threads that are being stopped."""

import contextlib
import os
import re
from collections.abc import Iterable
from pathlib import Path


def read(task_id: int, name: str) -> bytes:
    """Returns one of a process's or thread's files, or nothing if that task has ended."""
    with contextlib.suppress(OSError):
        return Path(f"/proc/{task_id}/{name}").read_bytes()
    return b""


def stat_fields(task_id: int) -> list[bytes]:
    """Returns the fields of `stat` that follow the command's name. The state is the first."""
    return read(task_id, "stat").rpartition(b")")[2].split()


def threads(pid: int) -> list[int]:
    with contextlib.suppress(OSError):
        return [int(task.name) for task in Path(f"/proc/{pid}/task").iterdir()]
    return []


def _value(pid: int, name: str, key: bytes) -> bytes:
    for line in read(pid, name).splitlines():
        if line.startswith(key + b":"):
            return line.split()[1]
    return b"0"


def catches(pid: int, signal_number: int) -> bool:
    return bool(int(_value(pid, "status", b"SigCgt"), 16) >> (signal_number - 1) & 1)


def ignores(pid: int, signal_number: int) -> bool:
    return bool(int(_value(pid, "status", b"SigIgn"), 16) >> (signal_number - 1) & 1)


def write_calls(pids: Iterable[int]) -> int:
    """Returns how many system calls of the write family these processes have finished."""
    return sum(int(_value(pid, "io", b"syscw")) for pid in pids)


def cpu_seconds(pids: Iterable[int]) -> float:
    ticks = sum(int(field) for pid in pids for field in stat_fields(pid)[11:13])
    return ticks / os.sysconf("SC_CLK_TCK")


def thread_cpu_seconds(thread_id: int) -> float:
    fields = read(thread_id, f"task/{thread_id}/stat").rpartition(b")")[2].split()
    return sum(map(int, fields[11:13])) / os.sysconf("SC_CLK_TCK")


def is_gramine(pid: int) -> bool:
    """Says whether the process is Gramine's loader, whose first argument is `libpal.so`."""
    arguments = read(pid, "cmdline").split(b"\0")
    return len(arguments) > 1 and arguments[1].endswith(b"libpal.so")


def is_occlum(pid: int) -> bool:
    """Says whether the process is the one in which `occlum run` has its enclave."""
    return read(pid, "comm") == b"occlum-run\n"


def gramine_takes_sigterm(pid: int) -> bool:
    """Gramine swallows SIGTERM unless its manifest lets it in. Only a first loader names that."""
    arguments = [os.fsdecode(word) for word in read(pid, "cmdline").split(b"\0")]
    if len(arguments) < 4 or arguments[2] != "init":
        return False
    ending = ".manifest.sgx" if arguments[1].endswith("sgx/libpal.so") else ".manifest"
    with contextlib.suppress(OSError):
        manifest = Path(f"/proc/{pid}/cwd", arguments[3] + ending).read_bytes()
        return re.search(rb"(?m)^[^#\n]*\benable_sigterm_injection *= *true", manifest) is not None
    return False
