"""Opens the counters of a running Gramine enclave for monitoring, without stopping any thread.

The counters are in the loader, which is the untrusted process around the enclave.
"""

from __future__ import annotations

import functools
import os
from dataclasses import dataclass, field, replace
from pathlib import Path

import psutil

from ....core.monitoring import Unreadable
from ....manifests.install import Install
from ...host import enclaves
from ...running import namespaces, proc_files
from ...running.outside_counters import OpenedEnclave, ThreadReading
from . import loader
from .layout import Layout
from .probing.memory import AEXS, EEXITS, SYNC_SIGNALS
from .probing.running_loader import USED_SYMBOLS, RunningLoader, StillBuilding

_RUNTIME = "gramine-sgx"
# The layouts of this many builds of Gramine are kept, since reading one takes long.
_KEPT_LAYOUTS = 32


class _LoaderCounters:
    def __init__(self, running: RunningLoader) -> None:
        self._running = running

    def read(self) -> list[ThreadReading]:
        readings = []
        for thread in self._running.threads():
            if counters := self._running.counters(thread):
                counts = {
                    "ocalls": counters[EEXITS],
                    "aexs": counters[AEXS],
                    "traps": counters[SYNC_SIGNALS],
                }
                readings.append(ThreadReading(slot=thread.tcs, tid=thread.tid, counts=counts))
        return readings

    def close(self) -> None:
        self._running.close()


@dataclass(frozen=True, kw_only=True)
class _LoaderFile:
    """The file that a loader runs. Two of these are equal if they are the same file."""

    device: int
    inode: int
    changed_ns: int
    # This is one process that runs it, and the path by which that process knows it.
    pid: int = field(compare=False)
    path: Path = field(compare=False)

    def locate(self, path: Path) -> Path:
        """Gives the loader that is running, even if an upgrade has replaced its file since."""
        if path == self.path:
            return Path(f"/proc/{self.pid}/exe")
        return namespaces.locate_file(self.pid, path)


@functools.lru_cache(maxsize=_KEPT_LAYOUTS)
def _layout_of(file: _LoaderFile) -> Layout:
    """Raises OSError if there is none, so that no failure is kept for other processes."""
    install = Install.of_loader(file.path, file.locate)
    if not install:
        raise OSError("the loader is no part of an installed Gramine")
    layout = Layout.of(install, file.locate)
    if isinstance(layout, str):
        raise OSError(layout)
    # The hundreds of other symbols would stay in memory for each build that was ever seen.
    symbols = {name: layout.symbols[name] for name in USED_SYMBOLS if name in layout.symbols}
    return replace(layout, symbols=symbols)


def _open_loader(pid: int, path: Path) -> RunningLoader | Unreadable:
    try:
        status = os.stat(proc_files.path(pid, "exe"))  # noqa: PTH116
        file = _LoaderFile(
            device=status.st_dev,
            inode=status.st_ino,
            changed_ns=status.st_ctime_ns,
            pid=pid,
            path=path,
        )
        return RunningLoader(pid, layout=_layout_of(file), stopper=None)
    except PermissionError:
        return "permission"
    except StillBuilding:
        return "starting"
    except OSError:
        return "build"


def _size_without_counters(process: psutil.Process, reason: Unreadable) -> int | None:
    if mapped := enclaves.inspect(process):
        return mapped.size_bytes
    if reason == "starting":
        # A manifest can take seconds to parse, and the loader will soon tell the size itself.
        return None
    _, manifest = loader.origin(process)
    return manifest.enclave_bytes if manifest else None


def open_for_monitoring(process: psutil.Process) -> OpenedEnclave | None:
    """Returns None if the process is no loader. Raises psutil.Error or OSError if it has ended."""
    command = process.cmdline()
    if not loader.is_loader(command):
        return None
    _, words = loader.first_loader(process)
    program = Path(words[0]).name if words else ""
    running = _open_loader(process.pid, Path(command[0]))
    if isinstance(running, str):
        size_bytes = _size_without_counters(process, running)
        return OpenedEnclave(
            runtime=_RUNTIME, program=program, size_bytes=size_bytes, counters=running
        )
    return OpenedEnclave(
        runtime=_RUNTIME,
        program=program,
        size_bytes=running.enclave_bytes,
        counters=_LoaderCounters(running),
    )
