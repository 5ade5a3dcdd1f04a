"""Defines `Mistake`, which is what each check of a Gramine manifest reports."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from ..edits import Edit, KeyPath


@dataclass(frozen=True, kw_only=True)
class Mistake:
    """One thing that is wrong in a manifest, with the edits that correct it."""

    # This is the kind of mistake, such as "unknown_key". It is shown in the JSON report.
    id: str
    # This tells the user what is wrong, in whole sentences.
    text: str
    # There are no edits if only the user can decide what is right. Edits may hold secrets.
    edits: tuple[Edit, ...] = ()
    # This tells the user what the edits give up, such as speed or security.
    price: str = ""
    # This is True if the program does not start, and False if Gramine ignores the setting.
    refused: bool = True
    # If there are no edits, later checks treat the value at this path as unknown.
    invalid_path: KeyPath = ()

    # The checks leave the remaining fields empty, and `check.mistakes` fills them in.

    # The edits delete these settings, which the program may need. `lint --fix` does not make such
    # edits, but leaves them to the user.
    lost_settings: tuple[KeyPath, ...] = ()
    # These are the edits in the form that a report shows: dotted keys to set and to remove, without
    # any value that may be a secret.
    keys_to_set: dict[str, Any] = field(default_factory=dict)
    keys_to_remove: tuple[str, ...] = ()
