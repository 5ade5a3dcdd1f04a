"""Checks a Gramine manifest for values of the wrong type, or outside what their key takes.

Up to three programs read a manifest, and they differ in what they refuse: gramine-manifest, which
has checked it against a schema since Gramine 1.8, the signing tool, and the loader at run time.
"""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterator
from typing import Any

from ...core.errors import SgxprofError
from ...core.secrets import REDACTED
from ...core.units import manifest_size, parse_size
from .. import keys
from ..edits import KeyPath, SetKey, key_path, leaves, value_at
from ..formatting import dotted_name
from ..keys import KeySpec, Version
from ..manifest import Manifest
from ..redaction import depends_on_template
from ..syntax import SECTIONS
from .mistake import Mistake

_PYTHON_TYPES: dict[str, type] = {
    "bool": bool,
    "int": int,
    "string": str,
    "size": str,
    "list": list,
}
_TYPE_DESCRIPTIONS = {
    "bool": "true or false",
    "int": "a number without quotes",
    "string": "a string in quotes",
    "size": 'a size in quotes, such as "256M"',
    "list": "a list in brackets",
}
_BOOLEAN_WORDS = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}
# A misspelt value must have this ratio of difflib's with the value that it is corrected to.
_MIN_SIMILARITY = 0.75
# The strings in these tables must match a pattern, which is given with its description.
_STRING_FORMAT_BY_TABLE = {
    "fs.insecure__keys.": (r"[0-9a-fA-F]{32}", "32 hexadecimal digits"),
    "sgx.seal_key.": (r"(?:0[xX])?[0-9a-fA-F]{1,16}", 'a hexadecimal mask, such as "0xffffffff"'),
}
# Before 1.8 only the signing tool reads these keys, and it takes whatever is not `true` for false.
_KEYS_OF_THE_SIGNER = ("sgx.use_exinfo", "sgx.require_")
# Every version refuses any wrong value of these keys.
_STRICT_KEYS = ("sgx.trusted_files", "sgx.enclave_size", "sgx.max_threads", "libos.entrypoint")
# In keys.toml, the ranges that end at or below this are those of amounts, such as threads. The
# wider ones are those of identifiers.
_GREATEST_AMOUNT = 4096


def find_all(manifest: Manifest, version: Version) -> Iterator[Mistake]:
    # loader.entrypoint is a table in some versions, and a string in others.
    for path in sorted(keys.known_tables() - {key_path("loader.entrypoint")}):
        value = value_at(manifest.data, path)
        if value is None or isinstance(value, dict) or depends_on_template(value):
            continue
        yield Mistake(
            id="invalid_value",
            text=f"{dotted_name(path)} must be a table of keys.",
            refused=version >= keys.FIRST_WITH_SCHEMA or path[-1] in (*SECTIONS, "cpu_features"),
            invalid_path=path,
        )
    for path, spec in _keys_to_check(manifest, version):
        refused = _would_refuse(manifest, path=path, spec=spec, version=version)
        yield from check_value(path, value_at(manifest.data, path), spec, refused=refused)


def _keys_to_check(manifest: Manifest, version: Version) -> Iterator[tuple[KeyPath, KeySpec]]:
    """Yields each key that the manifest sets and this version reads, with what the key takes."""
    for name, spec in keys.known_keys().items():
        if not spec.works_in(version) or spec.type == "any":
            continue
        path = key_path(name.removesuffix(".*"))
        value = value_at(manifest.data, path)
        is_table = isinstance(value, dict)
        if name.endswith("*"):
            if is_table:
                yield from (((*path, child_name), spec) for child_name in value)
        elif value is not None and not (name == "loader.entrypoint" and is_table):
            yield path, spec
    # The old boolean form of this key is checked among the outdated keys.
    if not isinstance(manifest.find("sgx.remote_attestation"), bool | None):
        schemes = ["none", "dcap"]
        if version <= (1, 8):
            schemes.append("epid")
        yield key_path("sgx.remote_attestation"), KeySpec(type="string", values=schemes)


