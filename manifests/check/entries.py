"""Checks the entries of a Gramine manifest's lists: mounts, files, arguments and variables.

Once a mistake has been yielded, the caller corrects it in the manifest that these functions hold,
or else replaces the wrong value by a placeholder. That is why they read an entry again after each
step, and stop if it is no longer a table.
"""

from __future__ import annotations

import difflib
from collections.abc import Iterator, Sequence
from typing import Any

from ...core.secrets import REDACTED
from .. import keys
from ..edits import Edit, KeyPath, MoveKey, RemoveKey, SetKey, key_path, value_at
from ..formatting import dotted_name
from ..keys import KeySpec, Version
from ..manifest import Manifest
from ..redaction import UNRESOLVED, depends_on_template
from .mistake import Mistake
from .names import how_gramine_reacts
from .values import check_value

_STRING = KeySpec(type="string")
_INTEGER = KeySpec(type="int")
_BOOLEAN = KeySpec(type="bool")
_FIELDS_OF_ENCRYPTED_MOUNTS = ("key_name", "enable_recovery")
# The entries of these lists are tables with these fields, of which the first is required.
_FIELDS_BY_LIST = {
    "sgx.trusted_files": {"uri": _STRING, "sha256": _STRING},
    "sys.allowed_ioctls": {"request_code": _INTEGER, "struct": _STRING},
    "sys.debug__mock_syscalls": {"name": _STRING, "return": _INTEGER},
}
_KEYS_WITH_A_FILE_URI = (
    "loader.argv_src_file",
    "loader.env_src_file",
    "loader.entrypoint",
    "loader.entrypoint.uri",
)
# A text with such a start may begin with anything once its template is expanded.
_TEMPLATE_STARTS = ("{{", UNRESOLVED)


def find_all(manifest: Manifest, version: Version) -> Iterator[Mistake]:
    for path, _ in _list_entries(manifest, "fs.mounts", version):
        yield from _check_mount(manifest, path, version)
    if isinstance(manifest.find("fs.root"), dict):
        yield from _check_mount_source(manifest, key_path("fs.root"), version)
    for key, fields in _FIELDS_BY_LIST.items():
        required = next(iter(fields))
        for path, entry in _list_entries(manifest, key, version):
            if key == "sgx.trusted_files" and isinstance(entry, str):
                yield from _check_uri(path, entry)
            else:
                yield from _check_fields(manifest, path, version, fields=fields, required=required)
                uri_path = (*path, "uri")
                yield from _check_uri(uri_path, value_at(manifest.data, uri_path))
    for key in ("loader.argv", "sgx.allowed_files"):
        for path, entry in _list_entries(manifest, key, version):
            if not isinstance(entry, str):
                yield _not_a_string(path, entry)
            elif key == "sgx.allowed_files":
                yield from _check_uri(path, entry, schemes=("file:", "dev:"))
    if manifest.find("loader.argv") == []:
        path = key_path("loader.argv")
        yield _invalid(path, "it must not be empty", fix=RemoveKey(path))
    for key in _KEYS_WITH_A_FILE_URI:
        yield from _check_uri(key_path(key), manifest.find(key))
    for name, value in manifest.get("loader.env", dict[str, Any]()).items():
        yield from _check_environment_variable(("loader", "env", name), value, version)


def _list_entries(manifest: Manifest, key: str, version: Version) -> Iterator[tuple[KeyPath, Any]]:
    """Yields the path and the value of each entry of a list that no template variable decides."""
    if not keys.known_keys()[key].works_in(version):
        return
    for index, entry in enumerate(manifest.get(key, list[Any]())):
        if not depends_on_template(entry):
            yield (*key_path(key), index), entry


def _invalid(path: KeyPath, reason: str, *, fix: Edit | None = None) -> Mistake:
    return Mistake(
        id="invalid_value",
        text=f"Gramine refuses {dotted_name(path)}: {reason}.",
        edits=(fix,) if fix else (),
        invalid_path=path,
    )


def _not_a_string(path: KeyPath, value: Any) -> Mistake:
    # A bool is an int too, and TOML spells it in lower case.
    fix = SetKey(path, str(value).lower()) if isinstance(value, int) else None
    return _invalid(path, "it must be a string in quotes", fix=fix)


def _check_uri(path: KeyPath, uri: Any, schemes: Sequence[str] = ("file:",)) -> Iterator[Mistake]:
    """Checks that a URI begins with one of the schemes. A bare path is given the first."""
    if not isinstance(uri, str) or uri.startswith((*schemes, *_TEMPLATE_STARTS, REDACTED)):
        return
    is_bare_path = uri != "" and ":" not in uri
    fix = SetKey(path, schemes[0] + uri) if is_bare_path else None
    yield _invalid(path, f'it must begin with "{schemes[0]}"', fix=fix)


