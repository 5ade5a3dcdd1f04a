"""Edits the text of a Gramine manifest or template, and verifies that nothing else has changed.

`rewriting` proposes ways to write each edit. This module parses each proposal, and takes the first
whose settings are exactly the wanted ones. The text is handled as a list of statements, which are
lines, or groups of lines that hold one value (see `syntax.statements`).
"""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..core.errors import SgxprofError
from . import keys, rewriting, syntax, template
from .edits import AddEntries, Edit, KeyPath, RemoveKey, SetKey, apply_edits, key_path, leaves
from .manifest import MAX_BYTES
from .redaction import UNRESOLVED, depends_on_template

_BYTE_ORDER_MARK = "\ufeff"


class _UniqueString(str):
    """A string that is equal only to itself, and not to another with the same characters.

    difflib takes quadratic time on many lines that are alike. It need not compare characters here,
    since the statements that an edit leaves alone remain the same objects.
    """

    def __hash__(self) -> int:
        return id(self)

    def __eq__(self, other: object) -> bool:
        return self is other


def _parse(statements: list[str], version: keys.Version) -> dict[str, Any] | None:
    """Returns the settings in these statements, or None if they are not a valid template."""
    try:
        return template.parse("".join(statements), "the template", version).data
    except SgxprofError:
        return None


def _normalised_value(value: Any) -> Any:
    """Removes the differences between values that only come from how a template is written."""
    if not isinstance(value, list):
        return UNRESOLVED if depends_on_template(value) else value
    entries = []
    for entry in value:
        # In a list of files, { uri = "file:a" } means the same as "file:a".
        if isinstance(entry, dict) and list(entry) == ["uri"]:
            entry = entry["uri"]
        if entry != UNRESOLVED:
            entries.append(entry)
    return entries


def _comparable(data: dict[str, Any]) -> dict[KeyPath, tuple[Any, type]]:
    """Returns each setting with its type, since to Python 1 and True are equal."""
    return {
        path: (_normalised_value(value), type(value)) for path, value in leaves(data) if value != {}
    }


def edit_statements(
    statements: list[str], edits: Iterable[Edit], version: keys.Version = keys.NEWEST
) -> list[str] | None:
    """Returns the statements with the edits made, or None if some edit cannot be made safely."""
    data = _parse(statements, version)
    if data is None:
        return None
    for edit in edits:
        proposals = rewriting.proposals(statements, edit, data)
        data = apply_edits(data, [edit])
        wanted = _comparable(data)
        for proposal in proposals:
            if _comparable(_parse(proposal, version) or {}) == wanted:
                statements = [statement for statement in proposal if statement]
                break
        else:
            return None
        if not statements:
            return None
    return statements


def _with_changes(
    statements: list[str], changes: Mapping[str, Any], additions: Sequence[AddEntries] = ()
) -> list[str] | None:
    """Makes the changes, and keeps a byte order mark at the very start if the text has one."""
    edits: list[Edit] = [
        RemoveKey(key_path(key)) if value is None else SetKey(key_path(key), value)
        for key, value in changes.items()
    ]
    edits += additions
    if not statements or not statements[0].startswith(_BYTE_ORDER_MARK):
        return edit_statements(statements, edits)
    unmarked_first = statements[0].removeprefix(_BYTE_ORDER_MARK)
    edited = edit_statements([unmarked_first, *statements[1:]], edits)
    if edited is None:
        return None
    marked_first = statements[0] if edited[0] is unmarked_first else _BYTE_ORDER_MARK + edited[0]
    return [marked_first, *edited[1:]]


def apply(text: str, changes: Mapping[str, Any]) -> str | None:
    """Returns the text with dotted keys set to new values, or None if that cannot be done safely.

    A value of None removes its key.
    """
    edited = _with_changes(list(syntax.statements(text)), changes)
    return None if edited is None else "".join(edited)


def unified(
    path: Path, changes: Mapping[str, Any], additions: Sequence[AddEntries] = ()
) -> bytes | None:
    """Returns a diff for `patch -p0` that does to a file what `apply` does to a text, or None.

    It also makes the additions to lists. The diff keeps every other byte of the file, even bytes
    that are not valid UTF-8.
    """
    if path.stat().st_size > MAX_BYTES:
        return None
    text = path.read_bytes().decode(errors="surrogateescape")
    original: list[str] = list(map(_UniqueString, syntax.statements(text)))
    edited = _with_changes(original, changes, additions)
    if edited is None:
        return None
    # A statement that is on both sides gets the same line objects on both.
    lines_by_id = {
        id(statement): list(map(_UniqueString, re.findall(r"[^\n]*\n|[^\n]+", statement)))
        for statement in (*original, *edited)
    }
    old_lines = [line for statement in original for line in lines_by_id[id(statement)]]
    new_lines = [line for statement in edited for line in lines_by_id[id(statement)]]
    name = f"{path}\t"  # The tab tells `patch` where a name with spaces ends.
    diff_lines = (
        line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"
        for line in difflib.unified_diff(old_lines, new_lines, fromfile=name, tofile=name)
    )
    return "".join(diff_lines).encode(errors="surrogateescape")
