"""Reads the .conf file from which oesign, Open Enclave's signing tool, takes an enclave's settings.

Each line is a comment that begins with #, or a key and a value with spaces or = between them.
oesign refuses the whole file for any other line, for an unknown key, and for one that is repeated.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import re2

from ...core.errors import SgxprofError
from ...core.units import KIB, printable
from ..line_filter import ELISION
from ..settings_file import Settings
from . import conf_values, findings, pasted
from .conf_values import KEYS
from .findings import SettingsFinding

# Each project names the file in its own way. This is the name in Open Enclave's and EGo's guides.
NAME = "enclave.conf"
_SIGNER = "oesign"
# Both limits are far above any real file.
_MAX_CHARACTERS = 64 * KIB
_MAX_SETTINGS = 1000
_REQUIRED_KEYS = ("NumHeapPages", "NumStackPages", "NumTCS", "ProductID", "SecurityVersion")
_KEY_BY_NAME_IN_INTELS_SDK = {
    "HeapMaxSize": "NumHeapPages",
    "StackMaxSize": "NumStackPages",
    "TCSNum": "NumTCS",
    "ProdID": "ProductID",
    "ISVSVN": "SecurityVersion",
}

_SPACE = "[ \t\u00a0]"
# No other program's file or output has a line that sets one of these keys.
_TELLING_LINE = re2.compile(
    f"(?im)^{pasted.LINE_PREFIX}{_SPACE}*Num(?:HeapPages|StackPages|TCS)"
    f"(?:{_SPACE}*=|(?::|{_SPACE})+[0-9]+{_SPACE}*\r?$)"
)
_KEY_AND_VALUE = re.compile(r"([^ \t=]+)[ \t=]+([^ \t=].*)", re.DOTALL)
_LIKE_A_SETTING = re.compile(r"(\w+)(?:[ \t]*=.*|[ \t:]+[0-9]+)")
# CMake or a shell replaces such a value before oesign sees it.
_PLACEHOLDER = re.compile(r"@\w+@|\$\{?\w+\}?")


def format_setting(key: str, value: Any) -> str:
    return f"{key}={value}"


def is_recognised(text: str) -> bool:
    """Says whether the text contains such a file, or is one that sets only keys such as Debug."""
    if _TELLING_LINE.search(text):
        return not pasted.has_a_manifest(text)
    if len(text) > _MAX_CHARACTERS:
        return False
    keys = [line.partition("=")[0].strip() for _, line in _setting_lines(text.split("\n"))]
    return bool(keys) and all(key in KEYS for key in keys)


def parse(text: str, path: Path) -> Settings:
    """Returns the valid values in a file or a paste, and the findings. `path` names the file."""
    is_file = pasted.is_the_file_itself(text, path, ".conf")
    found: list[SettingsFinding] = []
    if is_file:
        lines = text[:_MAX_CHARACTERS].split("\n")
        found += pasted.byte_order_mark(path, _SIGNER)
    else:
        lines, found = _lines_in_paste(text)
    settings = list(_setting_lines(lines))
    if len(settings) > _MAX_SETTINGS or (is_file and len(text) > _MAX_CHARACTERS):
        raise SgxprofError(
            f"{printable(str(path))} has over 64 KiB or {_MAX_SETTINGS:,} settings, which is too "
            "much for a file of oesign's. Give the settings alone."
        )

    reader = _Reader(is_file=is_file)
    for number, line in settings:
        reader.read_line(line, place=f"line {number}" if is_file else f"line {number} of {NAME}")
    return findings.as_settings(NAME, reader.values, [*found, *reader.found, *reader.missing()])


def _setting_lines(lines: list[str]) -> Iterator[tuple[int, str]]:
    """Yields the lines that oesign does not skip, trimmed as it trims them, with their numbers."""
    for number, line in enumerate(lines, 1):
        line = line.lstrip(" \t").rstrip(" \t\r")
        if line and not line.startswith("#"):
            yield number, line


def _lines_in_paste(text: str) -> tuple[list[str], list[SettingsFinding]]:
    """Returns the first block of settings in a paste, and a finding if another follows it."""
    telling_line = _TELLING_LINE.search(text)
    start = telling_line.start() if telling_line else 0
    before = pasted.plain(text[max(start - _MAX_CHARACTERS, 0) : start]).splitlines()
    after = pasted.plain(text[start : start + _MAX_CHARACTERS]).splitlines()
    block_before = list(itertools.takewhile(_continues_block, reversed(before)))
    block_after = list(itertools.takewhile(_continues_block, after))
    found = []
    if _TELLING_LINE.search("\n".join(after[len(block_after) :])):
        found.append(pasted.second_file(NAME))
    block = [*reversed(block_before), *block_after]
    lines = ["" if ELISION.fullmatch(line.strip()) else line for line in block]
    return "\n".join(lines).strip().split("\n"), found


def _continues_block(line: str) -> bool:
    line = line.strip()
    if line.startswith("#"):
        return not line.startswith("# cat ")  # That is root's prompt.
    if not line or ELISION.fullmatch(line):
        return True
    setting = _LIKE_A_SETTING.fullmatch(line)
    if not setting:
        return False
    key = setting[1]
    if key in KEYS or _meant_key(key):
        return True
    # A variable of the shell's, such as OE_SIMULATION=1, has a name in capitals.
    return "=" in line and key.isalpha() and not key.isupper()


def _meant_key(key: str) -> str | None:
    return _KEY_BY_NAME_IN_INTELS_SDK.get(key) or findings.closest_key(key, KEYS)


class _Reader:
    """Is given the lines of a file in turn, and gathers the values and the findings."""

    def __init__(self, *, is_file: bool) -> None:
        self.values: Settings = {}
        self.found: list[SettingsFinding] = []
        self._is_file = is_file
        self._set_keys: set[str] = set()
        self._misspelt_keys: set[str] = set()

    def read_line(self, line: str, *, place: str) -> None:
        plain_line = pasted.plain(line).strip(" \t")
        if plain_line != line:
            self.found.append(pasted.not_plain(_SIGNER))
        if not plain_line or plain_line.startswith("#"):
            return
        setting = _KEY_AND_VALUE.fullmatch(plain_line)
        if setting and setting[1] in KEYS:
            self._read_setting(setting[1], setting[2])
            return
        key = re.split(r"[ \t=:]", plain_line, maxsplit=1)[0]
        if key in KEYS:
            self._misspelt_keys.add(key)
            text = f"oesign refuses {place}. Write it as {key}=VALUE."
            self.found.append(findings.error("bad_syntax", text))
        elif _LIKE_A_SETTING.fullmatch(plain_line):
            self._report_unknown_key(key, place=place)
        else:
            text = f"oesign refuses {place}, which is no setting. Begin a comment with #."
            self.found.append(findings.error("bad_syntax", text))

    def _read_setting(self, key: str, text: str) -> None:
        if key in self._set_keys:
            self.values.pop(key, None)  # There is no telling which of the two is meant.
            words = f"oesign refuses {key} a second time. Keep one of its lines."
            self.found.append(findings.error("duplicate_key", words))
            return
        self._set_keys.add(key)
        value = conf_values.read(key, text)
        if value is not None:
            self.values[key] = value
        elif self._is_file or not _PLACEHOLDER.fullmatch(text):
            refusal = conf_values.refusal(key, text)
            self.found.append(refusal)
            self.values.update(refusal.set)  # The other checks go on with the value that is meant.
        else:
            words = f"A template sets {key}, so its value was not checked."
            self.found.append(SettingsFinding(id="not_checked", text=words))

    def _report_unknown_key(self, key: str, *, place: str) -> None:
        meant_key = _meant_key(key)
        if key in _KEY_BY_NAME_IN_INTELS_SDK or findings.may_be_shown(key, KEYS):
            text = f"oesign refuses the unknown key {key}."
        else:
            text = f"oesign refuses the unknown key in {place}."
        if meant_key:
            self._misspelt_keys.add(meant_key)
            unit = ", which counts pages of 4 KiB" if meant_key.endswith("Pages") else ""
            text += f" Did you mean {meant_key}{unit}?"
        self.found.append(findings.error("unknown_key", text))

    def missing(self) -> Iterator[SettingsFinding]:
        """Reports the keys that are absent. A macro in the enclave's code may set them instead."""
        present = self._set_keys | self._misspelt_keys
        if absent := [key for key in _REQUIRED_KEYS if key not in present]:
            if all(key.endswith("Pages") for key in absent):
                result = "oesign takes 65,535 pages, or 256 MiB, for the heap or for each stack"
            else:
                result = "oesign refuses the file"
            yield SettingsFinding(
                id="missing_key",
                text=f"Set {', '.join(absent)}, unless OE_SET_ENCLAVE_SGX does so in the "
                f"enclave's code. Otherwise {result}.",
            )
        if self.values.get("CreateZeroBaseEnclave") and "StartAddress" not in present:
            yield findings.error(
                "missing_key",
                "oesign refuses CreateZeroBaseEnclave=1 without a StartAddress, here or in the "
                "enclave's OE_SET_ENCLAVE_SGX2.",
            )