def _check_fields(
    manifest: Manifest,
    path: KeyPath,
    version: Version,
    *,
    fields: dict[str, KeySpec],
    required: str,
) -> Iterator[Mistake]:
    """Checks that an entry is a table with the required field, and with only valid fields."""
    entry = value_at(manifest.data, path)
    if not isinstance(entry, dict):
        yield _invalid(path, f"it must be a table, such as {{ {required} = ... }}")
        return
    vital_fields = [required, "uri"]
    if "uri" not in entry:  # Only with its type can a mount do without a URI.
        vital_fields.append("type")
    # Gramine's signing tool refuses unknown fields of a trusted file in every version.
    refuses_any_field = version >= keys.FIRST_WITH_SCHEMA or "sha256" in fields
    for name in [name for name in entry if name not in fields]:
        field_path = (*path, name)
        text = f"There is no key {dotted_name(field_path)}, so {how_gramine_reacts(version)}."
        edit: Edit = RemoveKey(field_path)
        refused = refuses_any_field
        if matches := difflib.get_close_matches(name, fields.keys() - entry.keys(), n=1):
            meant_field = matches[0]
            text += f" Did you mean {meant_field}?"
            edit = MoveKey(field_path, destination=(*path, meant_field))
            refused = refuses_any_field or meant_field in vital_fields
        yield Mistake(id="unknown_key", text=text, edits=(edit,), refused=refused)

    entry = value_at(manifest.data, path)
    if required not in entry:
        yield _invalid(path, f"it has no {required}")
        return
    for name, value in entry.items():
        yield from check_value((*path, name), value, fields[name])


def _check_mount(manifest: Manifest, path: KeyPath, version: Version) -> Iterator[Mistake]:
    types = ["chroot", "encrypted", "tmpfs"]
    if version >= (1, 6):
        types.append("untrusted_shm")
    fields = {
        "type": KeySpec(type="string", values=types),
        "path": _STRING,
        "uri": _STRING,
        "key_name": _STRING,
    }
    if version >= (1, 9):
        fields["enable_recovery"] = _BOOLEAN

    mount = value_at(manifest.data, path)
    if isinstance(mount, dict) and "uri" not in mount:
        yield from _check_type_without_uri((*path, "type"), mount.get("type"), types)
    yield from _check_fields(manifest, path, version, fields=fields, required="path")

    mount = value_at(manifest.data, path)
    if not isinstance(mount, dict):
        return
    mount_point = mount["path"]
    if mount_point == "/":
        yield _invalid(path, 'its path is "/", which only fs.root can set')
        return
    if not mount_point.startswith(("/", *_TEMPLATE_STARTS)):
        field_path = (*path, "path")
        fix = SetKey(field_path, f"/{mount_point}") if mount_point else None
        yield _invalid(field_path, "it must be absolute", fix=fix)
    yield from _check_mount_source(manifest, path, version)


def _check_type_without_uri(path: KeyPath, mount_type: Any, types: list[str]) -> Iterator[Mistake]:
    """Checks the type of a mount that has no URI.

    Every type but tmpfs needs a URI, so a misspelt type is corrected only if it resembles tmpfs.
    """
    if not isinstance(mount_type, str) or mount_type in types or depends_on_template(mount_type):
        return
    resembles_tmpfs = difflib.get_close_matches(mount_type.lower(), types, n=1) == ["tmpfs"]
    other_types = ", ".join(name for name in types if name != "tmpfs")
    yield _invalid(
        path,
        f'it must be "tmpfs", or with a uri one of {other_types}',
        fix=SetKey(path, "tmpfs") if resembles_tmpfs else None,
    )


def _check_mount_source(manifest: Manifest, path: KeyPath, version: Version) -> Iterator[Mistake]:
    """Checks that the URI and the encryption settings of a mount, or of fs.root, suit its type."""
    mount = value_at(manifest.data, path)
    mount_type = mount.get("type", "chroot")
    if depends_on_template(mount_type):
        return
    encryption_fields = [name for name in _FIELDS_OF_ENCRYPTED_MOUNTS if name in mount]
    if encryption_fields and mount_type != "encrypted":
        yield Mistake(
            id="invalid_combination",
            text=f'{dotted_name(path)} has {encryption_fields[0]} without type = "encrypted", so '
            f"{how_gramine_reacts(version)}. Set that type, or remove the key.",
            refused=version >= keys.FIRST_WITH_SCHEMA,
        )
    if mount_type == "tmpfs":
        return
    if "uri" in mount:
        if mount_type == "untrusted_shm":
            schemes = ["dev:"]
        elif mount_type == "chroot":
            schemes = ["file:", "dev:"]
        else:
            schemes = ["file:"]
        yield from _check_uri((*path, "uri"), mount["uri"], schemes)
    elif mount or version >= keys.FIRST_WITH_SCHEMA:
        yield _invalid(path, "it has no uri")


def _check_environment_variable(path: KeyPath, value: Any, version: Version) -> Iterator[Mistake]:
    """Checks that a variable is a string, `{ value = "..." }` or `{ passthrough = true }`."""
    if not isinstance(value, dict):
        if not isinstance(value, str):
            yield _not_a_string(path, value)
        return
    has_exactly_one_source = len(value.keys() & {"value", "passthrough"}) == 1
    has_refused_field = len(value) > 1 and version >= keys.FIRST_WITH_SCHEMA
    if value == {"passthrough": False}:
        yield _invalid(path, "passthrough can only be true", fix=RemoveKey(path))
    elif not has_exactly_one_source or has_refused_field:
        yield _invalid(path, "it must have either a value or passthrough = true")
    elif "passthrough" in value:
        yield from check_value((*path, "passthrough"), value["passthrough"], _BOOLEAN)
    elif not isinstance(value["value"], str):
        yield _not_a_string((*path, "value"), value["value"])
