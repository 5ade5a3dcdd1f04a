"""Removes possible secrets from a Gramine manifest before it is stored in a recording.

Users share recordings, and a manifest can hold passwords and encryption keys. So only the names and
values that are known to be safe, called "public" here, are kept. A value that is left out is
replaced by a placeholder about which the checks for mistakes say the same as about the value.
"""

import functools
import re
from typing import Any

from ..core.secrets import REDACTED, is_tuning_setting, is_variable_name, public_command
from . import key_names, keys
from .keys import KeySpec

# This replaces a value that comes from a variable of a Jinja template, and so is not known.
UNRESOLVED = "(set by the template)"

_SIZE = re.compile(r"\d{1,20}(?:\.\d{1,9})? ?(?:[KMGT]i?)?B?", re.IGNORECASE)
_HEXADECIMAL_MASK = re.compile(r"0x[0-9a-fA-F]{1,16}")
# Under a misspelt key, a number with four digits or more could be a PIN.
_MAX_HARMLESS_NUMBER = 999
_MOUNT_FIELDS = ("type", "path", "uri", "key_name", "enable_recovery")
# The entries of these lists are tables, and keep the values of these fields.
_PUBLIC_FIELDS_BY_LIST = {
    "fs.mounts": _MOUNT_FIELDS,
    "sys.allowed_ioctls": ("request_code", "struct"),
    "sys.debug__mock_syscalls": ("name", "return"),
}
_KEYS_WITH_PUBLIC_TEXT = (
    "fs.root.key_name",
    "fs.root.uri",
    "fs.start_dir",
    "libos.entrypoint",
    "loader.argv_src_file",
    "loader.env_src_file",
    "loader.log_file",
    "loader.entrypoint",
    "loader.entrypoint.uri",
    "loader.entrypoint.sha256",
)
_URI_LISTS = ("sgx.trusted_files", "sgx.allowed_files")
# Gramine 1.4 has these keys for encrypted files and for mounts. Its lists may also be tables.
_OLD_URI_LIST = re.compile(r"sgx\.protected(?:_mrenclave|_mrsigner)?_files(?:\.[^.]+)?")
_OLD_MOUNT_FIELD = re.compile(rf"fs\.mount\.[^.]+\.(?:{'|'.join(_MOUNT_FIELDS)})")
# In these tables the user chooses the names of the keys: they are environment variables, or labels
# of encryption keys, mounts, files and ioctl layouts.
_TABLE_WITH_FREE_NAMES = re.compile(
    r"(?:loader\.env|fs\.insecure__keys|fs\.mount|(?:sys|sgx)\.ioctl_structs"
    r"|sgx\.(?:trusted|allowed|protected(?:_mrenclave|_mrsigner)?)_files)\."
)
_ENVIRONMENT_VARIABLE = re.compile(r"loader\.env\.([^.]+)(?:\.value)?")


def depends_on_template(value: Any) -> bool:
    """Says whether a value, or a part of it, is decided only when a Jinja template is expanded."""
    return isinstance(value, str) and (value == UNRESOLVED or "{{" in value)


def public(data: dict[str, Any]) -> dict[str, Any]:
    """Returns a manifest's data with only the names and values that a recording may keep."""
    return _public_table(data, prefix="")


def keeps_value(dotted_key: str, value: Any) -> bool:
    """Says whether this value of this key would be stored unchanged."""
    return bool(_public_value(dotted_key, value) == value)


def _public_table(table: dict[str, Any], *, prefix: str) -> dict[str, Any]:
    """Redacts one table. `prefix` is its dotted key with a final dot, or "" for the root."""
    kept = {}
    for position, (name, value) in enumerate(table.items(), start=1):
        stored_name = _public_name(name, prefix=prefix, position=position)
        if isinstance(value, dict):
            kept[stored_name] = _public_table(value, prefix=f"{prefix}{name}.")
        else:
            kept[stored_name] = _public_value(prefix + name, value)
    return kept


@functools.cache
def _known_words() -> frozenset[str]:
    fields = [field for names in _PUBLIC_FIELDS_BY_LIST.values() for field in names]
    return key_names.words_of([*keys.known_keys(), *fields, "value", "passthrough"])


