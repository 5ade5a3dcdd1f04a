"""Keys that no Gramine has: misspelt, made up, or below the wrong table header."""

from __future__ import annotations

import difflib
import functools
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from .. import keys
from ..edits import Drop, Edit, MoveKey, Place, at, find, leaves
from ..keys import Version
from ..manifest import Manifest
from ..syntax import SECTIONS, dotted
from .mistake import Mistake

_MOST_NAMED = 4
_CLOSE_SPELLING = 0.6  # of a table's name, where its keys must fit too


def fate(version: Version, it: str = "it") -> str:
    """Of a key that this version does not have."""
    if version >= keys.FIRST_WITH_SCHEMA:
        return f"gramine-manifest refuses {it}"
    return "Gramine {}.{} ignores ".format(*version) + it


def listed(places: list[Place]) -> str:
    more = len(places) - _MOST_NAMED
    return ", ".join(map(dotted, places[:_MOST_NAMED])) + f" and {more} more" * (more > 0)


def moved(manifest: Manifest, place: Place, to: Place) -> Edit:
    """A value that is there already is never overwritten."""
    return MoveKey(place, to) if find(manifest.data, to) is None else Drop(place, instead=to)


@functools.cache
def _tables() -> set[Place]:
    return {at(name)[:end] for name in keys.table() for end in range(1, name.count(".") + 1)}


def _is_known(place: Place) -> bool:
    """Also if it is inside a known key, or is a table, whatever its value."""
    names = [dotted(place[:end]) for end in range(1, len(place) + 1)]
    return place in _tables() or any(map(keys.lookup, names))


def _strays(value: Any, place: Place) -> Iterator[tuple[Place, Place]]:
    """Each key that begins with a section's name inside a table, and that table."""
    inner = value.items() if isinstance(value, dict) else enumerate(value)
    for name, one in inner:
        if place and name in SECTIONS and isinstance(one, dict):
            yield from ((place, key) for key, _ in leaves(one, (name,)) if _is_known(key))
        elif isinstance(one, dict) or (isinstance(one, list) and one and isinstance(one[-1], dict)):
            yield from _strays(one, (*place, name))


def misplaced(manifest: Manifest, version: Version) -> Iterator[Mistake]:
    """A dotted key below a [table] header gets that header's name in front."""
    by_table: dict[Place, list[Place]] = defaultdict(list)
    for table, key in _strays(manifest.data, ()):
        by_table[table].append(key)
    for table, found in by_table.items():
        it = "it" if len(found) == 1 else "them"
        name = dotted(tuple(part for part in table if isinstance(part, str)))
        yield Mistake(
            "unknown_key",
            f"The header of {name} stands above {listed(found)}, so {fate(version, it)}. Move "
            f"{it} above the first [table] header.",
            tuple(moved(manifest, (*table, *key), key) for key in found),
            refused=version >= keys.FIRST_WITH_SCHEMA or table == ("loader", "env"),
        )


def _meant(place: Place, unknown_at: int, version: Version) -> Place | None:
    """Keys of this version come first. An older one is migrated in its turn."""
    parent, name, rest = place[:unknown_at], str(place[unknown_at]), place[unknown_at + 1 :]
    tables = [str(table[-1]) for table in _tables() if table[:-1] == parent]
    for table in (
        difflib.get_close_matches(name, sorted(tables), 3, _CLOSE_SPELLING) if rest else ()
    ):
        if keys.lookup(dotted((*parent, table, *rest))):
            return (*parent, table, *rest)
    for section in SECTIONS if rest else ():  # as sgx.ioctl_structs became sys.ioctl_structs
        if keys.lookup(dotted((section, *place[1:]))):
            return (section, *place[1:])
    current = [name for name, key in keys.table().items() if key.works_in(version)]
    older = [name for name, key in keys.table().items() if key.renamed]
    found = keys.probably_meant(dotted(place), current + older)
    return at(found) if found else None


def unknown(manifest: Manifest, version: Version) -> Iterator[Mistake]:
    """All the keys of a table that does not exist are one mistake."""
    groups: dict[Place, list[Place]] = defaultdict(list)
    for place, _ in leaves(manifest.data):
        if not _is_known(place):
            end = next(n for n in range(1, len(place) + 1) if place[:n] not in _tables())
            groups[place[:end]].append(place)
    for table, places in groups.items():
        meant = {place: _meant(place, len(table) - 1, version) for place in places}
        first = {to: place for place, to in reversed(meant.items())}
        edits = tuple(
            moved(manifest, place, to)
            if to and first[to] == place
            else Drop(place, instead=to or ())
            for place, to in meant.items()
        )
        text = f"There is no key {listed(places)}, so {fate(version, 'it' if len(places) == 1 else 'them')}."
        if targets := [edit.to for edit in edits if isinstance(edit, MoveKey)]:
            text += f" Did you mean {listed(targets)}?"
        elif taken := list(filter(None, meant.values())):
            text += f" {listed(taken)} is set already, and keeps its value."
        yield Mistake("unknown_key", text, edits, refused=version >= keys.FIRST_WITH_SCHEMA)
