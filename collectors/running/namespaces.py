"""The files and threads of a process that may be in a container, as sgxprof must name them."""

from __future__ import annotations

import contextlib
import errno
import os
import re
from pathlib import Path

from .. import _native
from . import proc_files

_NAMESPACE_IDS = re.compile(rb"^NSpid:(.*)$", re.MULTILINE)


def _has_our_mounts(pid: int) -> bool:
    """Tell whether the process has sgxprof's root and mounts, which takes no rights over it."""
    return proc_files.read(pid, "mountinfo") == Path("/proc/self/mountinfo").read_bytes()


def locate_file(pid: int, path: Path) -> Path:
    """Return a path by which sgxprof opens the regular file that the process knows as `path`.

    Raises OSError if there is no such file, or if the process's root may not be read.
    """
    try:
        located = Path(os.fsdecode(_native.locate_file(pid, os.fsencode(path))))
    except PermissionError:
        if not (path.is_absolute() and _has_our_mounts(pid)):
            raise
        located = path.resolve()
    # Opening a FIFO or a device could block, or have effects.
    if not located.is_file():
        raise OSError(errno.ENOENT, "No regular file", str(path))
    return located


def locate_path(pid: int, path: Path) -> Path | None:
    """Return a path by which sgxprof reaches what the process knows as `path`, if it exists."""
    try:
        return Path(os.fsdecode(_native.locate_file(pid, os.fsencode(path))))
    except (OSError, ValueError):
        return None


class ThreadIds:
    """Translates the ids that a process has for its threads into those that sgxprof must use.

    The two differ in a PID namespace, where a thread's own id may be that of an unrelated process
    on the host.
    """

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._own_ids: dict[int, int] = {}  # by sgxprof's id for the thread

    def current(self) -> dict[int, int]:
        """Return sgxprof's id for each living thread, by the thread's own id.

        Raises OSError if the process has ended.
        """
        known, self._own_ids = self._own_ids, {}
        for tid in proc_files.thread_ids(self._pid):
            with contextlib.suppress(OSError):  # The thread has just ended.
                self._own_ids[tid] = known.get(tid) or _innermost_id(self._pid, tid)
        return {own_id: tid for tid, own_id in self._own_ids.items()}


def _innermost_id(pid: int, tid: int) -> int:
    """A kernel that was built without PID namespaces has no NSpid line."""
    listed = _NAMESPACE_IDS.search(proc_files.read(pid, f"task/{tid}/status"))
    return int(listed[1].split()[-1]) if listed else tid
