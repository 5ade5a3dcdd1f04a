"""glibc's arenas: 64 MiB for each thread, zeroed, and retried on every malloc if it does not fit."""

from collections.abc import Iterable

from ...core.units import KIB
from ..evidence import Evidence
from ..forecast.memory import ARENA_BYTES
from ..pricing import Charge, Claims
from ..result import Unjudged
from ..samples import SYS_MMAP, SYS_MUNMAP, Samples

ID = "malloc_arena"

# glibc maps smaller blocks one by one only when the thread has no arena.
_MMAP_THRESHOLD_BYTES = 128 * KIB
_CREATING = ("arena_get2", "arena_get_retry", "_int_new_arena", "new_heap", "alloc_new_heap")
_ALLOCATING = ("malloc", "calloc", "realloc", "free", "cfree", "_int_free", "_int_malloc")


def claim(row: Samples, evidence: Evidence) -> str | None:
    if not row.in_gramine:
        return None
    mapping = row.stack.syscall in (SYS_MMAP, SYS_MUNMAP)
    # Where malloc's frames are out of sight, the sizes give it away.
    blind = row.lacks_callers or not all(f.named for f in row.frames if f.module == "libc.so.6")
    arena_sized = mapping and row.mean_request_bytes in (ARENA_BYTES, 2 * ARENA_BYTES)
    if row.under(*_CREATING) or (blind and arena_sized):
        return "creating"
    if row.under(*_ALLOCATING, "sysmalloc", "munmap_chunk"):
        if mapping and row.mean_request_bytes < _MMAP_THRESHOLD_BYTES:
            return "without_arena"
        if row.under("__lll_lock_wait_private", "__lll_lock_wake_private"):
            return "contention"
    return None


def price(evidence: Evidence, claims: Claims) -> Iterable[Charge]:
    return ()


def unjudged(evidence: Evidence) -> Unjudged | None:
    if evidence.aex or evidence.threads == 1:
        return None
    hint = "the trace has mmaps of 128 MiB" if evidence.logged("arena_refused") else None
    return Unjudged(ID, evidence.record_command(), hint)
