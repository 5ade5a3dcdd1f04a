"""Checks EGo's enclave.json, and keeps of it only numbers and truth values.

The file can hold secrets: paths, and the names and values of environment variables. A finding
therefore names an entry by its number. None of the files that it names is opened. The rules are
those of `Validate` in ego/config/config.go, and of the start-up code in ego/premain, in EGo 1.9.
"""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...core.errors import SgxprofError
from ..settings_file import EXCERPT, Settings
from . import ego_document, findings, pasted
from .conf_values import MAX_IDENTITY
from .ego_document import NAME, REFUSED, SIGNER, is_recognised
from .findings import SettingsFinding

__all__ = ["NAME", "is_recognised", "parse", "parse_excerpt"]

# The heap's size is in MiB, and must fit a signed number of 64 bits when it is in bytes.
_MAXIMUM_BY_KEY = {
    "heapSize": 2**43 - 1,
    "productID": MAX_IDENTITY,
    "securityVersion": MAX_IDENTITY,
}
_BOOLEAN_KEYS = ("debug", "executableHeap")
# These variables limit Go's threads. Their values are kept, under keys such as env.GOMAXPROCS.
_THREAD_VARIABLES = ("GOMAXPROCS", "EGOMAXTHREADS")
_NAME_OF_A_SECRET = re.compile(
    r"(?:^|_)(?:PASSWORD|PASSWD|PASSPHRASE|SECRET|TOKEN|(?:API|PRIVATE|SECRET)_?KEY)$",
    re.IGNORECASE,
)
# A mount below this many folders is not looked for, so that no path takes long to check.
_DEEPEST_MOUNT = 32
# People mark the place where they left entries out with dots.
_OMISSION = re.compile(r"[\s\[{,](?:\.\.\.|\u2026)[\s\]},]")

_Object = dict[str, Any]


def parse(text: str, path: Path) -> Settings:
    """Returns the safe values in a file or a paste, and the findings. `path` names the file."""
    try:
        document, found = ego_document.read(text, path)
    except SgxprofError:
        is_part = "{" not in text or _OMISSION.search(text)
        if is_part and not pasted.is_the_file_itself(text, path, ".json"):
            return parse_excerpt(text)
        raise
    values = {key: document[key] for key in _BOOLEAN_KEYS if type(document.get(key)) is bool}
    for key, maximum in _MAXIMUM_BY_KEY.items():
        number = document.get(key)
        if not isinstance(number, int):
            continue
        if 0 <= number <= maximum:
            values[key] = number
        elif key == "heapSize":
            found.append(findings.error("bad_value", "Write heapSize as a number of MiB above 0."))
        else:
            found.append(findings.error("bad_value", f"Write {key} as 0 to {maximum}."))
    for _, variable in _entries(document, "env"):
        name, value = _text(variable, "name"), _text(variable, "value")
        if name in _THREAD_VARIABLES and re.fullmatch("[0-9]{1,4}", value):
            values[f"env.{name}"] = int(value)

    for key in ("exe", "key", "heapSize"):
        if not document.get(key):
            found.append(_missing(key))
    found += _check_mounts(document)
    found += _check_variables(document)
    found += _check_files(document)
    return findings.as_settings(NAME, values, found)


def parse_excerpt(text: str) -> Settings:
    """Picks the heap's size and the truth values out of a paste that is no whole JSON object."""
    values: Settings = {EXCERPT: True}
    if heap_size := re.search(r'"heapSize"\s*:\s*([1-9][0-9]{0,9})(?![\w.])', text):
        values["heapSize"] = int(heap_size[1])
    for key in _BOOLEAN_KEYS:
        if setting := re.search(rf'"{key}"\s*:\s*(true|false)\b', text):
            values[key] = setting[1] == "true"
    return findings.as_settings(NAME, values, [])


def _entries(document: _Object, key: str) -> Iterator[tuple[str, _Object]]:
    """Yields each entry of a list, after the words that name it."""
    if isinstance(document.get(key), list):
        for number, entry in enumerate(document[key], 1):
            yield f"entry {number} of {key}", entry


def _text(entry: _Object, key: str) -> str:
    value = entry.get(key)
    return value if isinstance(value, str) else ""