def _would_refuse(manifest: Manifest, *, path: KeyPath, spec: KeySpec, version: Version) -> bool:
    """Says whether Gramine stops at this key's value, should it be wrong, or passes over it."""
    name = dotted_name(path)
    value = value_at(manifest.data, path)
    has_schema = version >= keys.FIRST_WITH_SCHEMA
    if name.startswith("sgx.profile.") and name != "sgx.profile.enable":
        # The schema checks no ranges, and the loader reads these keys only if profiling is on.
        can_only_be_out_of_range = bool(spec.range) and isinstance(value, _PYTHON_TYPES[spec.type])
        if has_schema and not can_only_be_out_of_range:
            return True
        return manifest.find("sgx.profile.enable") not in (None, "none")
    if name in ("sgx.isvprodid", "sgx.isvsvn"):
        return not isinstance(value, bool)  # The signing tool takes true for 1.
    if has_schema or name.startswith("sgx.cpu_features.") or name in _STRICT_KEYS:
        return True
    if name == "sys.disallow_subprocesses":  # Gramine reads it only when the program forks.
        return False
    # The loader passes over one value where it wants a list, and over a list where it wants one.
    if spec.type == "list":
        return name == "fs.mounts"
    return not isinstance(value, list | dict) and not name.startswith(_KEYS_OF_THE_SIGNER)


def check_value(
    path: KeyPath, value: Any, spec: KeySpec, *, refused: bool = True
) -> Iterator[Mistake]:
    """Yields a mistake if the key at `path` does not take this value, with a fix if one is clear."""
    if depends_on_template(value):
        return
    name = dotted_name(path)
    requirement = _unmet_requirement(name, value, spec)
    if not requirement:
        return
    corrected = _corrected_value(value, spec)
    can_fix = corrected is not None and not _unmet_requirement(name, corrected, spec)
    yield Mistake(
        id="invalid_value",
        text=f"Gramine {'refuses' if refused else 'ignores'} {name}: it must be {requirement}.",
        edits=(SetKey(path, corrected),) if can_fix else (),
        refused=refused,
        invalid_path=path,
    )


def _unmet_requirement(name: str, value: Any, spec: KeySpec) -> str | None:
    """Returns the words that complete "it must be", or None if the value is valid."""
    value_type: type = type(value)
    if value_type is not _PYTHON_TYPES[spec.type]:
        return _TYPE_DESCRIPTIONS[spec.type]
    if spec.type == "size" and not _is_valid_size(name, value):
        return _TYPE_DESCRIPTIONS["size"]
    if spec.values and value not in spec.values:
        return "one of " + ", ".join(f'"{allowed}"' for allowed in spec.values)
    if spec.range:
        least, greatest = spec.range
        if value < least:
            return f"at least {least}"
        if value > greatest:
            return f"at most {greatest}"
    for table, (pattern, description) in _STRING_FORMAT_BY_TABLE.items():
        if name.startswith(table) and value != REDACTED and not re.fullmatch(pattern, value):
            return description
    return None


def _size_bytes(text: str) -> int | None:
    try:
        return parse_size(text)
    except SgxprofError:
        return None


def _is_valid_size(name: str, text: str) -> bool:
    # The signing tool reads sgx.enclave_size, and unlike the loader it knows only capital letters.
    units = "KMG" if name == "sgx.enclave_size" else "KMGkmg"
    return bool(re.fullmatch(rf"[0-9]{{1,20}}[{units}]?", text)) and _size_bytes(text) is not None


def _corrected_value(value: Any, spec: KeySpec) -> Any:
    """Returns the same value in the form that the key takes, or None if there is any doubt."""
    if spec.type == "list":
        # Old versions of Gramine had tables of URIs where there are now lists.
        entries = [entry for _, entry in leaves(value)]
        return entries if all(str(entry).startswith("file:") for entry in entries) else None
    if isinstance(value, list | dict) or value == REDACTED:
        return None
    text = str(value).strip()
    if spec.type == "bool":
        return _BOOLEAN_WORDS.get(text.lower())
    if spec.type == "int":
        return _corrected_number(text, spec)
    if spec.type == "size":
        size_bytes = _size_bytes(text) if isinstance(value, str) else None
        return manifest_size(size_bytes) if size_bytes else None
    matches = difflib.get_close_matches(text.lower(), spec.values, n=1, cutoff=_MIN_SIMILARITY)
    return matches[0] if matches else None


def _corrected_number(text: str, spec: KeySpec) -> int | None:
    if not re.fullmatch(r"[0-9]{1,19}", text):
        return None
    # Too high an amount means as much as possible. Too high an identifier has no such meaning.
    if spec.range and spec.range[1] <= _GREATEST_AMOUNT:
        return min(int(text), spec.range[1])
    return int(text)
