"""Carries changes over to the text of a template, and checks that nothing else changed."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ..core.errors import SgxprofError
from . import keys, rewriting, syntax, template
from .edits import Drop, Edit, SetKey, applied, at, leaves
from .manifest import MAX_BYTES
from .redaction import UNRESOLVED, is_unknown

_MARK = "\ufeff"


class _Line(str):
    """Equal only to itself. difflib is quadratic in the number of lines that are alike."""

    def __hash__(self) -> int:
        return id(self)

    def __eq__(self, other: object) -> bool:
        return self is other


def _data(pieces: list[str], version: keys.Version) -> dict[str, Any] | None:
    try:
        return template.parse("".join(pieces), "the template", version).data
    except SgxprofError:
        return None


def _comparable(data: dict[str, Any]) -> dict[Any, Any]:
    def plain(value: Any) -> Any:
        if not isinstance(value, list):
            return UNRESOLVED if is_unknown(value) else value
        uris = (
            one["uri"] if isinstance(one, dict) and list(one) == ["uri"] else one for one in value
        )
        return [one for one in uris if one != UNRESOLVED]

    return {place: (plain(value), type(value)) for place, value in leaves(data) if value != {}}


def edited(
    pieces: list[str], edits: Iterable[Edit], version: keys.Version = keys.NEWEST
) -> list[str] | None:
    """Of `syntax.statements`. None if no way of writing an edit changes that and only that."""
    if (data := _data(pieces, version)) is None:
        return None
    for edit in edits:
        tried = rewriting.attempts(pieces, edit, data)
        data = applied(data, [edit])
        wanted = _comparable(data)
        right = (one for one in tried if _comparable(_data(one, version) or {}) == wanted)
        if not (pieces := list(filter(None, next(right, [])))):
            return None
    return pieces


def _changed(original: list[str], changes: Mapping[str, Any]) -> list[str] | None:
    is_marked = bool(original) and original[0].startswith(_MARK)
    start = [original[0].removeprefix(_MARK), *original[1:]] if is_marked else original
    edits = (Drop(at(k)) if value is None else SetKey(at(k), value) for k, value in changes.items())
    if (pieces := edited(start, edits)) and is_marked:
        pieces = [original[0] if pieces[0] is start[0] else _MARK + pieces[0], *pieces[1:]]
    return pieces


def apply(text: str, changes: Mapping[str, Any]) -> str | None:
    changed = _changed(list(syntax.statements(text)), changes)
    return None if changed is None else "".join(changed)


def unified(path: Path, changes: Mapping[str, Any]) -> bytes | None:
    """A patch for `patch -p0`, which keeps every other byte of the file."""
    if path.stat().st_size > MAX_BYTES:
        return None
    text = path.read_bytes().decode(errors="surrogateescape")
    original: list[str] = list(map(_Line, syntax.statements(text)))
    if (changed := _changed(original, changes)) is None:
        return None
    lines = {
        id(piece): list(map(_Line, re.findall(r"[^\n]*\n|[^\n]+", piece)))
        for piece in (*original, *changed)
    }
    before, after = (
        [line for one in side for line in lines[id(one)]] for side in (original, changed)
    )
    name = f"{path}\t"  # the tab ends a name that has spaces
    ended = (
        line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"
        for line in difflib.unified_diff(before, after, name, name)
    )
    return "".join(ended).encode(errors="surrogateescape")
