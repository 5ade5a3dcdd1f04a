"""Says how Gramine would treat each path that a program used in a traced run without SGX."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable
from pathlib import PurePath
from typing import Literal

from .....core.trace import Trace, TracedCall, TracedFile
from .....manifests import mounts
from .....manifests.manifest import Manifest
from ..figures import gramine_figures
from .temporary import temporary_folders

# Gramine treats a file in one of these ways:
#   runtime    It is a part of the C library, which Gramine replaces by its own build.
#   internal   It exists only inside the enclave, as /proc and tmpfs mounts do.
#   trusted    It is read-only, and what is read is checked against hashes.
#   allowed    It is read and written on the host without any check.
#   encrypted  It is kept encrypted on the host.
Treatment = Literal["runtime", "internal", "trusted", "allowed", "encrypted"]

OPEN_SYSCALLS = ("open", "openat", "creat")
_CHANGING_SYSCALLS = (
    *("creat", "mkdir", "mkdirat", "unlink", "unlinkat"),
    *("rename", "renameat", "renameat2", "link", "linkat"),
)


def is_under(path: str, folders: Iterable[str]) -> bool:
    """Says whether a path is one of the folders, or lies in one."""
    return any(path == folder or path.startswith(folder.rstrip("/") + "/") for folder in folders)


def _changes_file(call: TracedCall) -> bool:
    if call.failed:
        return False
    if call.name in _CHANGING_SYSCALLS:
        return True
    # The detail of an open is its flags.
    return call.name in OPEN_SYSCALLS and bool(call.detail & (os.O_ACCMODE | os.O_CREAT))


class PathClassifier:
    """Classifies the paths of a trace as the manifest does, which may be an empty one.

    Where the manifest says nothing, a file that the program wrote is allowed, and any other trusted.
    Without a manifest, temporary files are where the template puts them.
    """

    def __init__(self, trace: Trace, manifest: Manifest) -> None:
        self._trace = trace
        self.written_paths = {call.target for call in trace.calls if _changes_file(call)} - {""}

        def absolute_paths(uris: Iterable[str]) -> list[str]:
            paths = (PurePath(trace.folder, mounts.host_path(uri)) for uri in uris)
            return list(map(os.path.normpath, paths))

        tmpfs_folders = [
            str(mount.get("path"))
            for mount in mounts.mounts(manifest)
            if mount.get("type") == "tmpfs"
        ]
        self._internal_folders = [*gramine_figures().pseudo_folders, *tmpfs_folders]
        self._encrypted_paths = absolute_paths(mounts.encrypted_paths(manifest))
        self._treatment_by_temporary_path: dict[str, Treatment] = {
            path: "encrypted" if folder.why_not_tmpfs else "internal"
            for folder in ([] if manifest.data else temporary_folders(trace))
            if folder.gets_mount
            for path in folder.entries
        }
        self._writable_paths = absolute_paths(mounts.writable_paths(manifest))
        trusted_uris = manifest.trusted_files
        self._trusted_folders = absolute_paths(uri for uri in trusted_uris if uri.endswith("/"))
        self._trusted_count_by_folder = Counter(
            str(PurePath(path).parent) for path in absolute_paths(trusted_uris)
        )

    def treatment(self, path: str) -> Treatment:
        if PurePath(path).name in gramine_figures().runtime_files:
            return "runtime"
        if treatment := self._temporary_treatment(path):
            return treatment
        if is_under(path, self._internal_folders):
            return "internal"
        if is_under(path, self._encrypted_paths):
            return "encrypted"
        if path in self.written_paths or is_under(path, self._writable_paths):
            return "allowed"
        return "trusted"

    def _temporary_treatment(self, path: str) -> Treatment | None:
        while path and path not in self._treatment_by_temporary_path:
            path = path.rpartition("/")[0]
        return self._treatment_by_temporary_path.get(path)

    def stat(self, path: str) -> TracedFile:
        """Returns what was at a path when the traced run had ended."""
        return self._trace.files.get(path) or TracedFile(kind="missing")

    def is_trusted_file(self, path: str) -> bool:
        """Says whether a path is a regular file that Gramine would hash."""
        return self.stat(path).kind == "file" and self.treatment(path) == "trusted"

    def is_trusted_folder(self, folder: str) -> bool:
        """Says whether the manifest trusts the files in a folder, so that listing it hashes them."""
        # The user's template of a manifest can name a whole folder. Signing replaces that by a list of
        # its files, so a folder also counts as trusted if most of its files are listed.
        names_most_files = self._trusted_count_by_folder[folder] > self.stat(folder).entries / 2
        return names_most_files or is_under(folder, self._trusted_folders)

    def paths_used_in(self, folder: str) -> list[str]:
        """Returns the paths directly in a folder that the program used."""
        return [path for path in self._trace.files if path.rpartition("/")[0] == folder]
