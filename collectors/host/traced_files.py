"""Completes the trace of a run's system calls with the files that they used, once the run is over."""

import contextlib
import math
import os
import stat
from pathlib import Path

from ...core.trace import CHUNK_BYTES, Trace, TracedFile
from ..stacks.naming import storable
from . import missing_paths

# The target of these calls is a path as the program wrote it. That of a call on a descriptor was
# looked up in /proc, which gives the real path, without symbolic links.
_CALLS_WITH_A_PATH = ("open", "openat", "creat", "execve")


def add_files(trace: Trace) -> None:
    """Gives each file one path throughout a trace, and fills in `trace.files`."""
    _use_paths_as_opened(trace)
    missing_paths.withhold_names(trace)
    listed_folders = {call.target for call in trace.calls if call.name == "getdents64"}
    paths = {call.target for call in trace.calls} | {image.path for image in trace.images}
    trace.files = {
        path: _describe(path, was_listed=path in listed_folders)
        for path in sorted(paths)
        if path.startswith("/")
    }
    _mark_emptied_folders(trace)
    # This comes last, since a path that is not UTF-8 can no longer be opened afterwards.
    _escape_paths(trace)


def _use_paths_as_opened(trace: Trace) -> None:
    """Replaces real paths by those that opened the files, which is how Gramine knows a file."""
    for call in trace.calls:
        if call.target.startswith("/"):
            call.target = "/" + os.path.normpath(call.target.removesuffix(" (deleted)")).lstrip("/")
    opened_by_real_path = {
        os.path.realpath(call.target): call.target
        for call in trace.calls
        if call.name in _CALLS_WITH_A_PATH and call.target and not call.failed
    }
    written_paths = {call.target for call in trace.calls if call.name in _CALLS_WITH_A_PATH}
    for call in trace.calls:
        if call.target not in written_paths:
            call.target = opened_by_real_path.get(call.target, call.target)
    for image in trace.images:
        image.path = opened_by_real_path.get(image.path, image.path)


def _describe(path: str, *, was_listed: bool) -> TracedFile:
    try:
        status = Path(path).stat()
        if stat.S_ISREG(status.st_mode):
            return TracedFile(kind="file", size_bytes=status.st_size)
        if not stat.S_ISDIR(status.st_mode):
            return TracedFile(kind="other")
        entries = list(os.scandir(path)) if was_listed else []
        sizes = (entry.stat().st_size for entry in entries if entry.is_file())
        chunks = sum(math.ceil(size / CHUNK_BYTES) for size in sizes)
        return TracedFile(kind="folder", entries=len(entries), entry_chunks=chunks)
    except OSError:
        return TracedFile(kind="missing")


def _mark_emptied_folders(trace: Trace) -> None:
    """Notes the folders that held only temporary files, since a tmpfs can stand in for those."""
    used_paths = {call.target for call in trace.calls if not call.failed} & trace.files.keys()
    gone_paths = (path for path in used_paths if trace.files[path].kind == "missing")
    for folder in {Path(path).parent for path in gone_paths}:
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            if next(entries, None) is None:
                trace.files[str(folder)] = TracedFile(kind="folder", is_empty=True)


def _escape_paths(trace: Trace) -> None:
    """Makes each path valid Unicode, so that it can be stored as JSON."""
    trace.folder = storable(trace.folder)
    for call in trace.calls:
        call.target = storable(call.target)
    for image in trace.images:
        image.path = storable(image.path)
    trace.files = {storable(path): file for path, file in trace.files.items()}
