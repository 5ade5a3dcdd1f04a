"""Finds the temporary files of a traced native run, and chooses where Gramine should keep them.

A temporary file or folder is one that the run made, and that was gone at its end. It should not
reach the host in plain text, and its name may differ in the next run. Gramine has two safe places:

- A tmpfs mount is in the enclave's memory. Each process has a tmpfs of its own.
- An encrypted mount is on the host, and all processes of the program can open its files.

Either mount hides what the host has in that folder. What the run needs of that is mounted again on
top, which works only for a path that exists when Gramine starts.
"""

from __future__ import annotations

import os
import re
import stat
from collections import defaultdict
from dataclasses import dataclass
from pathlib import PurePath

from .....core.trace import Trace, TracedCall
from .....core.units import MIB
from ..figures import gramine_figures

SYSTEM_FOLDERS = ("/tmp", "/var/tmp")
# A tmpfs file's buffer is doubled as it grows, and the old one is freed only after the copy.
_TMPFS_BYTES_PER_BYTE = 3
# Up to this much, a tmpfs fits into an enclave of Gramine's default size beside a small program.
_MOST_TMPFS_BYTES = 32 * MIB

_OPENS = ("open", "openat")
_MKDIRS = ("mkdir", "mkdirat")
# These give a file a new name, which is their target in a trace.
_RENAMES = ("rename", "renameat", "renameat2", "link", "linkat")
_REMOVALS = ("unlink", "unlinkat", "rmdir")
_WRITES = ("write", "pwrite64", "writev", "pwritev")
# Linux gives a file that was opened with O_TMPFILE such a name.
_NAMELESS = re.compile(r"#\d+")
# mkstemp(3) puts six letters or digits into a name, and its likes at least as many.
_RANDOM_PART = re.compile(r"\w{6,}")


@dataclass(frozen=True, kw_only=True)
class TemporaryFolder:
    """A folder that was there before the run, and the temporary files that the run made in it."""

    path: str
    # The temporary files and folders directly in it.
    entries: list[str]
    # Those of them that will have another name in the next run.
    changing_entries: list[str]
    # Whether a name contains a process's id. Such a path is usually fixed in a script.
    has_pid_in_name: bool
    # Whether one was renamed to become a result, which works only within one mount.
    has_drafts: bool
    is_shared_by_processes: bool
    written_bytes: int
    # The other paths directly in the folder that the run needs, which a mount would hide.
    other_entries: list[str]
    # Whether the run listed the folder, began in it, or may have left or delivered a result there.
    is_needed_as_it_is: bool

    @property
    def is_systems(self) -> bool:
        return self.path in SYSTEM_FOLDERS

    @property
    def has_changing_names(self) -> bool:
        return bool(self.changing_entries)

    @property
    def gets_mount(self) -> bool:
        """Whether the template covers the folder with a tmpfs or an encrypted mount.

        A file of a fixed name among the user's own, such as a database's journal, stays where it
        is, since it may be needed after a crash.
        """
        if self.is_needed_as_it_is or self.has_drafts:
            return False
        return self.is_systems or self.has_changing_names

    @property
    def why_not_tmpfs(self) -> str | None:
        if self.is_shared_by_processes:
            return "several processes use the same file, and each would have a tmpfs of its own"
        if self.written_bytes > _MOST_TMPFS_BYTES:
            return "the files are large, and a tmpfs takes the enclave's memory"
        return None


def _creates(call: TracedCall) -> bool:
    if call.name in _OPENS:
        return bool(call.detail & os.O_CREAT)
    if call.name in ("creat", *_MKDIRS, *_RENAMES):
        return True
    return _NAMELESS.fullmatch(PurePath(call.target).name) is not None


def _has_random_name(call: TracedCall) -> bool:
    """Recognises mkstemp(3) and mkdtemp(3), and their likes, by how they create."""
    name = PurePath(call.target).name
    if _NAMELESS.fullmatch(name):
        return True
    random_parts = _RANDOM_PART.findall(name)
    # A lock file is created exclusively too, but works only because its name is fixed.
    if not random_parts or name.endswith((".lock", ".pid")):
        return False
    if call.name in _MKDIRS:
        return call.detail == stat.S_IRWXU
    if call.name not in _OPENS or not call.detail & os.O_EXCL:
        return False
    # Java and Node open such a file for writing alone, and put a number into its name.
    has_number = any(character.isdigit() for part in random_parts for character in part)
    return call.detail & os.O_ACCMODE == os.O_RDWR or has_number


def _entry_of(path: str, *, folder: str) -> str | None:
    """Returns the path directly in a folder that leads to `path`, if that lies in the folder."""
    prefix = folder.rstrip("/") + "/"
    if path == folder or not path.startswith(prefix):
        return None
    return prefix + path.removeprefix(prefix).partition("/")[0]


