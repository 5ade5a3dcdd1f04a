"""Describes edits of a Gramine manifest as values, and applies them to its parsed TOML data.

The data is nested dictionaries and lists, and is never changed in place. To make the same edits in
the text of a file, see `patch`.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

# The names and list indexes that lead to a value: fs.mounts[2].uri is ("fs", "mounts", 2, "uri").
KeyPath = tuple[str | int, ...]


class SetKey(NamedTuple):
    """Gives a key a value, and creates the key if it is absent."""

    path: KeyPath
    value: Any


class RemoveKey(NamedTuple):
    """Removes a key with its value."""

    path: KeyPath
    # If the key is removed only because the key that it should be renamed to is set already, this
    # is the path of that other key.
    superseded_by: KeyPath = ()


class MoveKey(NamedTuple):
    """Renames a key, and keeps its value."""

    path: KeyPath
    destination: KeyPath


class AddEntries(NamedTuple):
    """Adds entries to a list, and creates the list if it is absent."""

    path: KeyPath
    entries: list[Any]
    in_front: bool = False


Edit = SetKey | RemoveKey | MoveKey | AddEntries


def key_path(dotted_key: str) -> KeyPath:
    """Splits a key such as "sgx.debug" at its dots."""
    return tuple(dotted_key.split("."))


def value_at(data: Any, path: KeyPath) -> Any:
    """Returns the value that the path leads to, or None if there is none."""
    for part in path:
        if isinstance(data, dict):
            data = data.get(part)
        elif isinstance(data, list) and isinstance(part, int) and part < len(data):
            data = data[part]
        else:
            return None
    return data


def leaves(value: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Yields the path and the value of everything in nested tables that has no keys of its own.

    A list is one leaf, and so is an empty table. `path` is where `value` itself lies.
    """
    if isinstance(value, dict) and (value or not path):
        for name, child in value.items():
            yield from leaves(child, (*path, name))
    else:
        yield path, value


def _with_value(data: Any, path: KeyPath, value: Any) -> Any:
    """Returns a copy of the data with a value at the path.

    A value of None removes the key. A table that loses its last key is removed as well, except
    that an entry of a list stays as an empty table, so that later indexes still hold.
    """
    if not path:
        return value
    first = path[0]
    child = _with_value(value_at(data, (first,)), path[1:], value)
    if isinstance(first, int):
        entry = {} if child is None else child
        return [*data[:first], entry, *data[first + 1 :]]
    table = dict(data) if isinstance(data, dict) else {}
    if child is None:
        table.pop(first, None)
    else:
        table[first] = child
    return table if table else None


def apply_edits(data: dict[str, Any], edits: Iterable[Edit]) -> dict[str, Any]:
    """Returns a copy of a manifest's data with the edits made in order."""
    for edit in edits:
        old_value = value_at(data, edit.path)
        if isinstance(edit, SetKey):
            data = _with_value(data, edit.path, edit.value)
        elif isinstance(edit, RemoveKey):
            data = _with_value(data, edit.path, None)
        elif isinstance(edit, MoveKey):
            data = _with_value(data, edit.path, None)
            data = _with_value(data, edit.destination, old_value)
        else:
            old_entries = old_value if isinstance(old_value, list) else []
            entries = edit.entries + old_entries if edit.in_front else old_entries + edit.entries
            data = _with_value(data, edit.path, entries)
    return data or {}
