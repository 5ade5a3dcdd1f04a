"""What Gramine needs to reach the program: its LibOS, an entry point, and trust in both."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator
from typing import Any

from .. import keys, mounts
from ..edits import Add, SetKey, at
from ..keys import Version
from ..manifest import Manifest
from ..redaction import UNRESOLVED, is_unknown
from .mistake import Mistake

_LIBOS = "file:{{ gramine.libos }}"
_TRUSTED = at("sgx.trusted_files")
_IS_LIBOS = re.compile(r"libsysdb|gramine\.(libos|pkglibdir)")
_PARTS = ("libos.entrypoint", "fs.mounts", "sgx.trusted_files")
_OWN = re.compile(r"\{\{ \(?gramine\.")


def is_whole(manifest: Manifest) -> bool:
    """An excerpt may merely leave out what is missing."""
    return sum(manifest.find(key) is not None for key in _PARTS) > 1


def find_all(manifest: Manifest, version: Version) -> Iterator[Mistake]:
    entry = manifest.find("libos.entrypoint")
    if version <= keys.LAST_WITHOUT_DEFAULT_LIBOS and entry is not None:
        yield from _libos(manifest, version)
    if isinstance(entry, str) and entry.startswith("file:"):
        entry = mounts.host_path(entry)
        text = 'libos.entrypoint is a path inside the enclave, and must not begin with "file:".'
        yield Mistake("invalid_value", text, (SetKey(at("libos.entrypoint"), entry),))
    if not is_whole(manifest):
        return
    if version >= keys.FIRST_WITH_SCHEMA and manifest.find("fs.mounts") is None:
        text = "gramine-manifest requires fs.mounts. Mount at least Gramine's runtime there."
        yield Mistake("missing_key", text)
        return
    if manifest.find("fs.mounts") is None and _needs_the_runtime(manifest):
        yield Mistake("missing_key", "Gramine's runtime is trusted but not mounted. Add fs.mounts.")
    if entry is None:
        yield Mistake(
            "missing_key",
            "libos.entrypoint is missing: set it to the program's path in the enclave.",
        )
    elif isinstance(entry, str) and not is_unknown(entry):
        yield from _entry_point(manifest, entry)
    for name in ("loader.argv_src_file", "loader.env_src_file"):
        # Since 1.8 the PAL reads these before the LibOS has the list of trusted files.
        uri = manifest.find(name) if version < keys.FIRST_WITH_SCHEMA else None
        if isinstance(uri, str) and not is_unknown(uri):
            yield from _untrusted(manifest, uri, name)


def _needs_the_runtime(manifest: Manifest) -> bool:
    is_elsewhere = manifest.find("fs.root") or manifest.find("fs.mount")
    return not is_elsewhere and any("gramine.runtimedir" in uri for uri in manifest.trusted_files)


def _libos(manifest: Manifest, version: Version) -> Iterator[Mistake]:
    libos = manifest.find("loader.entrypoint")
    if not isinstance(libos, str):
        listed = manifest.trusted_files + _allowed(manifest)
        is_trusted = not is_whole(manifest) or any(map(_IS_LIBOS.search, listed))
        yield Mistake(
            "missing_key",
            "Gramine {}.{} does not start without loader.entrypoint. ".format(*version)
            + f'Set it in the template, with "{_LIBOS}" among sgx.trusted_files.',
            (
                SetKey(at("loader.entrypoint"), _LIBOS),
                *[Add(_TRUSTED, [_LIBOS])] * (not is_trusted),
            ),
        )
    elif is_whole(manifest) and not is_unknown(libos):
        yield from _untrusted(manifest, libos, "loader.entrypoint")
    elif is_whole(manifest) and not any(
        _IS_LIBOS.search(uri) or _is_users(uri)
        for uri in manifest.trusted_files + _allowed(manifest)
    ):
        yield from _untrusted(manifest, _LIBOS, "loader.entrypoint")


def _is_users(text: str) -> bool:
    """Whether it depends on the user's variables."""
    return text == UNRESOLVED or text.count("{{") > len(_OWN.findall(text))


def _allowed(manifest: Manifest) -> list[str]:
    return list(map(str, manifest.get("sgx.allowed_files", list[Any]())))


def _may_be_listed(manifest: Manifest, uri: str) -> bool:
    settings = ("sgx.trusted_files", "sgx.allowed_files", "sgx.file_check_policy")
    if any(manifest.find(key) in (UNRESOLVED, "allow_all_but_log") for key in settings):
        return True
    path = posixpath.normpath(mounts.host_path(uri))
    for listed in manifest.trusted_files + _allowed(manifest):
        host = mounts.host_path(listed)
        if _is_users(listed):
            known = "" if listed == UNRESOLVED else host.partition("{{")[0]
            if path.startswith(known.removeprefix("./")):
                return True
        elif mounts.below(path, posixpath.normpath(host)) is not None:
            return True
    return False


def _untrusted(manifest: Manifest, uri: str, name: str) -> Iterator[Mistake]:
    if not _may_be_listed(manifest, uri):
        yield Mistake(
            "untrusted_file",
            f"{name} is {uri} on the host, which is not among sgx.trusted_files. Add it, or "
            "correct the path or its mount.",
            (Add(_TRUSTED, [uri]),) * (name != "libos.entrypoint" or _is_mounted(manifest, uri)),
            "that file becomes part of what the enclave trusts.",
        )


def _is_mounted(manifest: Manifest, uri: str) -> bool:
    """A path that only the default root leads to is as likely to lack its mount."""
    return "/" not in mounts.host_path(uri) or any(
        mounts.below(mounts.host_path(uri), posixpath.normpath(mounts.host_path(one.get("uri"))))
        is not None
        for one in mounts.mounts(manifest)
    )


def _entry_point(manifest: Manifest, entry: str) -> Iterator[Mistake]:
    start = manifest.get("fs.start_dir", "/")
    listed = manifest.find("fs.mounts") or []
    root = manifest.find("fs.root") or {"uri": "file:."}
    if is_unknown(start) and not entry.startswith("/"):
        return
    path = posixpath.normpath(posixpath.join("/", start, entry))
    # A later mount hides an earlier one.
    for mount in (*reversed(listed if isinstance(listed, list) else [listed]), root):
        if not isinstance(mount, dict):
            return
        where = str(mount.get("path", "/"))
        if _is_users(where) and (where == UNRESOLVED or path.startswith(where.partition("{{")[0])):
            return
        if (rest := mounts.below(path, posixpath.normpath(where))) is None:
            continue
        if mount.get("type") == "tmpfs":
            yield Mistake(
                "invalid_combination", "libos.entrypoint lies in a tmpfs, which starts empty."
            )
        elif mount.get("type", "chroot") == "chroot" and not is_unknown(
            uri := mount.get("uri", UNRESOLVED)
        ):
            host = posixpath.normpath(posixpath.join(mounts.host_path(uri), rest))
            yield from _untrusted(manifest, f"file:{host}", "libos.entrypoint")
        return
