"""Keys of another version of Gramine, and what they become."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from .. import keys, mounts
from ..edits import Add, Drop, Edit, MoveKey, Place, SetKey, at, leaves
from ..keys import Key, Version
from ..manifest import Manifest
from ..redaction import UNRESOLVED
from ..syntax import dotted
from .mistake import Mistake
from .names import fate, listed, moved

_MOUNTS = at("fs.mounts")
_PROTECTED = {
    "sgx.protected_files": None,
    "sgx.protected_mrenclave_files": "_sgx_mrenclave",
    "sgx.protected_mrsigner_files": "_sgx_mrsigner",
}
_EPID_KEYS = ("sgx.ra_client_spid", "sgx.ra_client_linkable")


def find_all(manifest: Manifest, version: Version) -> Iterator[Mistake]:
    if version > keys.OLDEST:
        yield from _old_mounts(manifest, version)
        yield from _protected_files(manifest, version)
    yield from _attestation(manifest, version)
    yield from _libos_as_a_table(manifest, version)
    for place, value in list(leaves(manifest.data)):
        key = keys.lookup(dotted(place))
        if key and not key.works_in(version) and key.renamed != "fs.mounts":
            yield _one_key(manifest, place, value, key, version)


def _renamed(text: str, version: Version, *edits: Edit, price: str = "") -> Mistake:
    return Mistake("renamed_key", text, edits, price, version >= keys.FIRST_WITH_SCHEMA)


def _old_mounts(manifest: Manifest, version: Version) -> Iterator[Mistake]:
    if (old := manifest.find("fs.mount")) is None:
        return
    text = f"fs.mount.NAME last works in Gramine 1.4, and {fate(version)}. List the mounts in fs.mounts."
    entries = list(old.values()) if isinstance(old, dict) else old
    if not isinstance(entries, list) or not all(isinstance(one, dict) for one in entries):
        yield _renamed(text, version)
    elif UNRESOLVED in str(entries):
        yield Mistake("renamed_key", text, place=_MOUNTS)
    else:
        # Gramine mounted these before those of the list, the shortest path first.
        entries = sorted(entries, key=lambda one: len(str(one.get("path"))))
        found = _renamed(text, version, Add(_MOUNTS, entries, in_front=True), Drop(at("fs.mount")))
        # Where they are ignored, a program cannot do without the one that has its C library.
        has_runtime = any("gramine.runtimedir" in str(one.get("uri")) for one in entries)
        yield replace(found, refused=found.refused or has_runtime)


def _in_enclave(manifest: Manifest, uri: str) -> str | None:
    """Where a file of the host appears, by the mount that is closest to it."""
    path = posixpath.normpath(mounts.host_path(uri))
    plain = (m for m in mounts.mounts(manifest) if m.get("type", "chroot") == "chroot")
    hosts = {} if manifest.find("fs.root") or path.startswith("/") else {".": "/"}
    hosts |= {posixpath.normpath(mounts.host_path(m.get("uri"))): m.get("path", "/") for m in plain}
    for host in sorted(hosts, key=len, reverse=True):
        if (rest := mounts.below(path, host)) is not None:
            return posixpath.normpath(posixpath.join(str(hosts[host]), rest))
    return None


def _protected_files(manifest: Manifest, version: Version) -> Iterator[Mistake]:
    for name, key_name in _PROTECTED.items():
        if (old := manifest.find(name)) is None:
            continue
        uris: list[Any] = (
            old if isinstance(old, list) else [value for _, value in leaves(old, at(name)) if value]
        )
        paths = [
            _in_enclave(manifest, uri) if str(uri).startswith("file:") else None for uri in uris
        ]
        named_key = {"key_name": key_name} if key_name else {}
        entries = [
            {"type": "encrypted", "path": path, "uri": uri, **named_key}
            for uri, path in zip(uris, paths, strict=True)
        ]
        text = (
            f"{name} last works in Gramine 1.4, and {fate(version)}. Add each entry to fs.mounts, "
            'with type = "encrypted"' + (f' and key_name = "{key_name}".' if key_name else ".")
        )
        edits = (Add(_MOUNTS, entries), Drop(at(name))) if all(paths) else ()
        yield _renamed(text, version, *edits)


def _attestation(manifest: Manifest, version: Version) -> Iterator[Mistake]:
    name = "sgx.remote_attestation"
    value, has_epid = manifest.find(name), version <= (1, 8)
    gone = [at(key) for key in _EPID_KEYS if manifest.find(key) is not None and not has_epid]
    value = bool(value) if type(value) is int and value in (0, 1) else value  # as Graphene had it
    was_epid = value == "epid" or (value is True and bool(manifest.find(_EPID_KEYS[0])))
    if (isinstance(value, bool) and version > keys.OLDEST) or (was_epid and not has_epid):
        new = "epid" if was_epid and has_epid else "dcap" if value else "none"
        yield Mistake(
            "invalid_value",
            f'{name} must be "none"' + ', "epid"' * has_epid + ' or "dcap".',
            (SetKey(at(name), new), *map(Drop, gone)),
            "quotes are then DCAP's, which an EPID verifier cannot check."
            * (was_epid and not has_epid),
        )
    elif gone:
        text = f"EPID attestation last works in Gramine 1.8, and {fate(version, listed(gone))}."
        yield _renamed(text, version, *map(Drop, gone))


def _libos_as_a_table(manifest: Manifest, version: Version) -> Iterator[Mistake]:
    libos = manifest.find("loader.entrypoint")
    if version <= keys.LAST_WITHOUT_DEFAULT_LIBOS and isinstance(libos, dict) and "uri" in libos:
        place = at("loader.entrypoint")
        yield Mistake(
            "key_too_new",
            "loader.entrypoint.uri needs Gramine 1.8. Before that, the key is loader.entrypoint.",
            (*(Drop((*place, n)) for n in libos if n != "uri"), MoveKey((*place, "uri"), place)),
        )


def _one_key(manifest: Manifest, place: Place, value: Any, key: Key, version: Version) -> Mistake:
    name, has_schema = dotted(place), version >= keys.FIRST_WITH_SCHEMA
    if version < keys.version_tuple(key.since):
        text = f"{name} needs Gramine {key.since}, and {fate(version)}."
        return Mistake("key_too_new", text, (Drop(place),) * has_schema, refused=has_schema)
    last = (
        f"last works in Gramine {key.until}"
        if key.works_in(keys.OLDEST)
        else "is from before Gramine 1.4"
    )
    text = f"{name} {last}, and {'the loader refuses it' if key.refused else fate(version)}."
    edits: tuple[Edit, ...] = (Drop(place),)
    if key.renamed and name != "loader.entrypoint" and manifest.find(key.renamed) is not None:
        text += f" {key.renamed} replaces it, and keeps the value that it has."
    elif key.renamed and "cpu_features" in key.renamed:
        text += f" Use {key.renamed}."
        edits = (
            ()
            if value == UNRESOLVED
            else (SetKey(at(key.renamed), "required"),) * bool(value) + edits
        )
    elif key.renamed:
        text += f" Rename it to {key.renamed}."
        edits = (moved(manifest, place, at(key.renamed)),)
    return Mistake("renamed_key", text, edits, refused=has_schema or key.refused)
