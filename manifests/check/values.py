"""Values of the wrong type, or outside what their key takes."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterator
from typing import Any

from ...core.errors import SgxprofError
from ...core.secrets import REDACTED
from ...core.units import manifest_size, parse_size
from .. import keys
from ..edits import Place, SetKey, at, find, leaves
from ..keys import Key, Version
from ..manifest import Manifest
from ..redaction import is_unknown
from ..syntax import SECTIONS, dotted
from .mistake import Mistake

_TYPES = {"bool": bool, "int": int, "string": str, "size": str, "list": list}
_EXAMPLES = {
    "bool": "true or false",
    "int": "a number without quotes",
    "string": "a string in quotes",
    "size": 'a size in quotes, such as "256M"',
    "list": "a list in brackets",
}
_TRUTHS = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}
_CLOSE_SPELLING = 0.75
_FORMS = {
    "fs.insecure__keys.": (r"[0-9a-fA-F]{32}", "32 hexadecimal digits"),
    "sgx.seal_key.": (r"(?:0[xX])?[0-9a-fA-F]{1,16}", 'a hexadecimal mask, such as "0xffffffff"'),
}
# Before 1.8 only the signer reads these, and it takes whatever is not `true` for false.
_OF_THE_SIGNER = ("sgx.use_exinfo", "sgx.require_")


def find_all(manifest: Manifest, version: Version) -> Iterator[Mistake]:
    tables = {at(name)[:end] for name in keys.table() for end in range(1, name.count(".") + 1)}
    for place in sorted(tables - {at("loader.entrypoint")}):
        value = find(manifest.data, place)
        if not (value is None or isinstance(value, dict) or is_unknown(value)):
            refused = version >= keys.FIRST_WITH_SCHEMA or place[-1] in (*SECTIONS, "cpu_features")
            text = f"{dotted(place)} must be a table of keys."
            yield Mistake("invalid_value", text, refused=refused, place=place)
    for name, key in _keys_in(manifest, version):
        value = find(manifest.data, name)
        if mistake := checked(name, value, key, _is_read(manifest, name, value, key, version)):
            yield mistake


def _keys_in(manifest: Manifest, version: Version) -> Iterator[tuple[Place, Key]]:
    for name, key in keys.table().items():
        if not key.works_in(version) or key.type == "any":
            continue
        place = at(name.removesuffix(".*"))
        value = find(manifest.data, place)
        if name.endswith("*"):
            yield from (((*place, one), key) for one in value or () if isinstance(value, dict))
        elif value is not None and not (name == "loader.entrypoint" and isinstance(value, dict)):
            yield place, key
    if not isinstance(value := manifest.find("sgx.remote_attestation"), bool | None):
        kinds = ["none", "dcap", *["epid"] * (version <= (1, 8))]
        yield at("sgx.remote_attestation"), Key("string", values=kinds)


def _is_read(manifest: Manifest, place: Place, value: Any, key: Key, version: Version) -> bool:
    """The loader passes over a list where it wants one value, and the other way round."""
    name, has_schema = dotted(place), version >= keys.FIRST_WITH_SCHEMA
    if name.startswith("sgx.profile.") and name != "sgx.profile.enable":
        is_of_schema = has_schema and not (isinstance(value, _TYPES[key.type]) and key.range)
        return is_of_schema or manifest.find("sgx.profile.enable") not in (None, "none")
    if name in ("sgx.isvprodid", "sgx.isvsvn"):
        return not isinstance(value, bool)  # to the signer, true is 1
    if has_schema or name.startswith("sgx.cpu_features."):
        return True
    if name == "sys.disallow_subprocesses":  # it is read when the program forks
        return False
    if name in ("sgx.trusted_files", "sgx.enclave_size", "sgx.max_threads", "libos.entrypoint"):
        return True
    if key.type == "list":
        return name == "fs.mounts"
    return not isinstance(value, list | dict) and not name.startswith(_OF_THE_SIGNER)


def checked(place: Place, value: Any, key: Key, refused: bool = True) -> Mistake | None:
    if is_unknown(value) or not (problem := _problem(dotted(place), value, key)):
        return None
    meant = _meant(value, key)
    is_mended = meant is not None and not _problem(dotted(place), meant, key)
    return Mistake(
        "invalid_value",
        f"Gramine {'refuses' if refused else 'ignores'} {dotted(place)}: it must be {problem}.",
        (SetKey(place, meant),) * is_mended,
        refused=refused,
        place=place,
    )


def _problem(name: str, value: Any, key: Key) -> str | None:
    kind: Any = type(value)
    if kind is not _TYPES[key.type] or (key.type == "size" and not _is_size(name, value)):
        return _EXAMPLES[key.type]
    if key.values and value not in key.values:
        return "one of " + ", ".join(f'"{allowed}"' for allowed in key.values)
    if key.range and not key.range[0] <= value <= key.range[1]:
        return f"at least {key.range[0]}" if value < key.range[0] else f"at most {key.range[1]}"
    for start, (pattern, form) in _FORMS.items():
        if name.startswith(start) and value != REDACTED and not re.fullmatch(pattern, value):
            return form
    return None


def _size(text: str) -> int | None:
    try:
        return parse_size(text)
    except SgxprofError:
        return None


def _is_size(name: str, text: str) -> bool:
    """The signer, unlike the loader, knows only capitals."""
    units = "KMG" if name == "sgx.enclave_size" else "KMGkmg"
    return bool(re.fullmatch(rf"[0-9]{{1,20}}[{units}]?", text)) and _size(text) is not None


def _meant(value: Any, key: Key) -> Any:
    """The same value in the right form, where there can be no doubt."""
    text = str(value).strip()
    if key.type == "list":
        old_table = [one for _, one in leaves(value)] if isinstance(value, dict) else [value]
        return old_table if all(str(one).startswith("file:") for one in old_table) else None
    if isinstance(value, list | dict) or value == REDACTED:
        return None
    if key.type == "bool":
        return _TRUTHS.get(text.lower())
    if key.type == "int":
        number = int(text) if re.fullmatch(r"[0-9]{1,19}", text) else None
        # A limit that is too high means as much as possible; an id does not.
        is_limit = key.range and key.range[1] <= 4096
        return min(number, key.range[1]) if number and key.range and is_limit else number
    if key.type == "size":
        return manifest_size(size) if isinstance(value, str) and (size := _size(text)) else None
    if key.values:
        return next(
            iter(difflib.get_close_matches(text.lower(), key.values, 1, _CLOSE_SPELLING)), None
        )
    return None
