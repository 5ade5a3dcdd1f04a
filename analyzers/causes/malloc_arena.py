"""glibc's arenas: 64 MiB for each thread, zeroed, and retried on every malloc if it does not fit."""

from collections.abc import Iterator
from dataclasses import replace

from ...core.units import KIB, MIB, PAGE_BYTES, format_size
from ..observations import paging
from ..observations.observed import Observations
from ..observations.runs import mean_of
from ..observations.samples import SYS_MMAP, SYS_MUNMAP, Samples
from ..observations.tags import Tag
from ..observations.uses import Account, Charge
from ..result import Unjudged
from . import first_touch
from .cause import CauseDefinition

ID = "malloc_arena"
CREATING = Account(ID, "creating")
WITHOUT_ARENA = Account(ID, "without_arena")
CONTENTION = Account(ID, "contention")

ARENA_BYTES = 64 * MIB
# glibc maps smaller blocks one by one only when the thread has no arena.
_MMAP_THRESHOLD_BYTES = 128 * KIB


def _is_blind(row: Samples) -> bool:
    """Whether malloc's frames are out of sight."""
    cut = row.lacks_callers and not any(f.owner == "application" and f.named for f in row.frames)
    return cut or not all(f.named for f in row.frames if f.module == "libc.so.6")


def claim(row: Samples, seen: Observations) -> Account | None:
    if not row.in_runtime:
        return None
    mapping = row.stack.syscall in (SYS_MMAP, SYS_MUNMAP)
    arena_sized = mapping and row.mean_request_bytes in (ARENA_BYTES, 2 * ARENA_BYTES)
    if row.has(Tag.ARENA_CREATING) or (arena_sized and _is_blind(row)):
        return CREATING
    if not row.has(Tag.ALLOCATING):
        return None
    if mapping and row.mean_request_bytes < _MMAP_THRESHOLD_BYTES:
        return WITHOUT_ARENA
    return CONTENTION if row.has(Tag.LIBC_LOCK) else None


def adjust(charges: list[Charge], seen: Observations) -> list[Charge]:
    """The program's data goes on to use pages that an arena was the first to touch, and would have
    touched them itself. Failed attempts also zero, so zeroing gives up no more than the faults do."""
    faults = next((c for c in charges if c.account == CREATING and c.was_sampled), None)
    needed, judged = mean_of(seen.runs.all, "without_arenas_bytes"), paging.judge(seen)
    if not (needed and judged and faults and faults.count) or seen.enclave.edmm:
        return charges
    pages = min(needed.value / PAGE_BYTES - (judged.touches.value - faults.count), faults.count)
    if pages <= 0:
        return charges
    share = pages / faults.count
    text = f"{format_size(pages * PAGE_BYTES)} of data in pages that malloc arenas touched first"
    less = f", less the {share:.0%} that data goes on to use" if round(share, 2) else ""

    def divided(charge: Charge) -> Iterator[Charge]:
        if (
            charge.account != CREATING
            or not (charge is faults or charge.sampled)
            or not charge.cpu.value
        ):
            yield charge
            return
        given = min(share, share * faults.cpu.value / charge.cpu.value)
        heir, said = (first_touch.FAULTS, text) if charge is faults else (first_touch.ZEROING, "")
        evidence = charge.evidence + less * (charge is faults)
        yield replace(charge, cpu=charge.cpu * (1 - given), evidence=evidence)
        yield replace(charge, account=heir, cpu=charge.cpu * given, evidence=said)

    return [part for charge in charges for part in divided(charge)]


def unjudged(seen: Observations) -> Unjudged | None:
    return None if seen.stacks.time or seen.program.threads == 1 else seen.unjudged(ID)


CAUSE = CauseDefinition(ID, claim=claim, unjudged=unjudged, adjust=adjust)
