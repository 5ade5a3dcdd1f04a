"""Logging, and the OCALLs that only a debug build of the runtime makes."""

from ..observations.observed import Observations
from ..observations.samples import Samples
from ..observations.tags import Tag
from ..observations.uses import Account
from ..result import Unjudged
from .cause import CauseDefinition

ID = "debug_build"
DEBUG_OCALLS = Account(ID, "debug_ocalls")
LOGGING = Account(ID, "logging")


def claim(row: Samples, seen: Observations) -> Account | None:
    if row.has(Tag.DEBUG_ONLY):
        return DEBUG_OCALLS
    return LOGGING if seen.enclave.logs and row.has(Tag.LOGGING) else None


def unjudged(seen: Observations) -> Unjudged | None:
    return seen.unjudged(ID) if ID in seen.findings.signs and not seen.stacks.time else None


CAUSE = CauseDefinition(ID, claim=claim, unjudged=unjudged)
