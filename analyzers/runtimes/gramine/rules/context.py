"""Adds Gramine's manifest, version and log to what a rule that makes advice can ask about."""

from collections.abc import Callable
from dataclasses import dataclass

from .....core.facts import Facts
from .....manifests.keys import Version
from .....manifests.manifest import Manifest
from .....manifests.redaction import UNRESOLVED
from ....advice.context import AdviceContext
from ....result import Memory

# At these values of loader.log_level, Gramine logs more than errors.
VERBOSE_LEVELS = ("warning", "debug", "trace", "all")


@dataclass(frozen=True)
class GramineAdviceContext(AdviceContext):
    """All that a rule knows about a program that runs under Gramine."""

    # This is the recording's own description of the command, the machine and the runs.
    facts: Facts
    # If the recording has no manifest, this is an empty one, which gives Gramine's defaults.
    manifest: Manifest
    version: Version
    # This returns how often Gramine's log has a kind of message, such as "out_of_memory".
    logged: Callable[[str], int]
    # This has owners only if memory was recorded.
    memory: Memory

    @property
    def has_manifest(self) -> bool:
        return self.facts.manifest is not None

    def knows_setting(self, key: str) -> bool:
        """Says whether a key's value is known, if only because it is left at its default.

        It is not known without a manifest, or if a variable of a template decides it.
        """
        return self.has_manifest and self.manifest.find(key) != UNRESOLVED
