"""Opens the files of /proc/PID, for code that may meet new processes and threads for months.

It avoids pathlib, which interns each part of a path. Python 3.12 never frees an interned string, so
every pid would stay in memory.
"""

import os
from typing import BinaryIO


def path(pid: int, name: str) -> str:
    return f"/proc/{pid}/{name}"


def open_file(pid: int, name: str) -> BinaryIO:
    return open(path(pid, name), "rb", buffering=0)  # noqa: PTH123


def read(pid: int, name: str) -> bytes:
    """Raises OSError if the process has ended, or the file may not be read."""
    with open_file(pid, name) as file:
        return file.read()


def thread_ids(pid: int) -> list[int]:
    return [int(name) for name in os.listdir(path(pid, "task"))]  # noqa: PTH208