def temporary_folders(trace: Trace) -> list[TemporaryFolder]:
    """Returns each folder in which the run made temporary files."""
    calls = [call for call in trace.calls if call.target.startswith("/") and not call.failed]
    created = {call.target for call in calls if _creates(call)}
    gone = {
        path for path in created if path not in trace.files or trace.files[path].kind == "missing"
    }
    pseudo_folders = tuple(f"{folder}/" for folder in gramine_figures().pseudo_folders)
    entries_by_folder: dict[str, set[str]] = defaultdict(set)
    for path in gone:
        # The template does not let Python write its caches, and Python does without.
        if path.startswith(pseudo_folders) or "/__pycache__" in path:
            continue
        if not any(str(parent) in gone for parent in PurePath(path).parents):
            entries_by_folder[str(PurePath(path).parent)].add(path)
    return [
        _describe(folder, entries=entries, trace=trace, calls=calls, created=created)
        for folder, entries in sorted(entries_by_folder.items())
    ]


def _describe(
    folder: str, *, entries: set[str], trace: Trace, calls: list[TracedCall], created: set[str]
) -> TemporaryFolder:
    calls_by_entry: dict[str, list[TracedCall]] = defaultdict(list)
    for call in calls:
        if entry := _entry_of(call.target, folder=folder):
            calls_by_entry[entry].append(call)
    own_calls = [call for entry in entries for call in calls_by_entry[entry]]
    direct_calls = [call for call in own_calls if call.target in entries]

    needed_paths = [*calls_by_entry, trace.folder, *(image.path for image in trace.images)]
    others = {entry for path in needed_paths if (entry := _entry_of(path, folder=folder))} - entries
    # A path cannot be mounted if the run creates it, and cannot be removed once it is mounted.
    removed = {call.target for call in calls if call.name in _REMOVALS}
    has_results = bool(others & (created | removed))
    was_listed = any(call.name == "getdents64" and call.target == folder for call in calls)

    # A result that went to a tmpfs would be lost, and a trace does not show every way to make one.
    # So a folder of the user's gets a mount only if it was there before, and was left empty.
    is_scratch = folder in SYSTEM_FOLDERS or (
        folder not in created and folder in trace.files and trace.files[folder].is_empty
    )

    pids = {str(process.pid) for process in trace.processes}
    named_by_pid = {path for path in entries if pids & set(re.findall(r"\d+", PurePath(path).name))}
    named_at_random = {call.target for call in direct_calls if _has_random_name(call)}
    # A trace has only the new name of a rename, so the old one is a path that nothing removed.
    was_renamed = any(
        path not in removed and not _NAMELESS.fullmatch(PurePath(path).name) for path in entries
    )
    # If the run renamed nothing, another program took the file, as from a spool folder.
    was_taken = was_renamed and not any(call.name in _RENAMES for call in calls)
    renames_to_result = any(
        call.name in _RENAMES and call.target in trace.files and call.target not in entries
        for call in calls
    )
    # A move from the system's folder may cross file systems anywhere, so programs allow for that.
    has_drafts = was_renamed and renames_to_result and (has_results or folder not in SYSTEM_FOLDERS)
    return TemporaryFolder(
        path=folder,
        entries=sorted(entries),
        changing_entries=sorted(named_by_pid | named_at_random),
        has_pid_in_name=bool(named_by_pid),
        has_drafts=has_drafts,
        is_shared_by_processes=any(
            len({call.stack.pid for call in calls_by_entry[entry]}) > 1 for entry in entries
        ),
        written_bytes=sum(call.stack.request_bytes for call in own_calls if call.name in _WRITES),
        other_entries=sorted(others),
        is_needed_as_it_is=(
            has_results or was_taken or was_listed or folder == trace.folder or not is_scratch
        ),
    )


def tmpfs_bytes(folders: list[TemporaryFolder]) -> int:
    """Returns the most enclave memory that the template's tmpfs mounts can take."""
    in_tmpfs = (
        folder
        for folder in folders
        if (folder.gets_mount or folder.is_systems) and not folder.why_not_tmpfs
    )
    return _TMPFS_BYTES_PER_BYTE * sum(folder.written_bytes for folder in in_tmpfs)


def obstacles(folders: list[TemporaryFolder]) -> list[str]:
    """Says where the template cannot work without allowing all of the system's folder."""
    return [
        f"The template will not run it: it keeps both results and files of changing names directly "
        f"in {folder.path}, all of which would have to be allowed. Give it a folder of its own, "
        "and record again."
        for folder in folders
        if folder.is_systems
        and not folder.gets_mount
        and (folder.has_pid_in_name or (folder.has_drafts and folder.has_changing_names))
    ]
