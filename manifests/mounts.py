"""Works out from a Gramine manifest which files of the host a program can write.

A manifest mounts host paths into the enclave, and some mounts are encrypted. An encrypted mount is
"sealed" if its key is not written in the manifest, but comes from the CPU or from a remote party.
sgxprof runs re-signed copies of an enclave, which do not get that key. To them sealed files look
corrupt, but can still be deleted or replaced, so a program that repairs its state would destroy
them. The copies therefore get empty scratch folders in place of the sealed mounts.
"""

import contextlib
import copy
import re
import shutil
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from .manifest import Manifest

# Gramine 1.4 declares encrypted files in these lists, as URIs that lie inside other mounts. Their
# key derives from the enclave's measurement, derives from its signer, or is the key "default".
_MRENCLAVE_FILES = "sgx.protected_mrenclave_files"
_MRSIGNER_FILES = "sgx.protected_mrsigner_files"
_DEFAULT_KEY_FILES = "sgx.protected_files"
_SYSTEM_PATH = re.compile(r"/|/(?:bin|etc|lib|lib64|sbin|usr)(?:/.*)?|/.*/gramine/runtime/.*")


def host_path(uri: object) -> str:
    """Turns a manifest's URI, such as "file:data/log", into a path on the host."""
    return str(uri).removeprefix("file:")


def relative_path(path: str, *, folder: str) -> str | None:
    """Returns the part of a path below a folder, "" for the folder itself, or None if outside it.

    Both must be normalised already.
    """
    if folder == ".":
        return None if path.startswith(("/", "../")) else path
    if f"{path}/".startswith(f"{folder.rstrip('/')}/"):
        return path[len(folder) :].lstrip("/")
    return None


def mounts(manifest: Manifest) -> Iterator[dict[str, Any]]:
    """Yields the table of each mount: the root, the list fs.mounts, and Gramine 1.4's fs.mount."""
    entries = [
        manifest.find("fs.root"),
        *manifest.get("fs.mounts", list[Any]()),
        *manifest.get("fs.mount", dict[str, Any]()).values(),
    ]
    return (entry for entry in entries if isinstance(entry, dict))


def on_host(manifest: Manifest, path: str, *, loader_folder: Path | None = None) -> str:
    """Turns a path inside the enclave into the host's. A path under no mount is returned as it is.

    A relative mount starts at `loader_folder`, which by default is the current folder.
    """
    uri_by_mount_point = {
        str(mount.get("path", "/")): mount["uri"] for mount in mounts(manifest) if "uri" in mount
    }
    enclave_path = PurePosixPath(path)
    for mount_point in (enclave_path, *enclave_path.parents):
        if uri := uri_by_mount_point.get(str(mount_point)):
            start = loader_folder or Path.cwd()
            return str(start / host_path(uri) / enclave_path.relative_to(mount_point))
    return path


def _paths_listed_in(manifest: Manifest, *keys: str) -> list[str]:
    """Returns the host paths in these lists of URIs. In Gramine 1.4 such a list may be a table."""
    paths: list[str] = []
    for key in keys:
        entries = manifest.find(key)
        if isinstance(entries, dict):
            paths += map(host_path, entries.values())
        elif isinstance(entries, list):
            paths += map(host_path, entries)
    return paths


def _is_key_in_manifest(manifest: Manifest, key_name: str) -> bool:
    """Says whether the encryption key of this name is written in the manifest itself."""
    if key_name == "default" and manifest.find("sgx.insecure__protected_files_key"):
        return True
    written_keys = manifest.get("fs.insecure__keys", dict[str, Any]())
    # Gramine takes the keys whose names begin with _sgx from the CPU, whatever the manifest says.
    return key_name in written_keys and not key_name.startswith("_sgx")


def _encrypted_mounts(manifest: Manifest) -> list[dict[str, Any]]:
    return [mount for mount in mounts(manifest) if mount.get("type") == "encrypted"]


def _key_name(mount: dict[str, Any]) -> str:
    return str(mount.get("key_name", "default"))


def sealed_mounts(manifest: Manifest) -> list[dict[str, Any]]:
    """Returns the encrypted mounts whose key is not written in the manifest."""
    return [
        mount
        for mount in _encrypted_mounts(manifest)
        if not _is_key_in_manifest(manifest, _key_name(mount))
    ]


def _sealed_paths_outside_mounts(manifest: Manifest) -> list[str]:
    """Returns the sealed files that the manifest lists in the manner of Gramine 1.4."""
    paths = _paths_listed_in(manifest, _MRENCLAVE_FILES, _MRSIGNER_FILES)
    if not _is_key_in_manifest(manifest, "default"):
        paths += _paths_listed_in(manifest, _DEFAULT_KEY_FILES)
    return paths


