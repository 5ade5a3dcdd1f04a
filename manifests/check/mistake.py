"""One mistake in a manifest, with the edits that mend it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from ..edits import Edit, Place


@dataclass(frozen=True)
class Mistake:
    id: str
    text: str
    edits: tuple[Edit, ...] = ()  # none if only the user can decide; they may hold secrets
    price: str = ""  # what the edits give up
    refused: bool = True  # or else Gramine ignores it
    place: Place = ()  # of a value on which later checks must not rely
    # The settings that the edits delete and the program may need. --fix leaves these to the user.
    lost: tuple[Place, ...] = ()
    # The edits as advice shows them.
    set: dict[str, Any] = field(default_factory=dict)
    remove: tuple[str, ...] = ()
