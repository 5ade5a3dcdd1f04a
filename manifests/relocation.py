"""Rewrites a manifest so that its writable host paths lie in a tree of throwaway copies.

The tree mirrors the file system under some root. Relative URIs need no change, since the copy runs
in the tree's mirror of the current folder. An absolute one gets the root in front.
"""

import copy
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from . import mounts
from .manifest import Manifest

_URI_LISTS = ("sgx.trusted_files", "sgx.allowed_files", "sgx.protected_files")
# Gramine opens these by their own URIs, and not through a mount.
_DIRECT_URIS = (
    "loader.entrypoint",
    "loader.entrypoint.uri",
    "loader.argv_src_file",
    "loader.env_src_file",
)


def _absolute_path(uri: object) -> str | None:
    """Returns the normalised path of a `file:` URI, unless it is relative."""
    if not str(uri).startswith("file:/"):
        return None
    return "/" + os.path.normpath(mounts.host_path(uri)).lstrip("/")


def _is_within(path: str, folders: Iterable[str]) -> bool:
    return any(mounts.below(path, folder) is not None for folder in folders)


def moved_mount_paths(manifest: Manifest, writable: Iterable[str]) -> list[str]:
    """Lists the absolute host paths of the mounts that hold a writable path, or lie in one."""
    absolute = list(filter(None, (_absolute_path(f"file:{path}") for path in writable)))
    paths = filter(None, (_absolute_path(mount.get("uri")) for mount in mounts.mounts(manifest)))
    return [
        path
        for path in paths
        if _is_within(path, absolute) or any(_is_within(inner, [path]) for inner in absolute)
    ]


def relocated(manifest: Manifest, *, writable: Iterable[str], root: Path) -> Manifest:
    """Returns a manifest under which no mount leads to a writable absolute path of the user's."""
    moved = moved_mount_paths(manifest, writable)
    if not moved:
        return manifest
    result = Manifest({**manifest.data, "fs": copy.deepcopy(manifest.find("fs") or {})})
    staying = list(filter(None, (_absolute_path(manifest.find(key)) for key in _DIRECT_URIS)))
    sealed = mounts.sealed_mounts(result)  # which get empty folders instead
    for mount in mounts.mounts(result):
        if (path := _absolute_path(mount.get("uri"))) in moved and mount not in sealed:
            mount["uri"] = f"file:{root}{path}"
        elif path:
            staying.append(path)

    def versions(entry: Any, *, is_trusted: bool) -> list[Any]:
        """Returns the entry of a list of files as it is needed now, which may be in both places."""
        uri = entry.get("uri") if isinstance(entry, dict) else entry
        path = _absolute_path(uri)
        if not path or (is_trusted and not _is_within(path, moved)):
            return [entry]
        new_uri = f"file:{root}{mounts.host_path(uri)}"
        new_entry = entry | {"uri": new_uri} if isinstance(entry, dict) else new_uri
        return [new_entry, entry] if is_trusted and _is_within(path, staying) else [new_entry]

    changes: dict[str, Any] = {}
    for key in _URI_LISTS:
        entries = manifest.find(key)
        if isinstance(entries, dict):  # as Gramine 1.4 allows
            entries = list(entries.values())
        if isinstance(entries, list):
            is_trusted = key == "sgx.trusted_files"
            changes[key] = [
                version for entry in entries for version in versions(entry, is_trusted=is_trusted)
            ]
    return result.changed(changes)
