"""Checks a manifest for keys that belong to an older or a newer version of Gramine.

Where it can, each check gives the edits that turn the setting into the form of the version in use.
"""

from __future__ import annotations

import posixpath
from collections.abc import Iterator
from typing import Any

from .. import keys, mounts
from ..edits import AddEntries, Edit, KeyPath, MoveKey, RemoveKey, SetKey, key_path, leaves
from ..formatting import dotted_name
from ..keys import KeySpec, Version
from ..manifest import Manifest
from ..redaction import UNRESOLVED
from .mistake import Mistake
from .names import format_keys, how_gramine_reacts, move_or_remove

_MOUNTS = key_path("fs.mounts")
# Gramine 1.4 lists encrypted files under these keys. An encrypted mount with this key_name, or with
# none, replaces each.
_KEY_NAME_BY_PROTECTED_LIST = {
    "sgx.protected_files": None,
    "sgx.protected_mrenclave_files": "_sgx_mrenclave",
    "sgx.protected_mrsigner_files": "_sgx_mrsigner",
}
# EPID is Intel's older scheme of remote attestation, and DCAP is its successor.
_EPID_KEYS = ("sgx.ra_client_spid", "sgx.ra_client_linkable")
_LAST_WITH_EPID: Version = (1, 8)


def find_all(manifest: Manifest, version: Version) -> Iterator[Mistake]:
    if version > keys.OLDEST:
        yield from _table_of_mounts(manifest, version)
        yield from _protected_files(manifest, version)
    yield from _attestation(manifest, version)
    yield from _libos_as_a_table(manifest, version)
    for path, value in list(leaves(manifest.data)):
        spec = keys.lookup(dotted_name(path))
        # The keys that became mounts were dealt with above.
        if not spec or spec.works_in(version) or spec.replaced_by == "fs.mounts":
            continue
        if version < keys.version_tuple(spec.since):
            yield _key_too_new(path, spec, version)
        else:
            yield _obsolete_key(manifest, path=path, value=value, spec=spec, version=version)


def _renamed_key(text: str, version: Version, *edits: Edit) -> Mistake:
    refused = version >= keys.FIRST_WITH_SCHEMA
    return Mistake(id="renamed_key", text=text, edits=edits, refused=refused)


def _table_of_mounts(manifest: Manifest, version: Version) -> Iterator[Mistake]:
    """Turns the tables fs.mount.NAME into entries of the list fs.mounts."""
    old_mounts = manifest.find("fs.mount")
    if old_mounts is None:
        return
    text = (
        f"fs.mount.NAME last works in Gramine 1.4, and {how_gramine_reacts(version)}. List the "
        "mounts in fs.mounts."
    )
    entries = list(old_mounts.values()) if isinstance(old_mounts, dict) else old_mounts
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        yield _renamed_key(text, version)
    elif UNRESOLVED in str(entries):
        yield Mistake(id="renamed_key", text=text, invalid_path=_MOUNTS)
    else:
        # Gramine mounted these before those of the list, the shortest path first.
        entries = sorted(entries, key=lambda entry: len(str(entry.get("path"))))
        # A version that ignores these mounts still fails if one of them has the C library.
        has_libc = any("gramine.runtimedir" in str(entry.get("uri")) for entry in entries)
        yield Mistake(
            id="renamed_key",
            text=text,
            edits=(AddEntries(_MOUNTS, entries, in_front=True), RemoveKey(key_path("fs.mount"))),
            refused=version >= keys.FIRST_WITH_SCHEMA or has_libc,
        )


def _path_in_enclave(manifest: Manifest, uri: Any) -> str | None:
    """Returns the path at which a host file appears in the enclave, by its innermost mount."""
    if not str(uri).startswith("file:"):
        return None
    path = posixpath.normpath(mounts.host_path(uri))
    mount_point_by_folder = {}
    if not manifest.find("fs.root") and not path.startswith("/"):
        mount_point_by_folder["."] = "/"  # By default, the current folder is the root.
    for mount in mounts.mounts(manifest):
        if mount.get("type", "chroot") == "chroot":
            folder = posixpath.normpath(mounts.host_path(mount.get("uri")))
            mount_point_by_folder[folder] = str(mount.get("path", "/"))
    for folder in sorted(mount_point_by_folder, key=len, reverse=True):
        rest = mounts.relative_path(path, folder=folder)
        if rest is not None:
            return posixpath.normpath(posixpath.join(mount_point_by_folder[folder], rest))
    return None


