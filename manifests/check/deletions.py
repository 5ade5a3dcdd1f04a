"""Finds out whether correcting a mistake in a manifest would delete a setting that may be needed.

`sgxprof lint --fix` deletes a key only if it is known to do nothing, or if another key does its
work. Throughout, `before` and `after` are the manifest's data without and with the correction.
"""

from __future__ import annotations

from pathlib import PurePath
from typing import Any

from ..edits import KeyPath, RemoveKey, key_path, value_at
from ..formatting import dotted_name
from ..manifest import Manifest
from .mistake import Mistake

# A URI with one of these in it names the library OS, which is Gramine's code inside the enclave.
_LIBOS_NAMES = ("libsysdb.so", "gramine.libos", "graphene.libos")


def lost_settings(
    mistake: Mistake, *, before: dict[str, Any], after: dict[str, Any]
) -> tuple[KeyPath, ...]:
    """Returns the keys that the mistake's edits remove, although the program may need them."""
    return tuple(
        edit.path
        for edit in mistake.edits
        if isinstance(edit, RemoveKey) and _is_lost(mistake, edit, before=before, after=after)
    )


def _is_lost(
    mistake: Mistake, removal: RemoveKey, *, before: dict[str, Any], after: dict[str, Any]
) -> bool:
    value = value_at(before, removal.path)
    if removal.superseded_by:
        # Another key replaces this one. It may override a single value. But the entries of a list
        # or a table were probably meant to be kept, so the other key must have them all.
        kept = value_at(after, removal.superseded_by)
        if isinstance(value, list):
            return not isinstance(kept, list) or any(entry not in kept for entry in value)
        return isinstance(value, dict) and value != kept
    if mistake.id == "unknown_key":
        return value not in ({}, [], "")
    if mistake.id == "key_too_new":
        # An older Gramine computes the hash of its library OS by itself.
        return value is not False and removal.path != key_path("loader.entrypoint.sha256")
    return not _can_be_removed(dotted_name(removal.path), value, Manifest(after))


def _can_be_removed(dotted_key: str, value: Any, corrected: Manifest) -> bool:
    """Says whether a key can go without a change to the program.

    The keys that get here are outdated or have no effect. Three of them, from before Gramine 1.4,
    can go only if newer keys in the manifest do their work.
    """
    entrypoint = corrected.find("libos.entrypoint")
    if dotted_key == "loader.exec":
        return entrypoint is not None
    if dotted_key == "loader.preload":
        return all(any(name in uri for name in _LIBOS_NAMES) for uri in str(value).split(","))
    if dotted_key == "loader.argv0_override":
        # Without this key, argv[0] is the entry point's name, unless the manifest gives arguments.
        if corrected.find("loader.argv") or corrected.find("loader.argv_src_file"):
            return True
        return PurePath(str(value)).name == PurePath(str(entrypoint)).name
    return True
