"""Checks that a manifest has what Gramine needs in order to start the program.

loader.entrypoint names Gramine's library OS (the LibOS) on the host, and libos.entrypoint names the
program by its path inside the enclave. Gramine opens a file only if the manifest lists it, either
as trusted (checked against a hash) or as allowed (not checked).
"""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator
from typing import Any

from .. import keys, mounts
from ..edits import AddEntries, Edit, SetKey, key_path
from ..keys import Version
from ..manifest import Manifest
from ..redaction import UNRESOLVED, depends_on_template
from .mistake import Mistake

_LIBOS_URI = "file:{{ gramine.libos }}"
_TRUSTED_FILES = key_path("sgx.trusted_files")
# A listed URI that matches this is the LibOS, or the folder that holds it.
_COVERS_LIBOS = re.compile(r"libsysdb|gramine\.(libos|pkglibdir)")
# Gramine itself supplies the value of such an expression, whatever the user's build sets.
_GRAMINE_EXPRESSION = re.compile(r"\{\{ \(?gramine\.")
_MAIN_KEYS = ("libos.entrypoint", "fs.mounts", "sgx.trusted_files")


def is_whole(manifest: Manifest) -> bool:
    """Tells a whole manifest from an excerpt, in which a missing key is no mistake.

    A manifest counts as whole if it has at least two of the three keys that nearly all have.
    """
    return sum(manifest.find(key) is not None for key in _MAIN_KEYS) >= 2


def find_all(manifest: Manifest, version: Version) -> Iterator[Mistake]:
    program = manifest.find("libos.entrypoint")
    if version <= keys.LAST_WITHOUT_DEFAULT_LIBOS and program is not None:
        yield from _check_libos(manifest, version)
    if isinstance(program, str) and program.startswith("file:"):
        program = mounts.host_path(program)
        yield Mistake(
            id="invalid_value",
            text='libos.entrypoint is a path inside the enclave, and must not begin with "file:".',
            edits=(SetKey(key_path("libos.entrypoint"), program),),
        )
    if not is_whole(manifest):
        return
    if manifest.find("fs.mounts") is None:
        if version >= keys.FIRST_WITH_SCHEMA:
            text = "gramine-manifest requires fs.mounts. Mount at least Gramine's runtime there."
            yield Mistake(id="missing_key", text=text)
            return
        if _trusts_unmounted_runtime(manifest):
            text = "Gramine's runtime is trusted but not mounted. Add fs.mounts."
            yield Mistake(id="missing_key", text=text)
    if program is None:
        text = "libos.entrypoint is missing: set it to the program's path in the enclave."
        yield Mistake(id="missing_key", text=text)
    elif isinstance(program, str) and not depends_on_template(program):
        yield from _check_program(manifest, program)
    # Since 1.8, Gramine reads these two files before it has the list of trusted files.
    if version < keys.FIRST_WITH_SCHEMA:
        for key in ("loader.argv_src_file", "loader.env_src_file"):
            uri = manifest.find(key)
            if isinstance(uri, str) and not depends_on_template(uri):
                yield from _check_is_listed(manifest, uri=uri, key=key)


def _trusts_unmounted_runtime(manifest: Manifest) -> bool:
    """Says whether a manifest without fs.mounts trusts Gramine's C library, but cannot reach it."""
    if manifest.find("fs.root") or manifest.find("fs.mount"):
        return False
    return any("gramine.runtimedir" in uri for uri in manifest.trusted_files)


def _listed_uris(manifest: Manifest) -> list[str]:
    """Returns the URIs of the trusted and the allowed files."""
    allowed_files = manifest.get("sgx.allowed_files", list[Any]())
    return manifest.trusted_files + [str(entry) for entry in allowed_files]


def _depends_on_the_user(text: str) -> bool:
    """Says whether a text depends on a template variable that the user's build sets."""
    return text == UNRESOLVED or text.count("{{") > len(_GRAMINE_EXPRESSION.findall(text))


def _literal_prefix(text: str) -> str:
    """Returns the start of a text, up to where a template variable decides it."""
    return "" if text == UNRESOLVED else text.partition("{{")[0]


