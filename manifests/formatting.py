"""Formats one value or one key of a manifest, for a message or for a line of a template.

A TOML library cannot do this, since it would escape the quotes inside a Jinja expression such as
`{{ gramine.runtimedir("musl") }}`.
"""

from __future__ import annotations

import json
import re
from typing import Any

from .edits import KeyPath

_BARE_KEY = re.compile(r"[A-Za-z0-9_-]+")
_EXPRESSION = re.compile(r"(\{\{[^{}]*\}\})")


def toml_value(value: Any) -> str:
    """Formats a value as TOML on one line, and leaves Jinja expressions in strings as they are."""
    if isinstance(value, dict):
        pairs = (f"{dotted_name((name,))} = {toml_value(child)}" for name, child in value.items())
        return "{ " + ", ".join(pairs) + " }"
    if isinstance(value, list):
        return "[" + ", ".join(map(toml_value, value)) + "]"
    if isinstance(value, str):
        # Splitting gives plain text at the even indexes, and expressions between them.
        parts = _EXPRESSION.split(value)
        parts[::2] = map(_escape, parts[::2])
        return '"' + "".join(parts) + '"'
    return json.dumps(value, default=str)


def _escape(text: str) -> str:
    """Escapes text for use between double quotes. TOML's escapes are those of JSON."""
    return json.dumps(text, ensure_ascii=False)[1:-1]


def dotted_name(path: KeyPath) -> str:
    """Formats a path such as ("fs", "mounts", 2, "type") as `fs.mounts[2].type`."""
    name = ""
    for part in path:
        if isinstance(part, int):
            name += f"[{part}]"
        elif _BARE_KEY.fullmatch(part):
            name += f".{part}"
        else:
            name += f".{toml_value(part)}"
    return name.removeprefix(".")
