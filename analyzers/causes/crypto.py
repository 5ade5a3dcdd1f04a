"""Recognises the overhead of the runtime's cryptography.

Gramine hashes a trusted file when it is first opened, and checks each piece again when it is read. It
encrypts the files of encrypted mounts, and all that goes through a pipe.
"""

from ..observations.observed import Observations
from ..observations.samples import Samples
from ..observations.tags import Tag
from ..observations.uses import Account
from .cause import CauseDefinition

ID = "crypto"
# The parts of this cause, to which stacks and counted events are charged.
FIRST_HASHING = Account(ID, "first_hashing")
TRUSTED_READS = Account(ID, "trusted_reads")
ENCRYPTED_FILES = Account(ID, "encrypted_files")
PIPES = Account(ID, "pipes")


def claim(row: Samples, observations: Observations) -> Account | None:
    """Return the part of this cause that the stack belongs to, or None if it belongs to none."""
    if row.has(Tag.FIRST_HASHING):
        return FIRST_HASHING
    if row.has(Tag.TRUSTED_READ):
        return TRUSTED_READS
    if row.has(Tag.ENCRYPTED_FILE):
        return ENCRYPTED_FILES
    return PIPES if row.has(Tag.PIPE) else None


CAUSE = CauseDefinition(id=ID, claim=claim)
