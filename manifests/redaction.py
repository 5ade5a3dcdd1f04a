"""A manifest as it may be stored: the names and the values that are known to be safe.

A value that is left out leaves a stand-in, on which the checks give the same verdict.
"""

import functools
import re
from typing import Any

from ..core.secrets import REDACTED, is_tuning_setting, is_variable_name, public_command
from . import key_names, keys
from .keys import Key

UNRESOLVED = "(set by the template)"


def is_unknown(value: Any) -> bool:
    """Whether a template decides it, or part of it."""
    return isinstance(value, str) and (value == UNRESOLVED or "{{" in value)


_SIZE = re.compile(r"\d{1,20}(?:\.\d{1,9})? ?(?:[KMGT]i?)?B?", re.IGNORECASE)
_SHORTER_THAN_A_PIN = 999
_MASK = re.compile(r"0x[0-9a-fA-F]{1,16}")
_MOUNT = ("type", "path", "uri", "key_name", "enable_recovery")
# The fields that the tables in a list may keep.
_FIELDS = {
    "fs.mounts": _MOUNT,
    "sys.allowed_ioctls": ("request_code", "struct"),
    "sys.debug__mock_syscalls": ("name", "return"),
}
_PATHS = (
    *("fs.root.key_name", "fs.root.uri", "fs.start_dir", "libos.entrypoint"),
    *("loader.argv_src_file", "loader.env_src_file", "loader.log_file"),
    *("loader.entrypoint", "loader.entrypoint.uri", "loader.entrypoint.sha256"),
)
_URI_LISTS = ("sgx.trusted_files", "sgx.allowed_files")
# In Gramine 1.4 these may be tables too.
_OLD_URI_LISTS = re.compile(r"sgx\.protected(?:_mrenclave|_mrsigner)?_files(?:\.[^.]+)?")
_OLD_MOUNT_FIELD = re.compile(rf"fs\.mount\.[^.]+\.(?:{'|'.join(_MOUNT)})")
# The tables whose keys the user names: variables, and labels of keys, mounts, files and layouts.
_TABLES_OF_LABELS = re.compile(
    r"(?:loader\.env|fs\.insecure__keys|fs\.mount|(?:sys|sgx)\.ioctl_structs"
    r"|sgx\.(?:trusted|allowed|protected(?:_mrenclave|_mrsigner)?)_files)\."
)
_VARIABLE = re.compile(r"loader\.env\.([^.]+)(?:\.value)?")


@functools.cache
def _known_words() -> frozenset[str]:
    fields = [field for names in _FIELDS.values() for field in names]
    return key_names.words_of([*keys.table(), *fields, "value", "passthrough"])


def _public_name(prefix: str, name: str, position: int) -> str:
    if _TABLES_OF_LABELS.fullmatch(prefix):
        is_safe = is_variable_name(name.replace("-", "_").replace(".", "_"))
    else:
        is_safe = key_names.is_made_of(name, _known_words())
    return name if is_safe else key_names.stand_in(position)


def public(table: dict[str, Any]) -> dict[str, Any]:
    """Returns a manifest's data with only the names and values that a recording may keep."""
    return _public_table(table, prefix="")


def keeps_value(name: str, value: Any) -> bool:
    """Says whether a key, given by its dotted name, is stored with this value."""
    return bool(_public_value(name, value) == value)


def _public_table(table: dict[str, Any], prefix: str) -> dict[str, Any]:
    kept = {}
    for position, (name, value) in enumerate(table.items(), start=1):
        stored_name = _public_name(prefix, name, position)
        if isinstance(value, dict):
            kept[stored_name] = _public_table(value, f"{prefix}{name}.")
        else:
            kept[stored_name] = _public_value(prefix + name, value)
    return kept


def _public_value(name: str, value: Any) -> Any:
    if isinstance(value, bool) or value == UNRESOLVED:
        return value
    if _OLD_URI_LISTS.fullmatch(name):
        return list(map(_uri, value)) if isinstance(value, list) else _uri(value)
    if key := keys.lookup(name):
        return _known(name, key, value)
    meant = keys.probably_meant(name, keys.table())
    if meant and _is_a_setting(keys.table()[meant], value):
        kept = _known(meant, keys.table()[meant], value)
        return kept if kept == value else REDACTED
    return REDACTED


def _is_a_setting(key: Key, value: Any) -> bool:
    """One of the few values that the key takes, and so no secret under whatever name."""
    if key.range and type(value) is int:
        return key.range[0] <= value <= min(key.range[1], _SHORTER_THAN_A_PIN)
    if key.type == "size" and isinstance(value, str):
        return re.fullmatch(r"\d{1,4}[KMG]", value) is not None
    return value in key.values


def _known(name: str, key: Key, value: Any) -> Any:
    if isinstance(value, str):
        return value if _is_safe_text(name, key, value) else REDACTED
    if isinstance(value, list) and key.type == "list":
        return _public_list(name, value)
    if type(value) is int and key.type == "int":
        return value
    return REDACTED if key.type == "int" else 0  # still of the wrong type


def _is_safe_text(name: str, key: Key, value: str) -> bool:
    if variable := _VARIABLE.fullmatch(name):
        return is_tuning_setting(variable[1], value)
    if key.type == "size":
        return _SIZE.fullmatch(value) is not None
    if name.startswith("sgx.seal_key."):
        return _MASK.fullmatch(value) is not None
    if name == "sgx.remote_attestation":
        return value in ("none", "dcap", "epid")
    return name in _PATHS or value in key.values or _OLD_MOUNT_FIELD.fullmatch(name) is not None


def _public_list(name: str, entries: list[Any]) -> list[Any]:
    if name in _URI_LISTS:
        return list(map(_uri, entries))
    if name == "loader.argv":
        return public_command([word if isinstance(word, str) else REDACTED for word in entries])
    fields = _FIELDS.get(name, ())
    return [
        _public_entry(entry, fields)
        if isinstance(entry, dict)
        else UNRESOLVED
        if entry == UNRESOLVED
        else REDACTED
        for entry in entries
    ]


def _public_entry(entry: dict[str, Any], fields: tuple[str, ...]) -> dict[str, Any]:
    kept = {}
    for position, (field, value) in enumerate(entry.items(), start=1):
        is_safe = field in fields and isinstance(value, (str, int))
        kept[_public_name("", field, position)] = value if is_safe else REDACTED
    return kept


def _uri(entry: Any) -> str:
    """Without the hash, from which a short secret file could be guessed."""
    uri = entry.get("uri") if isinstance(entry, dict) else entry
    return (
        uri if isinstance(uri, str) and uri.startswith(("file:", "dev:", UNRESOLVED)) else REDACTED
    )
