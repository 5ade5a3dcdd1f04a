"""Recognises the overhead of glibc's malloc arenas.

glibc gives each thread an arena of 64 MiB to allocate from. Outside an enclave that is only address
space, but inside, all of it is zeroed. If it does not fit, glibc tries again at every malloc, and then
maps that one block by itself.
"""

from dataclasses import replace

from ...core.units import KIB, MIB, PAGE_BYTES, format_size
from ..observations import paging
from ..observations.observed import Observations
from ..observations.runs import mean_of
from ..observations.samples import Samples
from ..observations.tags import Tag
from ..observations.uses import Account, Charge
from ..result import Unjudged
from . import first_touch
from .cause import CauseDefinition

ID = "malloc_arena"
# The parts of this cause, to which stacks and counted events are charged.
CREATING = Account(ID, "creating")
WITHOUT_ARENA = Account(ID, "without_arena")
CONTENTION = Account(ID, "contention")

# This is HEAP_MAX_SIZE in glibc's malloc/arena.c. glibc first maps twice as much, to align it.
ARENA_BYTES = 64 * MIB
# glibc maps smaller blocks one by one only when the thread has no arena.
_MMAP_THRESHOLD_BYTES = 128 * KIB
# The numbers of these system calls on x86-64.
_SYS_MMAP = 9
_SYS_MUNMAP = 11


def _may_hide_malloc(row: Samples) -> bool:
    """Tell whether malloc's frames could be missing from the stack, or be there without names."""
    frames = row.frames
    reaches_application = any(frame.owner == "application" and frame.named for frame in frames)
    if row.lacks_callers and not reaches_application:
        return True
    return any(frame.module == "libc.so.6" and not frame.named for frame in frames)


def claim(row: Samples, observations: Observations) -> Account | None:
    """Claim the runtime's work for creating an arena, for doing without one, and for its lock."""
    if not row.in_runtime:
        return None
    is_mapping = row.stack.syscall in (_SYS_MMAP, _SYS_MUNMAP)
    is_arena_sized = is_mapping and row.mean_request_bytes in (ARENA_BYTES, 2 * ARENA_BYTES)
    if row.has(Tag.ARENA_CREATING) or (is_arena_sized and _may_hide_malloc(row)):
        return CREATING
    if not row.has(Tag.ALLOCATING):
        return None
    if is_mapping and row.mean_request_bytes < _MMAP_THRESHOLD_BYTES:
        return WITHOUT_ARENA
    return CONTENTION if row.has(Tag.LIBC_LOCK) else None


def adjust(charges: list[Charge], observations: Observations) -> list[Charge]:
    """Move the cost of the arena pages that the program's data goes on to use to `first_touch`.

    The program would have touched those pages itself, so they are not the arenas' fault.
    """
    # The amount of data is known only for a server's whole life. What it took at its start, such as
    # a database's buffers, is in no arena that was made under the load.
    if observations.program.in_load:
        return charges
    # Creating arenas has a charge for its page faults, and another for its samples in zeroing.
    arena_faults = next(
        (charge for charge in charges if charge.account == CREATING and charge.was_sampled), None
    )
    data_bytes = mean_of(observations.runs.all, "without_arenas_bytes")
    all_faults = paging.judge(observations)
    if observations.enclave.edmm or not (
        data_bytes and all_faults and arena_faults and arena_faults.count
    ):
        return charges
    touched_elsewhere = all_faults.touches.value - arena_faults.count
    data_pages = min(data_bytes.value / PAGE_BYTES - touched_elsewhere, arena_faults.count)
    if data_pages <= 0:
        return charges
    data_share = data_pages / arena_faults.count

    adjusted = []
    for charge in charges:
        is_creating = charge.account == CREATING and (charge is arena_faults or charge.sampled)
        if not (is_creating and charge.cpu.value):
            adjusted.append(charge)
            continue
        # Failed attempts at an arena also zero, so zeroing gives up no more seconds than faults do.
        moved_share = min(data_share, data_share * arena_faults.cpu.value / charge.cpu.value)
        kept = replace(charge, cpu=charge.cpu * (1 - moved_share))
        moved = replace(
            charge, account=first_touch.ZEROING, cpu=charge.cpu * moved_share, evidence=""
        )
        if charge is arena_faults:
            size = format_size(data_pages * PAGE_BYTES)
            evidence = f"{size} of data in pages that malloc arenas touched first"
            moved = replace(moved, account=first_touch.FAULTS, evidence=evidence)
            if round(data_share, 2):
                evidence = f"{charge.evidence}, less the {data_share:.0%} that data goes on to use"
                kept = replace(kept, evidence=evidence)
        adjusted += [kept, moved]
    return adjusted


def unjudged(observations: Observations) -> Unjudged | None:
    """Report the cause as not sized without time samples, unless the program has only one thread."""
    if observations.stacks.time or observations.program.threads == 1:
        return None
    return observations.unjudged(ID)


CAUSE = CauseDefinition(id=ID, claim=claim, unjudged=unjudged, adjust=adjust)
