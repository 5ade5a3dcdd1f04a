"""Finds the mistakes in a manifest: what a version of Gramine refuses, or silently ignores.

The checks run in order, those of the keys' names before those of their values. Each check sees the
manifest as it would be once the earlier mistakes are corrected, so no mistake is reported twice.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from ...core.secrets import REDACTED
from .. import redaction
from ..edits import Edit, KeyPath, MoveKey, RemoveKey, SetKey, apply_edits, leaves, value_at
from ..formatting import dotted_name
from ..keys import Version
from ..manifest import Manifest
from ..redaction import UNRESOLVED
from . import combinations, deletions, entries, names, outdated, prices, start, values
from .mistake import Mistake

__all__ = ["Mistake", "may_need_exinfo", "mistakes"]

# A check is a generator. After it yields a mistake, the manifest that it was given has that mistake
# corrected, so it must read again whatever the edits may have changed.
_Check = Callable[[Manifest, Version], Iterable[Mistake]]
_NAME_CHECKS: tuple[_Check, ...] = (names.misplaced_keys, names.unknown_keys, outdated.find_all)
_VALUE_CHECKS: tuple[_Check, ...] = (
    values.find_all,
    entries.find_all,
    combinations.find_all,
    start.find_all,
)
# A report does not print a corrected list that is longer than this.
_MAX_SHOWN_ENTRIES = 24


def may_need_exinfo(manifest: Manifest, version: Version) -> bool:
    """Says whether the manifest adds pages at run time (EDMM), but lacks sgx.use_exinfo.

    That is not a mistake in itself. It matters only to a program whose pages Gramine adds at their
    first use, for which Gramine needs the address of the page fault.
    """
    return manifest.edmm and version >= (1, 8) and manifest.find("sgx.use_exinfo") in (None, False)


def mistakes(manifest: Manifest, version: Version) -> list[Mistake]:
    """Returns all the mistakes in a manifest, in the order in which their edits must be made."""
    name_mistakes, with_right_names = _run_checks(_NAME_CHECKS, manifest, version)
    value_mistakes, _ = _run_checks(_VALUE_CHECKS, with_right_names, version)
    if not any(mistake.edits and not mistake.refused for mistake in name_mistakes):
        return name_mistakes + value_mistakes

    # Gramine ignores some key because its name is wrong. That has two consequences.
    def refusals_after(corrected: Iterable[Mistake]) -> set[str]:
        """Returns the texts of the fatal mistakes in values, if only these names are corrected."""
        edits = (edit for mistake in corrected for edit in mistake.edits)
        partly_corrected = Manifest(apply_edits(manifest.data, edits))
        remaining, _ = _run_checks(_VALUE_CHECKS, partly_corrected, version)
        return {mistake.text for mistake in remaining if mistake.refused}

    # First, the wrong name is fatal after all if Gramine cannot start without that key.
    unrelated_texts = {mistake.text for mistake in value_mistakes}
    for index, mistake in enumerate(name_mistakes):
        if mistake.refused or all(isinstance(edit, RemoveKey) for edit in mistake.edits):
            continue
        all_others = name_mistakes[:index] + name_mistakes[index + 1 :]
        if refusals_after(all_others) - unrelated_texts:
            text = f"{mistake.text} As it is, the program does not start."
            name_mistakes[index] = replace(mistake, refused=True, text=text)

    # Second, a wrong value is not fatal while Gramine ignores its key.
    fatal_texts = refusals_after(mistake for mistake in name_mistakes if mistake.refused)
    return name_mistakes + [
        replace(mistake, refused=mistake.text in fatal_texts) for mistake in value_mistakes
    ]


def _run_checks(
    checks: Iterable[_Check], manifest: Manifest, version: Version
) -> tuple[list[Mistake], Manifest]:
    """Returns the mistakes that the checks find, and a copy of the manifest with them corrected."""
    completed_mistakes = []
    corrected = Manifest(manifest.data)
    for check in checks:
        for mistake in check(corrected, version):
            before = corrected.data
            after = apply_edits(before, mistake.edits)
            completed = replace(
                _with_shown_changes(mistake, before=before, after=after),
                price=prices.full_price(mistake, before=before, after=after),
                lost_settings=deletions.lost_settings(mistake, before=before, after=after),
            )
            completed_mistakes.append(completed)
            if mistake.invalid_path and not mistake.edits:
                after = apply_edits(after, [SetKey(mistake.invalid_path, UNRESOLVED)])
            corrected.data = after
    return completed_mistakes, corrected


def _with_shown_changes(
    mistake: Mistake, *, before: dict[str, Any], after: dict[str, Any]
) -> Mistake:
    """Fills in the keys that a report tells the user to set and to remove.

    `before` and `after` are the manifest's data without and with the mistake's edits.
    """
    keys_to_set = {}
    removed_keys: list[str] = []
    for edit in mistake.edits:
        if isinstance(edit, RemoveKey | MoveKey) and not _enclosing_list(edit.path):
            removed = leaves(value_at(before, edit.path), edit.path)
            removed_keys += (dotted_name(path) for path, _ in removed)
        if written_path := _written_path(edit):
            name = dotted_name(written_path)
            value = value_at(after, written_path)
            if _can_be_shown(name, value):
                keys_to_set[name] = value
            elif isinstance(value, list):
                # A list replaces the one that is there, so a part of it would lose entries. The
                # other edits make no sense without it, and none is shown.
                return mistake
    keys_to_remove = tuple(name for name in removed_keys if name not in keys_to_set)
    return replace(mistake, keys_to_set=keys_to_set, keys_to_remove=keys_to_remove)


def _enclosing_list(path: KeyPath) -> KeyPath | None:
    """Returns the path of the outermost list that a path leads into, if it leads into one."""
    for length, part in enumerate(path):
        if isinstance(part, int):
            return path[:length]
    return None


def _written_path(edit: Edit) -> KeyPath | None:
    """Returns the key that has a new value after an edit. Inside a list, that is the whole list."""
    if isinstance(edit, MoveKey) and not _enclosing_list(edit.destination):
        return edit.destination
    if list_path := _enclosing_list(edit.path):
        return list_path
    return None if isinstance(edit, RemoveKey) else edit.path


def _can_be_shown(dotted_key: str, value: Any) -> bool:
    """Says whether a value is short, is known in full, and is no secret."""
    if isinstance(value, dict) or (isinstance(value, list) and len(value) > _MAX_SHOWN_ENTRIES):
        return False
    if UNRESOLVED in str(value) or REDACTED in str(value):
        return False
    return redaction.keeps_value(dotted_key, value)
