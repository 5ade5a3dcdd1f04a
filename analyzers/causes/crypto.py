"""Hashing trusted files, and encrypting files and pipes."""

from ..observations.observed import Observations
from ..observations.samples import Samples
from ..observations.tags import Tag
from ..observations.uses import Account
from .cause import CauseDefinition

ID = "crypto"
FIRST_HASHING = Account(ID, "first_hashing")
TRUSTED_READS = Account(ID, "trusted_reads")
ENCRYPTED_FILES = Account(ID, "encrypted_files")
PIPES = Account(ID, "pipes")


def claim(row: Samples, seen: Observations) -> Account | None:
    if row.has(Tag.FIRST_HASHING | Tag.TRUSTED_READ):
        return FIRST_HASHING if row.has(Tag.FIRST_HASHING) else TRUSTED_READS
    if row.has(Tag.ENCRYPTED_FILE):
        return ENCRYPTED_FILES
    return PIPES if row.has(Tag.PIPE) else None


CAUSE = CauseDefinition(ID, claim=claim)
