"""The guard: a process that cleans up when sgxprof ends, even if sgxprof was killed.

Each line of its input is a JSON object whose `event` is one of these:

- `started`: a `session` now runs. If `has_tool` is true, its first process is a tool that stands
  in front of the program, and ends when that does.
- `ended`: that `session` is over.
- `recording`: a recording is being written into `folder`.
- `finished`: sgxprof is ending in good order.

When its input closes, the guard stops the sessions that are left and the tools that work in the
temporary folder. Then it removes that folder, and any half-written file of a recording.
"""

import contextlib
import json
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from . import procfs, sequence


class _ProcessEntry(NamedTuple):
    pid: int
    parent: int
    group: int
    session: int


def _living_processes() -> Iterator[_ProcessEntry]:
    for folder in Path("/proc").glob("[0-9]*"):
        pid = int(folder.name)
        fields = procfs.stat_fields(pid)
        # A process whose first thread has ended looks dead, and may have other threads.
        if fields and (fields[0] != b"Z" or len(procfs.threads(pid)) > 1):
            yield _ProcessEntry(
                pid=pid, parent=int(fields[1]), group=int(fields[2]), session=int(fields[3])
            )


class _Family:
    """Some processes and all their descendants, whatever sessions those have made."""

    def __init__(self, is_root: Callable[[_ProcessEntry], bool]) -> None:
        self._is_root = is_root
        self._known: set[int] = set()

    def living_pids(self) -> set[int]:
        entries = list(_living_processes())
        found = {entry.pid for entry in entries if self._is_root(entry) or entry.pid in self._known}
        while children := {entry.pid for entry in entries if entry.parent in found} - found:
            found |= children
        self._known = found
        return found


def _stop_sessions(has_tool_by_session: dict[int, bool]) -> None:
    family = _Family(lambda entry: entry.session in has_tool_by_session)
    tools = {session for session, has_tool in has_tool_by_session.items() if has_tool}
    sequence.stop(lambda: family.living_pids() - tools)
    sequence.kill(family.living_pids)


def _stop_tools(*, folder: str, group: int) -> None:
    """Ends the helpers, such as the signer, that sgxprof ran on files in its temporary folder."""

    def is_tool(entry: _ProcessEntry) -> bool:
        return entry.group == group and os.fsencode(folder) in procfs.read(entry.pid, "cmdline")

    sequence.kill(_Family(is_tool).living_pids)


def _remove_unfinished_files(recording: Path) -> None:
    unlisted = () if (recording / "recording.json").exists() else ("*.json.gz",)
    for pattern in (".*.partial", *unlisted):
        for path in (*recording.glob(pattern), *recording.glob(f"*/{pattern}")):
            path.unlink()
    for folder in (recording / "stacks", recording):
        with contextlib.suppress(OSError):
            folder.rmdir()  # which succeeds only if nothing was ever saved


def _remove_folder(folder: str) -> None:
    """Throwaway copies keep the user's permissions, so a folder among them may be read-only."""
    for parent, names, _ in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            if not path.is_symlink():
                with contextlib.suppress(OSError):
                    path.chmod(0o700)
    shutil.rmtree(folder, ignore_errors=True)


def main(folder: str, group: str) -> None:
    """Takes sgxprof's temporary folder and its process group."""
    sessions: dict[int, bool] = {}
    recordings, is_orderly = [], False
    for message in map(json.loads, sys.stdin):
        if message["event"] == "started":
            sessions[message["session"]] = message["has_tool"]
        elif message["event"] == "ended":
            sessions.pop(message["session"], None)
        elif message["event"] == "recording":
            recordings.append(Path(message["folder"]))
        elif message["event"] == "finished":
            is_orderly = True
    if not is_orderly:
        _stop_tools(folder=folder, group=int(group))
    if sessions:
        _stop_sessions(sessions)
    for recording in recordings:
        _remove_unfinished_files(recording)
    _remove_folder(folder)