def _missing(key: str, place: str = "") -> SettingsFinding:
    where = f" in {place}" if place else ""
    return findings.error("missing_key", f'{SIGNER} needs a value for "{key}"{where}.')


def _repeated(key: str, place: str) -> SettingsFinding:
    text = f"{SIGNER} refuses {place}, since an earlier entry has the same {key}."
    return findings.error("duplicate_key", text)


def _check_mounts(document: _Object) -> Iterator[SettingsFinding]:
    targets = set()
    for place, mount in _entries(document, "mounts"):
        target, kind = _text(mount, "target"), _text(mount, "type")
        if not mount.get("target"):
            yield _missing("target", place)
        elif target and target in targets:
            yield _repeated("target", place)
        targets.add(target)

        if kind == "hostfs":
            if not mount.get("source"):
                yield _missing("source", place)
            if target == "/":
                yield SettingsFinding(
                    id="host_root",
                    text=f"Mount only the folders that the program needs: {place} puts all of / "
                    "on the host, which can read and change each file that the program writes.",
                    price="the other files are then in memory, take heap, and end with the run.",
                )
        elif kind == "memfs":
            if _text(mount, "source") not in ("", "/"):
                text = f"EGo ignores the source in {place}, since a memfs starts empty."
                yield SettingsFinding(id="no_effect", text=text)
            if mount.get("readOnly") is True:
                text = f"The memfs in {place} is read-only, and so stays empty."
                yield SettingsFinding(id="no_effect", text=text)
        elif mount.get("type") is not REFUSED:
            yield findings.error("bad_value", f'Write type in {place} as "hostfs" or "memfs".')


def _check_variables(document: _Object) -> Iterator[SettingsFinding]:
    names = set()
    for place, variable in _entries(document, "env"):
        name = _text(variable, "name")
        if not variable.get("name"):
            yield _missing("name", place)
        elif "=" in name:
            text = f"{SIGNER} refuses the = in the name in {place}. Give the value its own key."
            yield findings.error("bad_value", text)
        elif name and name in names:
            yield _repeated("name", place)
        elif not variable.get("value") and not variable.get("fromHost"):
            text = f"EGo ignores {place}, which has neither a value nor fromHost."
            yield SettingsFinding(id="no_effect", text=text)
        elif _text(variable, "value") and _NAME_OF_A_SECRET.search(name):
            yield SettingsFinding(
                id="secret_in_binary",
                text=f"By its name, {place} is a secret. Anyone who has the signed program can "
                "read its value. Send it to the enclave after attestation.",
                price="the program needs code that receives it, or MarbleRun.",
            )
        names.add(name)


def _check_files(document: _Object) -> Iterator[SettingsFinding]:
    signing_key = _text(document, "key")
    kind_by_mount_point = {
        _text(mount, "target").rstrip("/"): _text(mount, "type")
        for _, mount in _entries(document, "mounts")
    }
    for place, file in _entries(document, "files"):
        source = _text(file, "source")
        if not file.get("source"):
            yield _missing("source", place)
        elif source and posixpath.normpath(source) == posixpath.normpath(signing_key):
            yield SettingsFinding(
                id="secret_in_binary",
                text=f"Remove {place}, which embeds the signing key. Anyone who has the signed "
                "program can read it, and sign enclaves in your name.",
                price="if that program was handed out, you need a new key.",
            )
        if not file.get("target"):
            text = f"The enclave cannot start without a target in {place}."
            yield findings.error("cannot_start", text)
        elif _kind_of_mount(_text(file, "target"), kind_by_mount_point) == "hostfs":
            yield SettingsFinding(
                id="embedded_on_host",
                text=f"Give {place} a target outside the hostfs mounts. EGo writes it to the "
                "host, which can then change it.",
                price="the file then takes heap.",
            )


def _kind_of_mount(path: str, kind_by_mount_point: dict[str, str]) -> str | None:
    """Returns the type of the innermost mount that holds a path, or None if none does."""
    names = posixpath.normpath(path).split("/", _DEEPEST_MOUNT + 1)[:-1]
    for depth in range(len(names), 0, -1):
        if kind := kind_by_mount_point.get("/".join(names[:depth])):
            return kind
    return None
