"""Checks a manifest for keys that no version of Gramine has.

Such a key is misspelt, is made up, or stands below the wrong [table] header.
"""

from __future__ import annotations

import difflib
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from .. import keys
from ..edits import Edit, KeyPath, MoveKey, RemoveKey, key_path, leaves, value_at
from ..formatting import dotted_name
from ..keys import Version
from ..manifest import Manifest
from ..syntax import SECTIONS
from .mistake import Mistake

_MAX_KEYS_IN_A_MESSAGE = 4
# This ratio of difflib's is low, since a guess at a table counts only if the key is in it too.
_MIN_TABLE_SIMILARITY = 0.6


def how_gramine_reacts(version: Version, subject: str = "it") -> str:
    """Returns a clause on what this version does with a key that it does not know."""
    if version >= keys.FIRST_WITH_SCHEMA:
        return f"gramine-manifest refuses {subject}"
    major, minor = version
    return f"Gramine {major}.{minor} ignores {subject}"


def format_keys(paths: list[KeyPath]) -> str:
    """Names the first few keys for a message, and counts the rest."""
    text = ", ".join(map(dotted_name, paths[:_MAX_KEYS_IN_A_MESSAGE]))
    if len(paths) > _MAX_KEYS_IN_A_MESSAGE:
        text += f" and {len(paths) - _MAX_KEYS_IN_A_MESSAGE} more"
    return text


def move_or_remove(manifest: Manifest, path: KeyPath, *, destination: KeyPath) -> Edit:
    """Returns an edit that renames a key, or that removes it if the destination is set already."""
    if value_at(manifest.data, destination) is None:
        return MoveKey(path, destination=destination)
    return RemoveKey(path, superseded_by=destination)


def _pronoun(paths: list[KeyPath]) -> str:
    return "it" if len(paths) == 1 else "them"


def _is_known(path: KeyPath) -> bool:
    """Says whether a path is that of a known table or key, or leads into a known key's value."""
    if path in keys.known_tables():
        return True
    return any(keys.lookup(dotted_name(path[:length])) for length in range(1, len(path) + 1))


def _nested_full_keys(container: Any, path: KeyPath) -> Iterator[tuple[KeyPath, KeyPath]]:
    """Finds complete keys, such as sgx.debug, that lie inside another table.

    Yields the path of the table and the key. `container` is the table or list at `path`.
    """
    children = container.items() if isinstance(container, dict) else enumerate(container)
    for name, child in children:
        is_list_of_tables = isinstance(child, list) and bool(child) and isinstance(child[-1], dict)
        if path and name in SECTIONS and isinstance(child, dict):
            yield from ((path, key) for key, _ in leaves(child, (name,)) if _is_known(key))
        elif isinstance(child, dict) or is_list_of_tables:
            yield from _nested_full_keys(child, (*path, name))


def misplaced_keys(manifest: Manifest, version: Version) -> Iterator[Mistake]:
    """Finds dotted keys below a [table] header, which TOML takes for keys inside that table."""
    keys_by_table: dict[KeyPath, list[KeyPath]] = defaultdict(list)
    for table, key in _nested_full_keys(manifest.data, ()):
        keys_by_table[table].append(key)
    for table, misplaced in keys_by_table.items():
        pronoun = _pronoun(misplaced)
        header = dotted_name(tuple(part for part in table if isinstance(part, str)))
        yield Mistake(
            id="unknown_key",
            text=f"The header of {header} stands above {format_keys(misplaced)}, so "
            f"{how_gramine_reacts(version, pronoun)}. Move {pronoun} above the first [table] "
            "header.",
            edits=tuple(
                move_or_remove(manifest, table + key, destination=key) for key in misplaced
            ),
            # Every version reads all that is in loader.env, and refuses what is no variable.
            refused=version >= keys.FIRST_WITH_SCHEMA or table == ("loader", "env"),
        )


def _first_unknown_part(path: KeyPath) -> int:
    """Returns the index of the first name in an unknown key that is not a known table's."""
    return next(index for index in range(len(path)) if path[: index + 1] not in keys.known_tables())


def _guess_meant_key(path: KeyPath, version: Version) -> KeyPath | None:
    """Returns the known key that an unknown one was probably meant to be, if there is one.

    That may be a key which Gramine has since renamed. A later check then gives it its new name.
    """
    index = _first_unknown_part(path)
    parent = path[:index]
    rest = path[index + 1 :]
    if rest:
        # The name of a table is unknown. It may be misspelt, or belong in another section, as
        # sgx.ioctl_structs became sys.ioctl_structs.
        siblings = sorted(str(table[-1]) for table in keys.known_tables() if table[:-1] == parent)
        similar_names = difflib.get_close_matches(
            str(path[index]), siblings, n=3, cutoff=_MIN_TABLE_SIMILARITY
        )
        guesses = [(*parent, name, *rest) for name in similar_names]
        guesses += [(section, *path[1:]) for section in SECTIONS]
        for guess in guesses:
            if keys.lookup(dotted_name(guess)):
                return guess
    current_keys = [name for name, spec in keys.known_keys().items() if spec.works_in(version)]
    renamed_keys = [name for name, spec in keys.known_keys().items() if spec.replaced_by]
    meant_key = keys.probably_meant(dotted_name(path), current_keys + renamed_keys)
    return key_path(meant_key) if meant_key else None


def unknown_keys(manifest: Manifest, version: Version) -> Iterator[Mistake]:
    """Finds misspelt and made-up keys. All the keys of an unknown table are one mistake."""
    groups: dict[KeyPath, list[KeyPath]] = defaultdict(list)
    for path, _ in leaves(manifest.data):
        if not _is_known(path):
            groups[path[: _first_unknown_part(path) + 1]].append(path)
    for paths in groups.values():
        edits: list[Edit] = []
        meant_keys: list[KeyPath] = []
        for path in paths:
            meant_key = _guess_meant_key(path, version)
            if meant_key is None:
                edits.append(RemoveKey(path))
                continue
            if meant_key in meant_keys:  # An earlier key of this group takes that name.
                edits.append(RemoveKey(path, superseded_by=meant_key))
            else:
                edits.append(move_or_remove(manifest, path, destination=meant_key))
            meant_keys.append(meant_key)

        reaction = how_gramine_reacts(version, _pronoun(paths))
        text = f"There is no key {format_keys(paths)}, so {reaction}."
        if destinations := [edit.destination for edit in edits if isinstance(edit, MoveKey)]:
            text += f" Did you mean {format_keys(destinations)}?"
        elif meant_keys:
            text += f" {format_keys(meant_keys)} is set already, and keeps its value."
        yield Mistake(
            id="unknown_key",
            text=text,
            edits=tuple(edits),
            refused=version >= keys.FIRST_WITH_SCHEMA,
        )