def sealed_paths(manifest: Manifest) -> list[str]:
    """Returns the host paths that only the user's own enclave can decrypt."""
    paths = [host_path(mount.get("uri")) for mount in sealed_mounts(manifest)]
    return paths + _sealed_paths_outside_mounts(manifest)


def bound_to_measurement(manifest: Manifest) -> list[str]:
    """Returns the host paths whose key derives from the enclave's measurement (MRENCLAVE).

    The measurement covers the manifest, so any edit of it makes these files unreadable.
    """
    paths = [
        host_path(mount.get("uri"))
        for mount in sealed_mounts(manifest)
        if _key_name(mount) == "_sgx_mrenclave"
    ]
    return paths + _paths_listed_in(manifest, _MRENCLAVE_FILES)


def encrypted_paths(manifest: Manifest) -> list[str]:
    """Returns all the host paths that Gramine encrypts, whether they are sealed or not."""
    paths = [host_path(mount.get("uri")) for mount in _encrypted_mounts(manifest)]
    return paths + _paths_listed_in(manifest, _MRENCLAVE_FILES, _MRSIGNER_FILES, _DEFAULT_KEY_FILES)


def keys_of_encrypted_paths(manifest: Manifest) -> dict[str, bytes]:
    """Maps each encrypted host path whose key is written in the manifest to that key."""
    hex_key_by_name = {"default": manifest.find("sgx.insecure__protected_files_key")}
    hex_key_by_name |= manifest.get("fs.insecure__keys", dict[str, Any]())
    key_name_by_path = dict.fromkeys(_paths_listed_in(manifest, _DEFAULT_KEY_FILES), "default")
    for mount in _encrypted_mounts(manifest):
        key_name_by_path[host_path(mount.get("uri"))] = _key_name(mount)
    key_by_path = {}
    for path, key_name in key_name_by_path.items():
        if _is_key_in_manifest(manifest, key_name):
            # Gramine too refuses a key that is not hexadecimal.
            with contextlib.suppress(ValueError):
                key_by_path[path] = bytes.fromhex(str(hex_key_by_name[key_name]))
    return key_by_path


def _paths_declared_writable(manifest: Manifest) -> list[str]:
    return encrypted_paths(manifest) + _paths_listed_in(manifest, "sgx.allowed_files")


def _paths_writable_by_policy(manifest: Manifest) -> list[str]:
    """Returns the plain mounts, if a lax policy lets the program write any file in them."""
    if manifest.find("sgx.file_check_policy") != "allow_all_but_log":
        return []
    paths = [
        host_path(mount["uri"])
        for mount in mounts(manifest)
        if mount.get("type", "chroot") == "chroot" and "uri" in mount
    ]
    # By default, Gramine mounts the current folder as the root.
    return paths if manifest.find("fs.root.uri") else [".", *paths]


def writable_paths(manifest: Manifest) -> list[str]:
    """Returns, once each, all the host paths at or below which the program may write."""
    paths = _paths_declared_writable(manifest) + _paths_writable_by_policy(manifest)
    return list(dict.fromkeys(paths))


def system_paths(manifest: Manifest) -> list[str]:
    """Returns the paths that are writable only by a lax policy, and hold installed software."""
    declared = _paths_declared_writable(manifest)
    return [
        path
        for path in _paths_writable_by_policy(manifest)
        if path not in declared and _SYSTEM_PATH.fullmatch(path)
    ]


def can_use_scratch(manifest: Manifest) -> bool:
    """Says whether scratch folders can replace all sealed files, which needs them to be mounts."""
    return not _sealed_paths_outside_mounts(manifest)


def with_scratch_mounts(manifest: Manifest, folder: Path) -> Manifest:
    """Returns a copy whose sealed mounts lead into `folder`. Call `empty_scratch` before a run."""
    result = Manifest({**manifest.data, "fs": copy.deepcopy(manifest.find("fs") or {})})
    for index, mount in enumerate(sealed_mounts(result)):
        scratch_path = folder / str(index)
        if not Path(host_path(mount.get("uri"))).is_dir():
            scratch_path /= "file"
        mount["uri"] = f"file:{scratch_path}"
    return result


def empty_scratch(manifest: Manifest, folder: Path) -> None:
    """Deletes `folder`, and makes in it an empty scratch folder for each sealed mount."""
    shutil.rmtree(folder, ignore_errors=True)
    for index in range(len(sealed_mounts(manifest))):
        (folder / str(index)).mkdir(parents=True)
