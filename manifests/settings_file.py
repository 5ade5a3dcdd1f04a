"""Describes a kind of file that configures an enclave of a runtime other than Gramine."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# These are the values in a file, by dotted keys.
Settings = dict[str, Any]
# The settings have this key if they are from a part of a file, so that a missing one may be set.
EXCERPT = "(excerpt)"
# This stands for the value of a key that a file sets more than once.
REPEATED = "(repeated)"


@dataclass(frozen=True, kw_only=True)
class SettingsFile:
    """All that the commands need to know of one kind of file."""

    name: str  # What users call the file. Advice on it has this name as its `file`.
    runtime: str  # The name of the runtime in a recording.
    framework: str | None = None  # The file is that of this framework on top of the runtime.
    checked_for: str  # The runtime and the version whose rules `lint` applies, in words.
    # This says whether a text, which may have other output too, contains such a file.
    is_recognised: Callable[[str], bool]
    # This reads such a text. The path names the file in errors.
    parse: Callable[[str, Path], Settings]
    # This writes a key and its value as the file would have them.
    format_setting: Callable[[str, Any], str]
    # This tells the user what makes an edit of the file take effect.
    after_editing: str = "Then build the enclave again."
    # This returns the settings that a recording may store. If it is None, `import` reads none.
    public: Callable[[Settings], Settings] | None = None
    # This picks the settings out of a pasted text that `parse` refuses.
    parse_excerpt: Callable[[str], Settings] | None = None


def as_xml_element(key: str, value: Any) -> str:
    return f"<{key}>{value}</{key}>"


def as_json_member(key: str, value: Any) -> str:
    """Writes a member of a JSON object. Each dot in the key stands for a nested object."""
    name, dot, inner_key = key.partition(".")
    if dot:
        return f'"{name}": {{{as_json_member(inner_key, value)}}}'
    return f'"{name}": {json.dumps(value)}'
