"""Rewrites a Gramine manifest so that the program writes to throwaway copies of the user's files.

The copies lie in a tree that mirrors the file system under some root folder. Relative URIs need no
change, since the program is run in the tree's mirror of the current folder. An absolute URI gets
the root in front.
"""

import copy
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from . import mounts
from .manifest import Manifest

_URI_LISTS = ("sgx.trusted_files", "sgx.allowed_files", "sgx.protected_files")
# Gramine opens the files that these keys name by their own URIs, and not through a mount.
_DIRECT_URI_KEYS = (
    "loader.entrypoint",
    "loader.entrypoint.uri",
    "loader.argv_src_file",
    "loader.env_src_file",
)


def _absolute_path(uri: object) -> str | None:
    """Returns the normalised path of an absolute `file:` URI, and None for anything else."""
    if not str(uri).startswith("file:/"):
        return None
    return "/" + os.path.normpath(mounts.host_path(uri)).lstrip("/")


def _absolute_paths(uris: Iterable[object]) -> list[str]:
    return [path for path in map(_absolute_path, uris) if path]


def _is_within(path: str, folders: Iterable[str]) -> bool:
    return any(mounts.relative_path(path, folder=folder) is not None for folder in folders)


def moved_mount_paths(manifest: Manifest, writable: Iterable[str]) -> list[str]:
    """Lists the absolute host paths of the mounts that hold a writable path, or lie in one."""
    writable_paths = _absolute_paths(f"file:{path}" for path in writable)
    moved = []
    for mount_path in _absolute_paths(mount.get("uri") for mount in mounts.mounts(manifest)):
        holds_writable_path = any(_is_within(path, [mount_path]) for path in writable_paths)
        if holds_writable_path or _is_within(mount_path, writable_paths):
            moved.append(mount_path)
    return moved


def relocated(manifest: Manifest, *, writable: Iterable[str], root: Path) -> Manifest:
    """Returns a manifest under which no mount leads to a writable absolute path of the user's."""
    moved_paths = moved_mount_paths(manifest, writable)
    if not moved_paths:
        return manifest
    result = Manifest({**manifest.data, "fs": copy.deepcopy(manifest.find("fs") or {})})
    unmoved_paths = _absolute_paths(manifest.find(key) for key in _DIRECT_URI_KEYS)
    # Sealed mounts, which only the user's own enclave can decrypt, get empty folders elsewhere.
    sealed_mounts = mounts.sealed_mounts(result)
    for mount in mounts.mounts(result):
        path = _absolute_path(mount.get("uri"))
        if path in moved_paths and mount not in sealed_mounts:
            mount["uri"] = f"file:{root}{path}"
        elif path:
            unmoved_paths.append(path)

    def replacements(entry: Any, *, is_trusted: bool) -> list[Any]:
        """Returns what replaces an entry in a list of files.

        A trusted file that can be reached both in the tree and outside it is listed in both.
        """
        uri = entry.get("uri") if isinstance(entry, dict) else entry
        path = _absolute_path(uri)
        if not path or (is_trusted and not _is_within(path, moved_paths)):
            return [entry]
        new_uri = f"file:{root}{mounts.host_path(uri)}"
        new_entry = entry | {"uri": new_uri} if isinstance(entry, dict) else new_uri
        if is_trusted and _is_within(path, unmoved_paths):
            return [new_entry, entry]
        return [new_entry]

    changes: dict[str, list[Any]] = {}
    for key in _URI_LISTS:
        entries = manifest.find(key)
        if isinstance(entries, dict):  # Gramine 1.4 allows a table in place of the list.
            entries = list(entries.values())
        if isinstance(entries, list):
            changes[key] = []
            for entry in entries:
                changes[key] += replacements(entry, is_trusted=key == "sgx.trusted_files")
    return result.changed(changes)
