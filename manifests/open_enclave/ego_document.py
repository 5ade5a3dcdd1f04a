"""Finds EGo's enclave.json in a text, and decodes it by the rules of Go's package encoding/json.

Go matches keys whatever their case, ignores unknown keys and null, lets the last of two equal keys
win, and refuses a value of the wrong type. The fields are those of ego/config/config.go in EGo 1.9.
"""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn

import re2

from ...core.errors import SgxprofError
from ...core.units import printable
from . import findings, pasted
from .findings import SettingsFinding

NAME = "enclave.json"
SIGNER = "ego sign"
# This stands in for a value of the wrong type, which is then not also reported as missing.
REFUSED = object()

# Each key has the type of its value or, for a list of objects, the fields of those.
_Fields = Mapping[str, "type | _Fields"]
_FIELDS: _Fields = {
    "exe": str,
    "key": str,
    "debug": bool,
    "heapSize": int,
    "executableHeap": bool,
    "productID": int,
    "securityVersion": int,
    "mounts": {"source": str, "target": str, "type": str, "readOnly": bool},
    "env": {"name": str, "value": str, "fromHost": bool},
    "files": {"source": str, "target": str, "content": str},
}
_FORM_BY_TYPE = {
    str: "text in quotes",
    bool: "true or false, without quotes",
    int: "a whole number, without quotes or a unit",
}
# Both limits are far above any real file or paste.
_MAX_MEMBERS = 10_000
_MAX_BROKEN_OBJECTS = 100


def _key_pattern(*keys: str) -> Any:
    return re2.compile(f'(?i)["\u201c](?:{"|".join(keys)})["\u201d][ \t\u00a0]*:')


_HEAP_SIZE = _key_pattern("heapSize")
_EXE = _key_pattern("exe")
_IDENTITY = _key_pattern("productID", "securityVersion")
_PEM_KEY = re2.compile(r'"key"\s*:\s*"[^"]*\.pem"')
_BESIDE_HEAP_SIZE = _key_pattern("exe", "productID", "securityVersion", "executableHeap")
_OBJECT_START = re.compile(r'\{\s*["/#]')


class _Members(list[tuple[str, Any]]):
    """The keys and values of a JSON object, in their order and with any repetitions."""


def is_recognised(text: str) -> bool:
    """Says whether the text contains such a file. Other programs' JSON can have any one key."""
    if _HEAP_SIZE.search(text):
        second_key = _BESIDE_HEAP_SIZE
    elif _EXE.search(text):
        second_key = _IDENTITY
    else:
        return False
    has_second_key = bool(second_key.search(text) or _PEM_KEY.search(text))
    return has_second_key and not pasted.has_a_manifest(text)


def read(text: str, path: Path) -> tuple[dict[str, Any], list[SettingsFinding]]:
    """Returns the known fields, with all their secrets, and the findings on the file's form."""
    is_file = pasted.is_the_file_itself(text, path, ".json")
    found = list(pasted.byte_order_mark(path, SIGNER)) if is_file else []
    try:
        members, other_text = _find_object(text, path)
    except SgxprofError:
        members, other_text = _find_object(pasted.plain(text), path)
        if is_file:
            found.append(pasted.not_plain(SIGNER))
    if is_file and other_text.strip(" \t\r\n"):
        words = f"{SIGNER} refuses the text before or after the outermost braces. Delete it."
        found.append(findings.error("bad_syntax", words))
    elif is_recognised(other_text):
        found.append(pasted.second_file(NAME))
    decoder = _Decoder(path)
    fields = decoder.decode_object(members, _FIELDS, place="")
    return fields, found + decoder.found


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(name)


def _find_object(text: str, path: Path) -> tuple[_Members, str]:
    """Returns the object that has the file's keys, and the text around it."""
    key = _HEAP_SIZE.search(text) or _EXE.search(text)
    key_position = key.start() if key else 0
    decoder = json.JSONDecoder(object_pairs_hook=_Members, parse_constant=_refuse_constant)
    problem = "its opening brace is missing"
    position = 0
    broken_objects = 0
    while broken_objects < _MAX_BROKEN_OBJECTS:
        opening = _OBJECT_START.search(text, position, key_position + 1)
        if not opening:
            break
        try:
            members, position = decoder.raw_decode(text, opening.start())
        except json.JSONDecodeError as error:
            problem = f"{error}. JSON has no comments, and no comma after the last entry"
            position = max(error.pos, opening.start() + 1)
            broken_objects += 1
            continue
        except (ValueError, RecursionError):
            problem = "it has a number that JSON does not allow, or is nested too deeply"
            break
        if position > key_position:
            if any(name.lower() in ("heapsize", "exe") for name, _ in members):
                return members, text[: opening.start()] + text[position:]
            problem = "its settings are inside another object"
            break
    raise SgxprofError(
        f"{printable(str(path))} is no valid {NAME}: {problem}. Mend it, or give the whole file."
    )


class _Decoder:
    """Picks the known fields out of objects, and gathers the findings on all else."""

    def __init__(self, path: Path) -> None:
        self.found: list[SettingsFinding] = []
        self._path = path
        self._member_count = 0

    def _count(self, members: int) -> None:
        self._member_count += members
        if self._member_count > _MAX_MEMBERS:
            name = printable(str(self._path))
            raise SgxprofError(f"{name} has over {_MAX_MEMBERS:,} values. Give the settings alone.")

    def decode_object(self, members: _Members, fields: _Fields, *, place: str) -> dict[str, Any]:
        """`place` follows a key in messages, as in " in entry 2 of mounts"."""
        self._count(len(members))
        key_by_folded_name = {key.casefold(): key for key in fields}
        decoded: dict[str, Any] = {}
        for position, (name, value) in enumerate(members, 1):
            key = key_by_folded_name.get(name.casefold())
            if key is None:
                meant_key = findings.closest_key(name, fields)
                shown = name if findings.may_be_shown(name, fields) else f"key number {position}"
                self._report_unknown_key(shown + place, meant_key=meant_key)
                if meant_key:
                    decoded.setdefault(meant_key, REFUSED)
            elif value is not None:
                decoded[key] = self._decode_value(value, fields[key], name=key + place)
        return decoded

    def _decode_value(self, value: Any, expected: type | _Fields, *, name: str) -> Any:
        if isinstance(expected, type):
            if type(value) is expected:
                return value
            form = _FORM_BY_TYPE[expected]
        elif type(value) is list and all(isinstance(entry, _Members | None) for entry in value):
            self._count(len(value))
            return [
                self.decode_object(
                    entry or _Members(), expected, place=f" in entry {number} of {name}"
                )
                for number, entry in enumerate(value, 1)
            ]
        else:
            form = f"a list of objects, whose keys are {', '.join(expected)}"
        self.found.append(findings.error("bad_value", f"Write {name} as {form}."))
        return REFUSED

    def _report_unknown_key(self, name: str, *, meant_key: str | None) -> None:
        # A key that resembles none may be there on purpose, in place of a comment.
        text = f"EGo ignores {name}."
        if meant_key:
            text += f" Did you mean {meant_key}?"
        self.found.append(SettingsFinding(id="unknown_key", text=text, error=bool(meant_key)))