def _public_name(name: str, *, prefix: str, position: int) -> str:
    """Returns the name of a key, or a numbered placeholder if the name itself may be a secret."""
    if _TABLE_WITH_FREE_NAMES.fullmatch(prefix):
        is_safe = is_variable_name(name.replace("-", "_").replace(".", "_"))
    else:
        is_safe = key_names.is_made_of(name, _known_words())
    return name if is_safe else key_names.placeholder(position)


def _public_value(dotted_key: str, value: Any) -> Any:
    if isinstance(value, bool) or value == UNRESOLVED:
        return value
    if _OLD_URI_LIST.fullmatch(dotted_key):
        return list(map(_public_uri, value)) if isinstance(value, list) else _public_uri(value)
    if spec := keys.lookup(dotted_key):
        return _public_value_of_known_key(dotted_key, spec, value)
    # The value of a misspelt key is kept if it is an ordinary value for the key that was meant.
    if meant_key := keys.probably_meant(dotted_key, keys.known_keys()):
        spec = keys.known_keys()[meant_key]
        is_ordinary = _is_ordinary_value(spec, value)
        if is_ordinary and _public_value_of_known_key(meant_key, spec, value) == value:
            return value
    return REDACTED


def _is_ordinary_value(spec: KeySpec, value: Any) -> bool:
    """Says whether a value is one of so few that a key takes that it cannot be a secret."""
    if spec.range and type(value) is int:
        least, greatest = spec.range
        return least <= value <= min(greatest, _MAX_HARMLESS_NUMBER)
    if spec.type == "size" and isinstance(value, str):
        return re.fullmatch(r"\d{1,4}[KMG]", value) is not None
    return value in spec.values


def _public_value_of_known_key(dotted_key: str, spec: KeySpec, value: Any) -> Any:
    if isinstance(value, str):
        return value if _is_safe_text(dotted_key, spec, value) else REDACTED
    if isinstance(value, list) and spec.type == "list":
        return _public_list(dotted_key, value)
    if type(value) is int and spec.type == "int":
        return value
    # The value has the wrong type. So does its placeholder, and the mistake can still be reported.
    return REDACTED if spec.type == "int" else 0


def _is_safe_text(dotted_key: str, spec: KeySpec, value: str) -> bool:
    if variable := _ENVIRONMENT_VARIABLE.fullmatch(dotted_key):
        return is_tuning_setting(variable[1], value)
    if spec.type == "size":
        return _SIZE.fullmatch(value) is not None
    if dotted_key.startswith("sgx.seal_key."):
        return _HEXADECIMAL_MASK.fullmatch(value) is not None
    if dotted_key == "sgx.remote_attestation":
        return value in ("none", "dcap", "epid")
    if dotted_key in _KEYS_WITH_PUBLIC_TEXT or _OLD_MOUNT_FIELD.fullmatch(dotted_key):
        return True
    return value in spec.values


def _public_list(dotted_key: str, entries: list[Any]) -> list[Any]:
    if dotted_key in _URI_LISTS:
        return list(map(_public_uri, entries))
    if dotted_key == "loader.argv":
        return public_command([word if isinstance(word, str) else REDACTED for word in entries])
    public_fields = _PUBLIC_FIELDS_BY_LIST.get(dotted_key, ())
    return [_public_entry(entry, public_fields) for entry in entries]


def _public_entry(entry: Any, public_fields: tuple[str, ...]) -> Any:
    """Redacts one entry of a list whose entries should be tables."""
    if not isinstance(entry, dict):
        return UNRESOLVED if entry == UNRESOLVED else REDACTED
    kept = {}
    for position, (field, value) in enumerate(entry.items(), start=1):
        is_safe = field in public_fields and isinstance(value, (str, int))
        kept[_public_name(field, prefix="", position=position)] = value if is_safe else REDACTED
    return kept


def _public_uri(entry: Any) -> str:
    """Returns a listed file's URI without its hash, from which a short secret could be guessed."""
    uri = entry.get("uri") if isinstance(entry, dict) else entry
    if isinstance(uri, str) and uri.startswith(("file:", "dev:", UNRESOLVED)):
        return uri
    return REDACTED
