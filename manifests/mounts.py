"""Which host files a run can write, and which of them only the user's own enclave may see.

Under another key, sealed files look corrupt but can still be deleted or replaced, so a program
that repairs its state would destroy them.
"""

import contextlib
import copy
import re
import shutil
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from .manifest import Manifest

# Gramine 1.4's way to declare encrypted files: lists of URIs that lie inside other mounts.
_OLD_SEALED_LISTS = ("sgx.protected_mrenclave_files", "sgx.protected_mrsigner_files")
_OLD_KEYED_LIST = "sgx.protected_files"
_SYSTEM_PATH = re.compile(r"/|/(?:bin|etc|lib|lib64|sbin|usr)(?:/.*)?|/.*/gramine/runtime/.*")


def host_path(uri: object) -> str:
    return str(uri).removeprefix("file:")


def below(path: str, folder: str) -> str | None:
    """The rest of a path that is, or lies in, that folder. Both are normalised."""
    if folder == ".":
        return None if path.startswith(("/", "../")) else path
    is_inside = f"{path}/".startswith(f"{folder.rstrip('/')}/")
    return path[len(folder) :].lstrip("/") if is_inside else None


def mounts(manifest: Manifest) -> Iterator[dict[str, Any]]:
    found = [
        manifest.find("fs.root"),
        *manifest.get("fs.mounts", list[Any]()),
        *manifest.get("fs.mount", dict[str, Any]()).values(),
    ]
    return (mount for mount in found if isinstance(mount, dict))


def on_host(manifest: Manifest, path: str, *, loader_folder: Path | None = None) -> str:
    """Return where a path in the enclave lies. One under no mount of the host's stays as it is.

    A relative mount starts at `loader_folder`, which by default is the current one.
    """
    places = {str(m.get("path", "/")): m["uri"] for m in mounts(manifest) if "uri" in m}
    inner = PurePosixPath(path)
    for place in (inner, *inner.parents):
        if uri := places.get(str(place)):
            return str(Path(loader_folder or Path.cwd(), host_path(uri), inner.relative_to(place)))
    return path


def _listed(manifest: Manifest, *keys: str) -> list[str]:
    paths: list[str] = []
    for key in keys:
        entries = manifest.find(key)
        if isinstance(entries, (list, dict)):
            paths += map(host_path, entries.values() if isinstance(entries, dict) else entries)
    return paths


def _has_public_key(manifest: Manifest, name: str) -> bool:
    if name == "default" and manifest.find("sgx.insecure__protected_files_key"):
        return True
    keys = manifest.get("fs.insecure__keys", dict[str, Any]())
    return name in keys and not name.startswith("_sgx")


def sealed_mounts(manifest: Manifest) -> list[dict[str, Any]]:
    return [
        mount
        for mount in mounts(manifest)
        if mount.get("type") == "encrypted"
        and not _has_public_key(manifest, str(mount.get("key_name", "default")))
    ]


def _old_sealed_paths(manifest: Manifest) -> list[str]:
    keyed = () if _has_public_key(manifest, "default") else (_OLD_KEYED_LIST,)
    return _listed(manifest, *_OLD_SEALED_LISTS, *keyed)


def sealed_paths(manifest: Manifest) -> list[str]:
    paths = [host_path(mount.get("uri")) for mount in sealed_mounts(manifest)]
    return paths + _old_sealed_paths(manifest)


def bound_to_measurement(manifest: Manifest) -> list[str]:
    """Files whose key changes with every byte of the manifest."""
    bound = (m for m in sealed_mounts(manifest) if m.get("key_name") == "_sgx_mrenclave")
    return [host_path(mount.get("uri")) for mount in bound] + _listed(
        manifest, _OLD_SEALED_LISTS[0]
    )


def encrypted_paths(manifest: Manifest) -> list[str]:
    paths = [host_path(m.get("uri")) for m in mounts(manifest) if m.get("type") == "encrypted"]
    return paths + _listed(manifest, *_OLD_SEALED_LISTS, _OLD_KEYED_LIST)


def keys_of_encrypted_paths(manifest: Manifest) -> dict[str, bytes]:
    """Maps the host path of each encrypted mount that is not sealed to its key."""
    public_keys = {"default": manifest.find("sgx.insecure__protected_files_key")}
    public_keys |= manifest.get("fs.insecure__keys", dict[str, Any]())
    key_names = dict.fromkeys(_listed(manifest, _OLD_KEYED_LIST), "default")
    for mount in mounts(manifest):
        if mount.get("type") == "encrypted":
            key_names[host_path(mount.get("uri"))] = str(mount.get("key_name", "default"))
    found = {}
    for path, name in key_names.items():
        if _has_public_key(manifest, name):
            with contextlib.suppress(ValueError):  # Gramine refuses such a key too
                found[path] = bytes.fromhex(str(public_keys[name]))
    return found


def _unchecked_paths(manifest: Manifest) -> list[str]:
    """Lists the mounts in which the program may write any file, without the manifest naming it."""
    if manifest.find("sgx.file_check_policy") != "allow_all_but_log":
        return []
    paths = [
        host_path(mount["uri"])
        for mount in mounts(manifest)
        if mount.get("type", "chroot") == "chroot" and "uri" in mount
    ]
    return paths if manifest.find("fs.root.uri") else [".", *paths]


def writable_paths(manifest: Manifest) -> list[str]:
    paths = encrypted_paths(manifest) + _listed(manifest, "sgx.allowed_files")
    return list(dict.fromkeys(paths + _unchecked_paths(manifest)))


def system_paths(manifest: Manifest) -> list[str]:
    """Lists the paths that are writable only by a lax policy, and hold installed software."""
    named = encrypted_paths(manifest) + _listed(manifest, "sgx.allowed_files")
    return [
        path
        for path in _unchecked_paths(manifest)
        if path not in named and _SYSTEM_PATH.fullmatch(path)
    ]


def can_use_scratch(manifest: Manifest) -> bool:
    """Files that are sealed one by one cannot be swapped for empty ones."""
    return not _old_sealed_paths(manifest)


def with_scratch_mounts(manifest: Manifest, folder: Path) -> Manifest:
    """A copy whose sealed mounts point into `folder`. Call `empty_scratch` before each run."""
    changed = Manifest({**manifest.data, "fs": copy.deepcopy(manifest.find("fs") or {})})
    for index, mount in enumerate(sealed_mounts(changed)):
        is_folder = Path(host_path(mount.get("uri"))).is_dir()
        mount["uri"] = f"file:{folder / str(index)}" + ("" if is_folder else "/file")
    return changed


def empty_scratch(manifest: Manifest, folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    for index in range(len(sealed_mounts(manifest))):
        (folder / str(index)).mkdir(parents=True)
