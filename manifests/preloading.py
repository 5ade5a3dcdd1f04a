"""Changes a Gramine manifest so that its program loads a library of the host before all others.

Such a library replaces the functions of the same name, as another malloc does. It must be mounted in
the enclave, be a trusted file, and be named in the enclave's LD_PRELOAD.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, Literal

from . import mounts
from .manifest import Manifest

KEY = "loader.env.LD_PRELOAD"
# In a folder of their own, the libraries hide none of the program's files.
_FOLDER_IN_ENCLAVE = "/preload"


@dataclass(frozen=True, kw_only=True)
class Preload:
    """A library on the host. Of several with the same role, a program can have only one."""

    name: str
    role: Literal["malloc", "openmp"]
    path: Path
    dependencies: tuple[Path, ...] = ()  # the libraries that it needs, in the order of `ldd`


def _trusts_library(manifest: Manifest, name: str) -> bool:
    """The file of libstdc++.so.6 may have that name, or one such as libstdc++.so.6.0.30."""
    names = (PurePosixPath(mounts.host_path(uri)).name for uri in manifest.trusted_files)
    return any(f"{trusted}.".startswith(f"{name}.") for trusted in names)


def is_possible(manifest: Manifest) -> bool:
    """Says whether the enclave has glibc, and an LD_PRELOAD that only the manifest decides."""
    comes_from_host = manifest.find(KEY) is not None and manifest.env("LD_PRELOAD") is None
    may_come_from_file = manifest.find("loader.env_src_file") is not None
    return _trusts_library(manifest, "libc.so.6") and not (comes_from_host or may_come_from_file)


def _files(manifest: Manifest, preloads: Iterable[Preload]) -> list[Path]:
    """Lists the libraries, and those of their dependencies of which the enclave has no version."""
    files = []
    for preload in preloads:
        files.append(preload.path)
        files += [path for path in preload.dependencies if not _trusts_library(manifest, path.name)]
    return list(dict.fromkeys(files))


def _in_enclave(path: Path) -> str:
    return f"{_FOLDER_IN_ENCLAVE}/{path.name}"


def new_values(manifest: Manifest, preloads: Sequence[Preload]) -> dict[str, Any]:
    """Returns the key to set. What the manifest preloads already stays in front."""
    if not preloads:
        return {}
    paths = [manifest.env("LD_PRELOAD"), *map(_in_enclave, _files(manifest, preloads))]
    return {KEY: ":".join(path for path in paths if path)}


def new_entries(manifest: Manifest, preloads: Sequence[Preload]) -> dict[str, list[Any]]:
    """Returns the entries to add to the manifest's lists, by the dotted key of each list."""
    files = _files(manifest, preloads)
    trusted_uris = set(manifest.trusted_files)
    entries: dict[str, list[Any]] = {
        "fs.mounts": [{"path": _in_enclave(path), "uri": f"file:{path}"} for path in files],
        "sgx.trusted_files": [
            {"uri": f"file:{path}"} for path in files if f"file:{path}" not in trusted_uris
        ],
    }
    return {key: added for key, added in entries.items() if added}
