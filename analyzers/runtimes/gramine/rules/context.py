"""What a rule of Gramine's may ask beside the budget."""

from collections.abc import Callable
from dataclasses import dataclass

from .....core.facts import Facts
from .....manifests.keys import Version
from .....manifests.manifest import Manifest
from .....manifests.redaction import UNRESOLVED
from ....advice.context import AdviceContext

VERBOSE_LEVELS = ("warning", "debug", "trace", "all")


@dataclass(frozen=True)
class GramineAdviceContext(AdviceContext):
    facts: Facts
    manifest: Manifest
    version: Version
    logged: Callable[[str], int]  # how often the log has a kind of message

    def knows(self, *keys: str) -> bool:
        """Whether these keys' values are known, if only as defaults."""
        has_manifest = self.facts.manifest is not None
        return has_manifest and all(self.manifest.find(key) != UNRESOLVED for key in keys)
