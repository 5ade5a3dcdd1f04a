"""What is inside the lists and tables: mounts, files, arguments and variables."""

from __future__ import annotations

import difflib
from collections.abc import Iterator
from typing import Any

from ...core.secrets import REDACTED
from .. import keys
from ..edits import Drop, MoveKey, Place, SetKey, at, find
from ..keys import Key, Version
from ..manifest import Manifest
from ..redaction import is_unknown
from ..syntax import dotted
from .mistake import Mistake
from .names import fate
from .values import checked

_STRING, _NUMBER = Key("string"), Key("int")
_MOUNT = {"type": _STRING, "path": _STRING, "uri": _STRING, "key_name": _STRING}
_OF_ENCRYPTED = ("key_name", "enable_recovery")
# The fields of a list's tables. The first one is required.
_TABLES = {
    "sgx.trusted_files": {"uri": _STRING, "sha256": _STRING},
    "sys.allowed_ioctls": {"request_code": _NUMBER, "struct": _STRING},
    "sys.debug__mock_syscalls": {"name": _STRING, "return": _NUMBER},
}
_URIS = (
    "loader.argv_src_file",
    "loader.env_src_file",
    "loader.entrypoint",
    "loader.entrypoint.uri",
)


def _invalid(
    place: Place, must: str, *edits: Any, price: str = "", refused: bool = True
) -> Mistake:
    text = f"Gramine {'refuses' if refused else 'ignores'} {dotted(place)}: {must}."
    return Mistake("invalid_value", text, edits, price, refused, place)


def _entries(manifest: Manifest, name: str, version: Version) -> Iterator[tuple[Place, Any]]:
    entries = manifest.get(name, list[Any]()) if keys.table()[name].works_in(version) else []
    return (((*at(name), n), one) for n, one in enumerate(entries) if not is_unknown(one))


def find_all(manifest: Manifest, version: Version) -> Iterator[Mistake]:
    for place, _ in _entries(manifest, "fs.mounts", version):
        yield from _mount(manifest, place, version)
    if isinstance(manifest.find("fs.root"), dict):
        yield from _source(manifest, at("fs.root"), version)
    for name, fields in _TABLES.items():
        for place, entry in _entries(manifest, name, version):
            if name == "sgx.trusted_files" and isinstance(entry, str):
                yield from _uri(place, entry, "file:")
            else:
                yield from _fields(manifest, place, fields, next(iter(fields)), version)
                yield from _uri((*place, "uri"), find(manifest.data, (*place, "uri")), "file:")
    for name in ("loader.argv", "sgx.allowed_files"):
        for place, entry in _entries(manifest, name, version):
            if not isinstance(entry, str):
                yield _as_string(place, entry)
            elif name == "sgx.allowed_files":
                yield from _uri(place, entry, "file:", "dev:")
    if manifest.find("loader.argv") == []:
        yield _invalid(at("loader.argv"), "it must not be empty", Drop(at("loader.argv")))
    for name in _URIS:
        yield from _uri(at(name), manifest.find(name), "file:")
    for name, value in manifest.get("loader.env", dict[str, Any]()).items():
        yield from _variable(("loader", "env", name), value, version)


def _as_string(place: Place, value: Any) -> Mistake:
    edits = [SetKey(place, str(value).lower())] if isinstance(value, int) else []
    return _invalid(place, "it must be a string in quotes", *edits)


def _uri(place: Place, value: Any, *schemes: str) -> Iterator[Mistake]:
    if isinstance(value, str) and not value.startswith((*schemes, "{{", "(set by", REDACTED)):
        edits = [SetKey(place, schemes[0] + value)] if value and ":" not in value else []
        yield _invalid(place, f'it must begin with "{schemes[0]}"', *edits)


