"""Carries changes over to the text of a template, which is Jinja and so cannot be rewritten."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ..core.errors import SgxprofError
from . import template
from .manifest import as_lines

_HEADER = re.compile(r"\s*(\[\[?)\s*([\w.\"' -]+?)\s*\]\]?\s*(?:#.*)?$")
_ASSIGNMENT = re.compile(
    r"""(?P<start>\s*(?P<key>[\w.\"' -]+?)\s*=\s*).*?(?P<comment>\s+\#[^"'}]*?)?(?P<end>\r?\n?)$"""
)
_OPENS, _CLOSES = re.compile(r"\{%-?\s*(?:if|for)\b"), re.compile(r"\{%-?\s*end(?:if|for)\b")


def _dotted(name: str) -> str:
    return re.sub(r"[\"'\s]", "", name)


def _scan(lines: list[str]) -> Iterator[tuple[int, str, re.Match[str] | None, bool]]:
    """Each header and assignment: its line, its table, and whether it is outside Jinja's blocks."""
    table, depth = "", 0
    for number, line in enumerate(lines):
        depth += len(_OPENS.findall(line)) - len(_CLOSES.findall(line))
        if header := _HEADER.match(line):
            table = _dotted(header[2]) + ("." if header[1] == "[" else "[].")
            yield number, table, None, not depth
        elif assignment := _ASSIGNMENT.match(line):
            yield number, table, assignment, not depth


def _edits(lines: list[str], key: str, value: Any, newline: str) -> Iterator[list[str]]:
    """Ways to make one change, the tidiest first."""
    entries, edited = list(_scan(lines)), list(lines)
    written = as_lines({key: value})[0].partition(" = ")[2]
    for number, table, found, _ in entries:
        if found and table + _dotted(found["key"]) == key:
            kept = f"{found['start']}{written}{found['comment'] or ''}{found['end']}"
            edited[number] = "" if value is None else kept
    yield edited
    places = [
        (len(_shared(key, table + _dotted(found["key"]) if found else table)), number + 1, table)
        for number, table, found, is_plain in entries
        if is_plain and key.startswith(table)
    ]
    for _, at, table in [*sorted(places, reverse=True), (0, 0, "")]:
        above = [
            line if line.endswith("\n") or not line else line + newline for line in edited[:at]
        ]
        yield [*above, f"{key.removeprefix(table)} = {written}{newline}", *edited[at:]]


def _shared(key: str, other: str) -> list[str]:
    pairs = zip(key.split("."), other.split("."), strict=False)
    return [part for part, its in pairs if part == its]


def _keys(lines: list[str]) -> dict[str, Any] | None:
    try:
        return dict(template.parse("".join(lines), "the template").items())
    except SgxprofError:
        return None


def apply(text: str, changes: Mapping[str, Any]) -> str | None:
    """None if no edit changes those keys and only those, as when one is in an inline table."""
    mark = "\ufeff" if text.startswith("\ufeff") else ""
    lines = _lines(text.removeprefix(mark))
    newline = "\r\n" if "\r\n" in text else "\n"
    for key, value in changes.items():
        if (before := _keys(lines)) is None:
            return None
        wanted = {name: one for name, one in (before | {key: value}).items() if one is not None}
        edits = (edit for edit in _edits(lines, key, value, newline) if _keys(edit) == wanted)
        if not (lines := next(edits, [])):
            return None
    return mark + "".join(lines)


def _lines(text: str) -> list[str]:
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def unified(path: Path, changes: Mapping[str, Any]) -> bytes | None:
    """A patch for `patch -p0`, which keeps every other byte of the file."""
    text = path.read_bytes().decode(errors="surrogateescape")
    if (changed := apply(text, changes)) is None:
        return None
    name = f"{path}\t"  # the tab ends a name that has spaces
    lines = difflib.unified_diff(_lines(text), _lines(changed), name, name)
    ended = (
        line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines
    )
    return "".join(ended).encode(errors="surrogateescape")