def _protected_files(manifest: Manifest, version: Version) -> Iterator[Mistake]:
    """Turns each entry of Gramine 1.4's lists of protected files into an encrypted mount."""
    for key, key_name in _KEY_NAME_BY_PROTECTED_LIST.items():
        uris = manifest.find(key)
        if uris is None:
            continue
        if not isinstance(uris, list):
            uris = [uri for _, uri in leaves(uris, key_path(key)) if uri]
        new_mounts = [
            {"type": "encrypted", "path": _path_in_enclave(manifest, uri), "uri": uri}
            for uri in uris
        ]
        fields = 'type = "encrypted"'
        if key_name:
            fields += f' and key_name = "{key_name}"'
            new_mounts = [mount | {"key_name": key_name} for mount in new_mounts]
        text = (
            f"{key} last works in Gramine 1.4, and {how_gramine_reacts(version)}. Add each entry "
            f"to fs.mounts, with {fields}."
        )
        if all(mount["path"] for mount in new_mounts):
            addition = AddEntries(_MOUNTS, new_mounts)
            yield _renamed_key(text, version, addition, RemoveKey(key_path(key)))
        else:
            yield _renamed_key(text, version)


def _attestation(manifest: Manifest, version: Version) -> Iterator[Mistake]:
    """Checks sgx.remote_attestation, which was once a boolean, and the keys of EPID."""
    key = "sgx.remote_attestation"
    value = manifest.find(key)
    if type(value) is int and value in (0, 1):  # Graphene, as Gramine was called, had 0 and 1.
        value = bool(value)
    supports_epid = version <= _LAST_WITH_EPID
    uses_epid = value == "epid" or (value is True and bool(manifest.find("sgx.ra_client_spid")))
    loses_epid = uses_epid and not supports_epid
    obsolete_paths = []
    if not supports_epid:
        obsolete_paths = [key_path(name) for name in _EPID_KEYS if manifest.find(name) is not None]
    removals = [RemoveKey(path) for path in obsolete_paths]

    if (isinstance(value, bool) and version > keys.OLDEST) or loses_epid:
        if uses_epid and supports_epid:
            new_value = "epid"
        elif value:
            new_value = "dcap"
        else:
            new_value = "none"
        choices = '"none", "epid" or "dcap"' if supports_epid else '"none" or "dcap"'
        price = "quotes are then DCAP's, which an EPID verifier cannot check." if loses_epid else ""
        yield Mistake(
            id="invalid_value",
            text=f"{key} must be {choices}.",
            edits=(SetKey(key_path(key), new_value), *removals),
            price=price,
        )
    elif obsolete_paths:
        reaction = how_gramine_reacts(version, format_keys(obsolete_paths))
        text = f"EPID attestation last works in Gramine 1.8, and {reaction}."
        yield _renamed_key(text, version, *removals)


def _libos_as_a_table(manifest: Manifest, version: Version) -> Iterator[Mistake]:
    """Turns the table loader.entrypoint, which names Gramine's library OS, back into a string."""
    table = manifest.find("loader.entrypoint")
    if version <= keys.LAST_WITHOUT_DEFAULT_LIBOS and isinstance(table, dict) and "uri" in table:
        path = key_path("loader.entrypoint")
        removals = [RemoveKey((*path, field)) for field in table if field != "uri"]
        yield Mistake(
            id="key_too_new",
            text="loader.entrypoint.uri needs Gramine 1.8. Before that, the key is "
            "loader.entrypoint.",
            edits=(*removals, MoveKey((*path, "uri"), destination=path)),
        )


def _key_too_new(path: KeyPath, spec: KeySpec, version: Version) -> Mistake:
    """Reports a key of a later version. It is removed only if this version refuses it."""
    refused = version >= keys.FIRST_WITH_SCHEMA
    return Mistake(
        id="key_too_new",
        text=f"{dotted_name(path)} needs Gramine {spec.since}, and {how_gramine_reacts(version)}.",
        edits=(RemoveKey(path),) if refused else (),
        refused=refused,
    )


def _obsolete_key(
    manifest: Manifest, *, path: KeyPath, value: Any, spec: KeySpec, version: Version
) -> Mistake:
    """Reports a key that this version no longer reads, and renames it if it has a successor."""
    name = dotted_name(path)
    if spec.works_in(keys.OLDEST):
        history = f"last works in Gramine {spec.until}"
    else:
        history = "is from before Gramine 1.4"
    reaction = "the loader refuses it" if spec.is_refused_by_loader else how_gramine_reacts(version)
    text = f"{name} {history}, and {reaction}."

    successor = spec.replaced_by
    edits: tuple[Edit, ...]
    if not successor:
        edits = (RemoveKey(path),)
    elif name != "loader.entrypoint" and manifest.find(successor) is not None:
        text += f" {successor} replaces it, and keeps the value that it has."
        edits = (RemoveKey(path),)
    elif "cpu_features" in successor:
        # The old key is a boolean, and the new one takes a word.
        text += f" Use {successor}."
        if value == UNRESOLVED:
            edits = ()
        elif value:
            edits = (SetKey(key_path(successor), "required"), RemoveKey(path))
        else:
            edits = (RemoveKey(path),)
    else:
        text += f" Rename it to {successor}."
        edits = (move_or_remove(manifest, path, destination=key_path(successor)),)
    refused = version >= keys.FIRST_WITH_SCHEMA or spec.is_refused_by_loader
    return Mistake(id="renamed_key", text=text, edits=edits, refused=refused)