def _fields(
    manifest: Manifest, place: Place, fields: dict[str, Key], required: str, version: Version
) -> Iterator[Mistake]:
    if not isinstance(entry := find(manifest.data, place), dict):
        yield _invalid(place, f"it must be a table, such as {{ {required} = ... }}")
        return
    for name in entry.keys() - fields.keys():
        meant = difflib.get_close_matches(name, fields.keys() - entry.keys(), 1)
        is_needed = meant and meant[0] in (required, "uri", *["type"] * ("uri" not in entry))
        yield Mistake(
            "unknown_key",
            f"There is no key {dotted((*place, name))}, so {fate(version)}."
            + "".join(f" Did you mean {one}?" for one in meant),
            (MoveKey((*place, name), (*place, meant[0])) if meant else Drop((*place, name)),),
            refused=bool(version >= keys.FIRST_WITH_SCHEMA or is_needed or "sha256" in fields),
        )
    entry = find(manifest.data, place)
    if required not in entry:
        yield _invalid(place, f"it has no {required}")
    else:
        found = (checked((*place, name), value, fields[name]) for name, value in entry.items())
        yield from filter(None, found)


def _mount(manifest: Manifest, place: Place, version: Version) -> Iterator[Mistake]:
    types = ["chroot", "encrypted", "tmpfs", *["untrusted_shm"] * (version >= (1, 6))]
    fields = _MOUNT | {"type": Key("string", values=types)}
    fields |= {"enable_recovery": Key("bool")} if version >= (1, 9) else {}
    mount = find(manifest.data, place)
    kind = mount.get("type") if isinstance(mount, dict) and "uri" not in mount else None
    if isinstance(kind, str) and kind not in types and not is_unknown(kind):
        # Any other type would need a uri too, so a near spelling is no safe guess.
        is_tmpfs = difflib.get_close_matches(kind.lower(), types, 1) == ["tmpfs"]
        where = (*place, "type")
        must = f'it must be "tmpfs", or with a uri one of {", ".join(t for t in types if t != "tmpfs")}'
        yield _invalid(where, must, *[SetKey(where, "tmpfs")] * is_tmpfs)
    yield from _fields(manifest, place, fields, "path", version)
    if not isinstance(mount := find(manifest.data, place), dict):
        return
    if (path := mount["path"]) == "/":
        yield _invalid(place, 'its path is "/", which only fs.root can set')
        return
    if not path.startswith(("/", "{{", "(set by")):
        where = (*place, "path")
        yield _invalid(where, "it must be absolute", *[SetKey(where, f"/{path}")] * bool(path))
    yield from _source(manifest, place, version)


def _source(manifest: Manifest, place: Place, version: Version) -> Iterator[Mistake]:
    mount = find(manifest.data, place)
    if is_unknown(kind := mount.get("type", "chroot")):
        return
    if kind != "encrypted" and (extra := [name for name in _OF_ENCRYPTED if name in mount]):
        yield Mistake(
            "invalid_combination",
            f'{dotted(place)} has {extra[0]} without type = "encrypted", so '
            f"{fate(version)}. Set that type, or remove the key.",
            refused=version >= keys.FIRST_WITH_SCHEMA,
        )
    if kind == "tmpfs":
        return
    if "uri" in mount:
        scheme = "dev:" if kind == "untrusted_shm" else "file:"
        yield from _uri((*place, "uri"), mount["uri"], scheme, *["dev:"] * (kind == "chroot"))
    elif mount or version >= keys.FIRST_WITH_SCHEMA:
        yield _invalid(place, "it has no uri")


def _variable(place: Place, value: Any, version: Version) -> Iterator[Mistake]:
    if not isinstance(value, dict):
        if not isinstance(value, str):
            yield _as_string(place, value)
    elif value == {"passthrough": False}:
        yield _invalid(place, "passthrough can only be true", Drop(place))
    elif len(value.keys() & {"value", "passthrough"}) != 1 or (
        len(value) > 1 and version >= keys.FIRST_WITH_SCHEMA
    ):
        yield _invalid(place, "it must have either a value or passthrough = true")
    elif "passthrough" in value:
        yield from filter(
            None, [checked((*place, "passthrough"), value["passthrough"], Key("bool"))]
        )
    elif not isinstance(value["value"], str):
        yield _as_string((*place, "value"), value["value"])
