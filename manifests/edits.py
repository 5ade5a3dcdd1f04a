"""Changes to a manifest, and what they do to its data."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

Place = tuple[str | int, ...]


class SetKey(NamedTuple):
    place: Place
    value: Any


class Drop(NamedTuple):
    place: Place
    instead: Place = ()  # the key that it would have been moved to, were that not set already


class MoveKey(NamedTuple):
    place: Place
    to: Place


class Add(NamedTuple):
    """Entries for a list, which need not exist."""

    place: Place
    entries: list[Any]
    in_front: bool = False


Edit = SetKey | Drop | MoveKey | Add


def at(key: str) -> Place:
    return tuple(key.split("."))


def find(data: Any, place: Place) -> Any:
    for part in place:
        if isinstance(data, list) and isinstance(part, int):
            data = data[part] if part < len(data) else None
        else:
            data = data.get(part) if isinstance(data, dict) else None
    return data


def leaves(value: Any, place: Place = ()) -> Iterator[tuple[Place, Any]]:
    """Every value that is no table, and every empty table."""
    if isinstance(value, dict) and (value or not place):
        for name, inner in value.items():
            yield from leaves(inner, (*place, name))
    else:
        yield place, value


def _with(data: Any, place: Place, value: Any) -> Any:
    """A copy. None removes, and a table goes with its last key."""
    if not place:
        return value
    part, inner = place[0], _with(find(data, place[:1]), place[1:], value)
    if isinstance(part, int):
        return [*data[:part], {} if inner is None else inner, *data[part + 1 :]]
    table = (data if isinstance(data, dict) else {}) | {part: inner}
    return {name: one for name, one in table.items() if one is not None} or None


def applied(data: dict[str, Any], edits: Iterable[Edit]) -> dict[str, Any]:
    for edit in edits:
        old = find(data, edit.place)
        if isinstance(edit, MoveKey):
            data = _with(_with(data, edit.place, None), edit.to, old)
        elif isinstance(edit, Add):
            old = old if isinstance(old, list) else []
            data = _with(
                data, edit.place, edit.entries + old if edit.in_front else old + edit.entries
            )
        else:
            data = _with(data, edit.place, edit.value if isinstance(edit, SetKey) else None)
    return data or {}
