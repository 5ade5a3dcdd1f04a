"""Finds the edits that would delete a setting which the program may need.

`--fix` deletes a key only if it is known to do nothing, or if another key does its work.
"""

from __future__ import annotations

from pathlib import PurePath
from typing import Any

from ..edits import Drop, Place, at, find
from ..syntax import dotted
from .mistake import Mistake

_LIBOS_NAMES = ("libsysdb.so", "gramine.libos", "graphene.libos")


def _is_superseded(name: str, value: Any, after: dict[str, Any]) -> bool:
    """Says whether a key from before Gramine 1.4 can go without a change to the program."""
    entrypoint = find(after, at("libos.entrypoint"))
    if name == "loader.exec":
        return entrypoint is not None
    if name == "loader.preload":
        return all(any(libos in uri for libos in _LIBOS_NAMES) for uri in str(value).split(","))
    if name == "loader.argv0_override":
        # Without it, the program's own name is that of the entry point, unless these give one.
        has_argv = any(find(after, at(key)) for key in ("loader.argv", "loader.argv_src_file"))
        return has_argv or PurePath(str(value)).name == PurePath(str(entrypoint)).name
    return True


def _is_lost(mistake: Mistake, edit: Drop, before: dict[str, Any], after: dict[str, Any]) -> bool:
    value = find(before, edit.place)
    if edit.instead:
        kept = find(after, edit.instead)
        if isinstance(value, list):
            return not isinstance(kept, list) or any(entry not in kept for entry in value)
        return isinstance(value, dict) and value != kept
    if mistake.id == "unknown_key":
        return value not in ({}, [], "")
    if mistake.id == "key_too_new":
        return value is not False and edit.place != at("loader.entrypoint.sha256")
    return not _is_superseded(dotted(edit.place), value, after)


def lost_settings(
    mistake: Mistake, before: dict[str, Any], after: dict[str, Any]
) -> tuple[Place, ...]:
    drops = (edit for edit in mistake.edits if isinstance(edit, Drop))
    return tuple(edit.place for edit in drops if _is_lost(mistake, edit, before, after))
