"""Sizes the overhead of starting: building the first enclave, and loading the program's code.

Building adds and measures each page, so it takes time in proportion to the enclave's size, unless
pages are added on demand (EDMM). Where only a server's load was measured, there is no start-up.
"""

from collections.abc import Iterator

from ...core.statistics import Estimate
from ...core.units import GIB, PAGE_BYTES, counted, format_size, format_time
from ..observations.observed import EnclaveFacts, Observations
from ..observations.samples import Samples
from ..observations.tags import Tag
from ..observations.uses import Account, Claims, Use, Weighted
from ..result import Unjudged
from .cause import CauseDefinition

ID = "startup"
# The parts of this cause, to which stacks and counted events are charged.
BUILDING = Account(ID, "building")
EVICTING = Account(ID, "evicting")
LOADING = Account(ID, "loading")
HASHING = Account(ID, "hashing")
MANIFEST = Account(ID, "manifest")
PREHEATING = Account(ID, "preheating")
RECOMPILING = Account(ID, "recompiling")
RESERVING = Account(ID, "reserving", title="reserving memory for the language's runtime")


def is_loading(row: Samples) -> bool:
    """Tell whether the runtime is working for the dynamic linker or for an interpreter's imports."""
    return row.in_runtime and row.loads_code


def _describe_several(enclave: EnclaveFacts) -> str | None:
    """Return the number and the size of a host's enclaves, if it created more than one."""
    count = sum(enclave.counts_by_size.values())
    if count < 2:
        return None
    size, *other_sizes = {format_size(size_bytes) for size_bytes in enclave.counts_by_size}
    if other_sizes:
        size = f"{format_size(enclave.size_bytes or 0)} in all"
    return f"{counted(count, 'enclave')} of {size}"


def building_by_size(
    observations: Observations, *, enclaves: int, account: Account, rows: Weighted = ()
) -> Iterator[Use]:
    """Count the GiB that were built, for where the runtime did not report the time that it took."""
    enclave = observations.enclave
    if not enclave.size_bytes or enclave.edmm:
        return
    size = format_size(enclave.size_bytes)
    built = _describe_several(enclave) or f"{counted(enclaves, 'enclave')} of {size}"
    text = f"{built}, each GiB at {{cost}}"
    gib = Estimate.exact(enclaves * enclave.size_bytes / GIB)
    if account == BUILDING and enclave.may_be_untimed:
        gib = Estimate(0, gib.value, gib.value)
        text += "; nothing if the time was taken after the start (import --after-start)"
    yield Use(account=account, cost="build_gib", count=gib, rows=rows, text=text)


def evicting_by_size(
    observations: Observations, *, enclaves: int, account: Account, rows: Weighted = ()
) -> Iterator[Use]:
    """Count the pages that had to leave the EPC while an enclave larger than the EPC was built."""
    enclave, costs = observations.enclave, observations.costs
    epc_bytes = observations.machine.epc_bytes
    if enclave.edmm or not epc_bytes or "epc_eviction" not in costs:
        return
    counts_by_size = enclave.counts_by_size or {enclave.size_bytes or 0: 1}
    excess_bytes = sum(count * max(size - epc_bytes, 0) for size, count in counts_by_size.items())
    # A calibration builds an enclave of 1 GiB, so with a smaller EPC its cost includes evictions.
    if excess_bytes <= 0 or (costs.is_calibrated("build_gib") and epc_bytes < GIB):
        return
    pages = Estimate.exact(enclaves * excess_bytes / PAGE_BYTES)
    if account == EVICTING and enclave.may_be_untimed:
        pages = Estimate(0, pages.value, pages.value)
    text = (
        f"{format_size(excess_bytes)} of an enclave does not fit the EPC, "
        "and each such page is evicted at {cost}"
    )
    yield Use(account=account, cost="epc_eviction", count=pages, rows=rows, noun="page", text=text)


def claim(row: Samples, observations: Observations) -> Account | None:
    """Claim the stacks from before the program's own code runs, and those that load code later."""
    if observations.program.in_load:
        return None
    # Where the runtime reports every file's time as 0, Python rejects its .pyc files.
    if row.has(Tag.COMPILING) and row.in_python_import:
        return RECOMPILING
    if row.stack.phase != "startup" and not is_loading(row):
        return None
    if row.has(Tag.LANGUAGE_STARTING) and row.has(Tag.ZEROING):
        return RESERVING
    if row.has(Tag.PREHEATING):
        return PREHEATING
    if row.has(Tag.MANIFEST):
        return MANIFEST
    if row.has(Tag.FIRST_HASHING | Tag.TRUSTED_READ | Tag.CHECKING_LIBOS):
        return HASHING
    return LOADING


def uses(observations: Observations, claims: Claims) -> Iterator[Use]:
    """Count the building of the enclave and, where no samples show it, the rest of the start."""
    if observations.program.in_load:
        return
    enclave = observations.enclave
    if enclave.building:
        built = "the enclave"
        if enclave.size_bytes and not enclave.edmm:
            built = _describe_several(enclave) or format_size(enclave.size_bytes)
        text = f"{format_time(enclave.building.value)} building {built}"
        if peaks := enclave.needs or enclave.peaks:
            text += f", of which {format_size(peaks[0])} is reserved"
        yield Use(account=BUILDING, cost="", count=enclave.building, text=text)
    else:
        yield from building_by_size(observations, enclaves=1, account=BUILDING)
        yield from evicting_by_size(observations, enclaves=1, account=EVICTING)
    if not observations.stacks.time and "start" in observations.costs:
        yield Use(account=LOADING, cost="start", count=Estimate.exact(1))


def unjudged(observations: Observations) -> Unjudged | None:
    """Report the cause as not sized if neither the building's time nor its size is known."""
    enclave = observations.enclave
    can_price = enclave.building or (enclave.size_bytes and not enclave.edmm)
    return None if observations.program.in_load or can_price else observations.unjudged(ID)


CAUSE = CauseDefinition(id=ID, claim=claim, uses=uses, unjudged=unjudged)
