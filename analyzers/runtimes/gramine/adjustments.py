"""Adds up the changes that `tune` makes to the user's manifest and command."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from ....manifests import preloading
from ....manifests.manifest import Manifest
from ....manifests.preloading import Preload
from .tuning import EXITLESS, Candidate


@dataclass(frozen=True, kw_only=True)
class Adjustments:
    """All that differs from the user's own set-up. In the methods, `original` is their manifest."""

    changes: dict[str, Any] = field(default_factory=dict)  # as in a `Candidate`
    preloads: tuple[Preload, ...] = ()
    cpus: tuple[int, ...] = ()  # the command is pinned to these, if there are any

    def plus(self, candidate: Candidate) -> Adjustments:
        """Returns these with one more change. A library replaces an earlier one of its role."""
        preloads = self.preloads
        if new := candidate.preload:
            of_other_roles = [old for old in preloads if old.role != new.role]
            preloads = (*of_other_roles, new)
        cpus = candidate.cpus or self.cpus
        if candidate.changes.get(EXITLESS) and not self.changes.get(EXITLESS):
            cpus = ()  # They were chosen without room for the workers.
        return Adjustments(changes=self.changes | candidate.changes, preloads=preloads, cpus=cpus)

    def new_values(self, original: Manifest) -> dict[str, Any]:
        return self.changes | preloading.new_values(original, self.preloads)

    def new_entries(self, original: Manifest) -> dict[str, list[Any]]:
        return preloading.new_entries(original, self.preloads)

    def manifest_keys(self, original: Manifest) -> dict[str, Any]:
        """Returns the whole new value of every key that differs, also of the lists."""
        lists = {
            key: [*original.get(key, list[Any]()), *entries]
            for key, entries in self.new_entries(original).items()
        }
        return self.new_values(original) | lists
