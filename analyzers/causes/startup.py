"""Building the first enclave, and all that happens before the program's own code runs."""

from collections.abc import Iterator

from ...core.statistics import Estimate
from ...core.units import GIB, counted, format_size, format_time
from ..observations.observed import Observations
from ..observations.samples import Samples
from ..observations.tags import Tag
from ..observations.uses import Account, Claims, Use, Weighted
from ..result import Unjudged
from .cause import CauseDefinition

ID = "startup"
BUILDING = Account(ID, "building")
LOADING = Account(ID, "loading")
HASHING = Account(ID, "hashing")
MANIFEST = Account(ID, "manifest")
PREHEATING = Account(ID, "preheating")
RECOMPILING = Account(ID, "recompiling")
RESERVING = Account(ID, "reserving", "reserving memory for the language's runtime")


def is_loading(row: Samples) -> bool:
    """The runtime's work for the dynamic linker or for an interpreter's imports."""
    return row.in_runtime and row.loads_code


def building(
    seen: Observations, enclaves: int, account: Account, rows: Weighted = ()
) -> Iterator[Use]:
    """From the enclave's size, where the runtime did not report the time."""
    if (size_bytes := seen.enclave.size_bytes) and not seen.enclave.edmm:
        text = f"{counted(enclaves, 'enclave')} of {format_size(size_bytes)}, each GiB at {{cost}}"
        gib = Estimate.exact(enclaves * size_bytes / GIB)
        if account == BUILDING and seen.enclave.may_be_untimed:
            gib = Estimate(0, gib.value, gib.value)
            text += "; nothing if the time was taken after the start (import --after-start)"
        yield Use(account, "build_gib", gib, rows, text=text)


def claim(row: Samples, seen: Observations) -> Account | None:
    if seen.program.in_load:
        return None
    # Where every file's time is reported as 0, Python rejects its .pyc files.
    if row.has(Tag.COMPILING) and row.in_python_import:
        return RECOMPILING
    if row.stack.phase != "startup" and not is_loading(row):
        return None
    if row.has(Tag.LANGUAGE_STARTING) and row.has(Tag.ZEROING):
        return RESERVING
    if row.has(Tag.PREHEATING | Tag.MANIFEST):
        return PREHEATING if row.has(Tag.PREHEATING) else MANIFEST
    return (
        HASHING if row.has(Tag.FIRST_HASHING | Tag.TRUSTED_READ | Tag.CHECKING_LIBOS) else LOADING
    )


def uses(seen: Observations, claims: Claims) -> Iterator[Use]:
    if seen.program.in_load:
        return
    enclave = seen.enclave
    if enclave.building:
        what = (
            format_size(enclave.size_bytes)
            if enclave.size_bytes and not enclave.edmm
            else "the enclave"
        )
        text = f"{format_time(enclave.building.value)} building {what}"
        text += f", of which {format_size(enclave.peaks[0])} is used" if enclave.peaks else ""
        yield Use(BUILDING, "", enclave.building, text=text)
    else:
        yield from building(seen, 1, BUILDING)
    if not seen.stacks.time and "start" in seen.costs:
        yield Use(LOADING, "start", Estimate.exact(1))


def unjudged(seen: Observations) -> Unjudged | None:
    sized = seen.enclave.building or (seen.enclave.size_bytes and not seen.enclave.edmm)
    return None if seen.program.in_load or sized else seen.unjudged(ID)


CAUSE = CauseDefinition(ID, claim=claim, uses=uses, unjudged=unjudged)
