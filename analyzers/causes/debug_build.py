"""Recognises the overhead of the runtime's debugging aids.

These are its logging, and the calls out of the enclave (OCALLs) that only a debug build makes.
"""

from ..observations.observed import Observations
from ..observations.samples import Samples
from ..observations.tags import Tag
from ..observations.uses import Account
from ..result import Unjudged
from .cause import CauseDefinition

ID = "debug_build"
# The parts of this cause, to which stacks and counted events are charged.
DEBUG_OCALLS = Account(ID, "debug_ocalls")
LOGGING = Account(ID, "logging")


def claim(row: Samples, observations: Observations) -> Account | None:
    """Return the part of this cause that the stack belongs to, or None if it belongs to none."""
    if row.has(Tag.DEBUG_ONLY):
        return DEBUG_OCALLS
    return LOGGING if observations.enclave.logs and row.has(Tag.LOGGING) else None


def unjudged(observations: Observations) -> Unjudged | None:
    """Report the cause as not sized if something hints at it, and there are no time samples."""
    if ID in observations.findings.signs and not observations.stacks.time:
        return observations.unjudged(ID)
    return None


CAUSE = CauseDefinition(id=ID, claim=claim, unjudged=unjudged)