def _check_libos(manifest: Manifest, version: Version) -> Iterator[Mistake]:
    """Checks that the LibOS is named and trusted, as Gramine requires up to version 1.7."""
    key = "loader.entrypoint"
    libos_uri = manifest.find(key)
    listed_uris = _listed_uris(manifest)
    if not isinstance(libos_uri, str):
        edits: list[Edit] = [SetKey(key_path(key), _LIBOS_URI)]
        if is_whole(manifest) and not any(map(_COVERS_LIBOS.search, listed_uris)):
            edits.append(AddEntries(_TRUSTED_FILES, [_LIBOS_URI]))
        major, minor = version
        yield Mistake(
            id="missing_key",
            text=f"Gramine {major}.{minor} does not start without loader.entrypoint. Set it in "
            f'the template, with "{_LIBOS_URI}" among sgx.trusted_files.',
            edits=tuple(edits),
        )
    elif is_whole(manifest):
        if not depends_on_template(libos_uri):
            yield from _check_is_listed(manifest, uri=libos_uri, key=key)
        elif not any(_COVERS_LIBOS.search(uri) or _depends_on_the_user(uri) for uri in listed_uris):
            yield from _check_is_listed(manifest, uri=_LIBOS_URI, key=key)


def _may_be_listed(manifest: Manifest, uri: str) -> bool:
    """Says whether Gramine opens a file, or could for some values of the template's variables."""
    deciding_keys = ("sgx.trusted_files", "sgx.allowed_files", "sgx.file_check_policy")
    if any(manifest.find(key) in (UNRESOLVED, "allow_all_but_log") for key in deciding_keys):
        return True
    path = posixpath.normpath(mounts.host_path(uri))
    for listed_uri in _listed_uris(manifest):
        listed_path = mounts.host_path(listed_uri)
        if _depends_on_the_user(listed_uri):
            if path.startswith(_literal_prefix(listed_path).removeprefix("./")):
                return True
        elif mounts.relative_path(path, folder=posixpath.normpath(listed_path)) is not None:
            return True
    return False


def _check_is_listed(manifest: Manifest, *, uri: str, key: str) -> Iterator[Mistake]:
    """Checks that the host file which a key leads to is trusted or allowed."""
    if _may_be_listed(manifest, uri):
        return
    # If a mount may be missing, the URI may be the wrong one, and must not be added.
    is_uri_certain = key != "libos.entrypoint" or not _may_lack_its_mount(manifest, uri)
    yield Mistake(
        id="untrusted_file",
        text=f"{key} is {uri} on the host, which is not among sgx.trusted_files. Add it, or "
        "correct the path or its mount.",
        edits=(AddEntries(_TRUSTED_FILES, [uri]),) if is_uri_certain else (),
        price="that file becomes part of what the enclave trusts.",
    )


def _may_lack_its_mount(manifest: Manifest, uri: str) -> bool:
    """Says whether a file lies in a subfolder that only Gramine's default root leads to."""
    path = mounts.host_path(uri)
    if "/" not in path:
        return False
    for mount in mounts.mounts(manifest):
        folder = posixpath.normpath(mounts.host_path(mount.get("uri")))
        if mounts.relative_path(path, folder=folder) is not None:
            return False
    return True


def _check_program(manifest: Manifest, program: str) -> Iterator[Mistake]:
    """Follows the program's path through the mounts to a host file, and checks that it is listed.

    Nothing is reported if a template variable could change which mount holds the program.
    """
    start_folder = manifest.get("fs.start_dir", "/")
    if depends_on_template(start_folder) and not program.startswith("/"):
        return
    path = posixpath.normpath(posixpath.join("/", start_folder, program))
    listed_mounts = manifest.find("fs.mounts") or []
    if not isinstance(listed_mounts, list):
        listed_mounts = [listed_mounts]
    root = manifest.find("fs.root") or {"uri": "file:."}
    # A later mount hides an earlier one.
    for mount in (*reversed(listed_mounts), root):
        if not isinstance(mount, dict):
            return
        mount_point = str(mount.get("path", "/"))
        if _depends_on_the_user(mount_point) and path.startswith(_literal_prefix(mount_point)):
            return
        rest = mounts.relative_path(path, folder=posixpath.normpath(mount_point))
        if rest is None:
            continue
        mount_type = mount.get("type", "chroot")
        uri = mount.get("uri", UNRESOLVED)
        if mount_type == "tmpfs":
            text = "libos.entrypoint lies in a tmpfs, which starts empty."
            yield Mistake(id="invalid_combination", text=text)
        elif mount_type == "chroot" and not depends_on_template(uri):
            host_path = posixpath.normpath(posixpath.join(mounts.host_path(uri), rest))
            yield from _check_is_listed(manifest, uri=f"file:{host_path}", key="libos.entrypoint")
        return
