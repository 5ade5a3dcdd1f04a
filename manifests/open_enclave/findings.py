"""Holds what a reader finds wrong with a file, in words that can hold no secret.

Many checks need the paths, names and values in a file, which must not reach a recording or a
report. So they are made while the file is read, and only their findings are kept.
"""

from __future__ import annotations

import difflib
from collections.abc import Collection, Iterable

import msgspec

from ...core.errors import SgxprofError
from ...core.units import counted
from .. import key_names
from ..settings_file import EXCERPT, Settings

_KEY = "findings"
_MAX_FINDINGS = 50
# This is a ratio of difflib's. It lets a key of four letters have one wrong.
_MIN_SIMILARITY = 0.75
_LONGEST_KEY = 32
# Keys that people bring along from other runtimes are made of these words, beside the known ones.
_OTHER_WORDS = ("max", "min", "init", "size", "stack", "heap", "pages", "num", "threads", "tcs")


class SettingsFinding(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One thing that is wrong. The fields become those of a piece of advice."""

    id: str
    text: str
    error: bool = False  # The signer refuses the file, or the program cannot run with it.
    set: dict[str, int | bool] = {}
    price: str = ""


def error(finding_id: str, text: str) -> SettingsFinding:
    return SettingsFinding(id=finding_id, text=text, error=True)


def as_settings(file_name: str, values: Settings, found: Iterable[SettingsFinding]) -> Settings:
    """Returns all that is kept of a file. A finding that was made several times is kept once."""
    settings = {"file": file_name, **values}
    distinct = {finding.text: finding for finding in found}.values()
    errors_first = sorted(distinct, key=lambda finding: not finding.error)
    kept = errors_first[:_MAX_FINDINGS]
    if left_out := len(distinct) - len(kept):
        text = f"Mend these and check again, for {counted(left_out, 'more finding')}."
        kept.append(SettingsFinding(id="more_findings", text=text))
    if kept:
        settings[_KEY] = msgspec.to_builtins(kept)
    return settings


def values_in(settings: Settings) -> Settings:
    """Returns the file's own keys and their values."""
    return {key: value for key, value in settings.items() if key not in ("file", _KEY, EXCERPT)}


def stored_in(settings: Settings) -> list[SettingsFinding]:
    try:
        return msgspec.convert(settings.get(_KEY, []), list[SettingsFinding])
    except msgspec.ValidationError:
        raise SgxprofError("The recording's settings are damaged. Import them again.") from None


def closest_key(key: str, known_keys: Collection[str]) -> str | None:
    """Returns the known key that an unknown one seems to be a misspelling of."""
    if len(key) > _LONGEST_KEY:
        return None
    by_lower_case = {known_key.lower(): known_key for known_key in known_keys}
    matches = difflib.get_close_matches(key.lower(), by_lower_case, n=1, cutoff=_MIN_SIMILARITY)
    return by_lower_case[matches[0]] if matches else None


def may_be_shown(key: str, known_keys: Collection[str]) -> bool:
    """Says whether an unknown key is safe to name. One that resembles nothing may be a secret."""
    if not (key.isascii() and key.isidentifier()):
        return False
    known_words = key_names.words_of([*known_keys, *_OTHER_WORDS])
    return closest_key(key, known_keys) is not None or key_names.is_made_of(key, known_words)
