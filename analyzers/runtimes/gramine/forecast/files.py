"""How Gramine would treat each path of a native run."""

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

Kind = Literal["runtime", "internal", "trusted", "allowed", "encrypted"]

OPENS = ("open", "openat", "creat")
_CHANGES = ("creat", "mkdir", "mkdirat", "unlink", "unlinkat", "rename", "renameat")


def is_under(path: str, folders: Iterable[str]) -> bool:
    return any(path == folder or path.startswith(folder.rstrip("/") + "/") for folder in folders)


def changes_file(call: TracedCall) -> bool:
    opened_to_write = call.name in OPENS and call.detail & (os.O_ACCMODE | os.O_CREAT)
    return bool(opened_to_write or call.name in _CHANGES) and not call.failed


class Files:
    """As the manifest says. Where it is silent, what is written is allowed, and the rest trusted."""

    def __init__(self, trace: Trace, manifest: Manifest) -> None:
        self._trace = trace
        self.written = {call.target for call in trace.calls if changes_file(call)} - {""}

        def host(uris: Iterable[str]) -> list[str]:
            paths = (PurePath(trace.folder, mounts.host_path(uri)) for uri in uris)
            return list(map(os.path.normpath, paths))

        tmpfs = [str(m.get("path")) for m in mounts.mounts(manifest) if m.get("type") == "tmpfs"]
        self._internal = [*gramine_figures().pseudo_folders, *tmpfs]
        self._encrypted = host(mounts.encrypted_paths(manifest))
        self._allowed = host(mounts.writable_paths(manifest))
        trusted = manifest.trusted_files
        self._trusted_folders = host(uri for uri in trusted if uri.endswith("/"))
        self._trusted_in = Counter(str(PurePath(path).parent) for path in host(trusted))

    def kind(self, path: str) -> Kind:
        if PurePath(path).name in gramine_figures().runtime_files:
            return "runtime"
        if is_under(path, self._internal):
            return "internal"
        if is_under(path, self._encrypted):
            return "encrypted"
        return "allowed" if path in self.written or is_under(path, self._allowed) else "trusted"

    def facts(self, path: str) -> TracedFile:
        return self._trace.files.get(path) or TracedFile(kind="missing")

    def trusts_all_in(self, folder: str) -> bool:
        """Whether listing it would hash its files. A signed manifest names each of them."""
        most = self._trusted_in[folder] > self.facts(folder).entries / 2
        return most or is_under(folder, self._trusted_folders)

    def used_in(self, folder: str) -> list[str]:
        return [path for path in self._trace.files if path.rpartition("/")[0] == folder]
