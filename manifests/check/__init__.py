"""Mistakes in a manifest: what a version of Gramine refuses, and what it silently ignores.

Each check sees the manifest as the earlier ones would leave it, so one mistake is one finding.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ...core.secrets import REDACTED
from .. import redaction
from ..edits import Drop, MoveKey, SetKey, applied, find, leaves
from ..keys import Version
from ..manifest import Manifest
from ..redaction import UNRESOLVED
from ..syntax import dotted
from . import combinations, deletions, entries, names, outdated, prices, start, values
from .mistake import Mistake

__all__ = ["Mistake", "may_need_exinfo", "mistakes"]

_OF_NAMES = (names.misplaced, names.unknown, outdated.find_all)
_OF_VALUES = (values.find_all, entries.find_all, combinations.find_all, start.find_all)
_MOST_SHOWN_ENTRIES = 24


def may_need_exinfo(manifest: Manifest, version: Version) -> bool:
    """No mistake: it matters only to a program that has pages added when it first uses them."""
    return manifest.edmm and version >= (1, 8) and manifest.find("sgx.use_exinfo") in (None, False)


def mistakes(manifest: Manifest, version: Version) -> list[Mistake]:
    """In the order in which their edits apply."""
    named, renamed = _run(_OF_NAMES, manifest, version)
    others, _ = _run(_OF_VALUES, renamed, version)
    if ignored := [one for one in named if not one.refused and one.edits]:
        # Gramine does not see such a key. That is fatal if it needs it, and hides a bad value.
        def refusals(mended: list[Mistake]) -> set[str]:
            data = applied(manifest.data, (edit for one in mended for edit in one.edits))
            return {one.text for one in _run(_OF_VALUES, Manifest(data), version)[0] if one.refused}

        unavoidable = {one.text for one in others}
        for one in ignored:
            is_moved = any(not isinstance(edit, Drop) for edit in one.edits)
            if is_moved and refusals([n for n in named if n is not one]) - unavoidable:
                text = f"{one.text} As it is, the program does not start."
                named[named.index(one)] = replace(one, refused=True, text=text)
        seen = refusals([one for one in named if one.refused])
        others = [replace(one, refused=one.text in seen) for one in others]
    return named + others


def _run(checks: Any, manifest: Manifest, version: Version) -> tuple[list[Mistake], Manifest]:
    found = []
    for check in checks:
        current = Manifest(manifest.data)
        for mistake in check(current, version):
            before, current.data = current.data, applied(current.data, mistake.edits)
            shown = _shown(prices.added(mistake, before, current.data), before, current.data)
            lost = deletions.lost_settings(mistake, before, current.data)
            found.append(replace(shown, lost=lost))
            if mistake.place and not mistake.edits:
                current.data = applied(current.data, [SetKey(mistake.place, UNRESOLVED)])
        manifest = current
    return found, manifest


def _shown(mistake: Mistake, before: dict[str, Any], after: dict[str, Any]) -> Mistake:
    """A list is shown whole or not at all, since it replaces the one that is there."""
    changes, removed = {}, list[str]()
    for edit in mistake.edits:
        is_in_list = any(isinstance(part, int) for part in edit.place)
        if isinstance(edit, Drop | MoveKey) and not is_in_list:
            removed += (dotted(p) for p, _ in leaves(find(before, edit.place), edit.place))
        for place in _written(edit, is_in_list):
            name, value = dotted(place), find(after, place)
            if _is_public(name, value):
                changes[name] = value
            elif isinstance(value, list):
                return mistake
    return replace(mistake, set=changes, remove=tuple(n for n in removed if n not in changes))


def _written(edit: Any, is_in_list: bool) -> Iterator[tuple[str | int, ...]]:
    if isinstance(edit, MoveKey) and all(isinstance(part, str) for part in edit.to):
        yield edit.to
    elif is_in_list:
        yield edit.place[: [isinstance(part, int) for part in edit.place].index(True)]
    elif not isinstance(edit, Drop):
        yield edit.place


def _is_public(name: str, value: Any) -> bool:
    if isinstance(value, list) and len(value) > _MOST_SHOWN_ENTRIES:
        return False
    is_known = not any(mark in str(value) for mark in (UNRESOLVED, REDACTED))
    return is_known and not isinstance(value, dict) and redaction.keeps_value(name, value)
