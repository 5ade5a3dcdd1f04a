"""Measures the memory of the processes that the tracer follows, by reading /proc.

The figures tell a forecast how large an enclave would have to be, and how much of it is in use.
"""

import contextlib
import os
import re
import shutil
from pathlib import Path

from ...core.trace import Image, TracedProcess
from ...core.units import KIB
from ..stacks.naming import storable

# Writing this to /proc/PID/clear_refs marks a process's anonymous pages as not yet touched.
_CLEAR_ANONYMOUS_PAGES = "2"


def _read_proc_file(pid: int, name: str) -> str:
    """Returns the text of /proc/PID/NAME, or "" if the process is gone."""
    with contextlib.suppress(OSError):
        return os.fsdecode(Path(f"/proc/{pid}/{name}").read_bytes())
    return ""


def _read_sizes(pid: int, name: str) -> dict[str, int]:
    """Returns the bytes in each line of a /proc file that looks like `VmPeak: 1234 kB`."""
    rows = re.findall(r"^(\w+):\s+(\d+) kB$", _read_proc_file(pid, name), re.MULTILINE)
    return {key: int(kib) * KIB for key, kib in rows}


class TracedMemory:
    """Keeps each process's peaks of memory, the executed programs and the largest working set."""

    def __init__(self) -> None:
        self.processes: dict[int, TracedProcess] = {}
        self.images: list[Image] = []
        self.started_as: set[str] = set()  # These paths of the images may be links.
        self.working_set_bytes = 0
        self.in_load = False
        self._living_pids: set[int] = set()

    def measure(self, pid: int, *, is_forking: bool = False) -> None:
        """Updates the figures of one process. A fork would copy all of its writable memory."""
        sizes = _read_sizes(pid, "status")
        if "VmPeak" not in sizes:
            self._living_pids.discard(pid)
            return
        self._living_pids.add(pid)
        process = self.processes.setdefault(pid, TracedProcess(pid=pid))
        process.in_load |= self.in_load
        with contextlib.suppress(OSError):
            process.command = storable(Path(f"/proc/{pid}/exe").readlink().name)
        process.mapped_bytes = max(process.mapped_bytes, sizes["VmPeak"])
        process.resident_bytes = max(process.resident_bytes, sizes["VmHWM"])
        process.data_bytes = max(process.data_bytes, sizes["VmData"])
        if is_forking:
            process.forked_bytes += sizes["VmData"]
        # The working set is the memory touched since the last measurement. Files' pages are left
        # out, since other processes touch them too.
        pages = _read_sizes(pid, "smaps_rollup")
        touched_bytes = min(pages.get("Referenced", 0), pages.get("Anonymous", 0))
        self.working_set_bytes = max(self.working_set_bytes, touched_bytes)
        with contextlib.suppress(OSError):
            Path(f"/proc/{pid}/clear_refs").write_text(_CLEAR_ANONYMOUS_PAGES)

    def measure_all(self, pids: set[int]) -> None:
        """Measures each process that is still alive, and those of `pids` that are new."""
        for pid in self._living_pids | (pids - self.processes.keys()):
            self.measure(pid)

    def note_exec(self, pid: int) -> None:
        """Adds the program that a process has just begun to execute."""
        with contextlib.suppress(OSError):
            path = str(Path(f"/proc/{pid}/exe").readlink())
            maps = _read_proc_file(pid, "maps")
            mappings = re.findall(r"^(\w+)-(\w+) [^/\n]+(/.*)$", maps, re.MULTILINE)
            mapped_bytes = sum(
                int(end, 16) - int(start, 16) for start, end, file in mappings if file == path
            )
            # The only other file that can be mapped at this point is the dynamic loader.
            is_dynamic = any(file != path for _, _, file in mappings)
            # A script's interpreter is known by the name in its first line, which may be a link.
            invoked_as = _read_proc_file(pid, "cmdline").partition("\0")[0]
            self.started_as.add(shutil.which(invoked_as) or path)
            if invoked_as.startswith("/") and os.path.realpath(invoked_as) == path:
                path = invoked_as
            self.images.append(
                Image(pid=pid, path=path, mapped_bytes=mapped_bytes, dynamic=is_dynamic)
            )
        self.measure(pid)
