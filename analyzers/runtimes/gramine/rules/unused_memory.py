"""Advises giving up memory that a program reserves and does not use, if its memory was recorded.

Such memory takes room in the enclave, and time to build and to zero. A page counts as used if it
held anything but zeros, so a size that the program must have is never taken from that figure alone.
In a piece of advice, `set` has the manifest keys to change, and `price` is what the user gives up.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from .....core.units import MIB, format_size, power_of_two_above
from ....advice import ranking
from ....budget.culprits import describe
from ....causes import malloc_arena
from ....result import Advice, MemoryOwner
from .context import GramineAdviceContext
from .languages import AMPLE_JVM_BYTES, advised_jvm_bytes
from .memory import enclave_bytes_for

# A change must free both this much and this share of the peak, to be worth the user's trouble.
_MIN_FREED_BYTES = 32 * MIB
_MIN_FREED_SHARE = 0.1
# A reservation counts as too large if it is this many times what was seen in use.
_MARGIN = 4


@dataclass(frozen=True, kw_only=True)
class _Cut:
    """A piece of advice, and the bytes by which it lowers the peak."""

    advice: Advice
    freed_bytes: int
    # This is true if only the user knows how much of that the program can do without.
    is_upper_bound: bool = False


def merged_with(others: list[Advice], context: GramineAdviceContext) -> list[Advice]:
    """Adds this module's advice. Where a rule on speed asks for the same change, they become one."""
    memory = context.memory
    if not memory.owners or memory.refused or context.observations.program.unfinished:
        return others
    least_bytes = max(_MIN_FREED_BYTES, _MIN_FREED_SHARE * (memory.peak_bytes or 0))
    cuts = [cut for rule in _RULES for cut in rule(context) if cut.freed_bytes >= least_bytes]
    wall = context.observations.wall
    merged = list(others)
    for cut in sorted(cuts, key=lambda cut: -cut.freed_bytes):
        same = next((advice for advice in others if advice.id == cut.advice.id), None)
        if not same:
            merged.append(replace(cut.advice, text=f"{cut.advice.text} {_gain(context, cut)}"))
            continue
        # Advice whose saving of time is too small would be dropped, with its saving of memory.
        is_kept = ranking.saves_enough(same, context, wall.value if wall else None)
        merged[merged.index(same)] = replace(
            same,
            text=f"{cut.advice.text} {_gain(context, cut)}",
            arguments=cut.advice.arguments,
            saving_s=same.saving_s if is_kept else None,
        )
    return merged


def _gain(context: GramineAdviceContext, cut: _Cut) -> str:
    memory = context.memory
    if cut.is_upper_bound:
        return f"That frees up to {format_size(cut.freed_bytes)}."
    text = f"That frees about {format_size(cut.freed_bytes)}"
    if context.manifest.edmm or not memory.enclave_bytes:
        return f"{text}."
    # The other processes need as large an enclave as before, for all that is known.
    peaks = [other.peak_bytes or 0 for other in memory.processes if other.process != memory.process]
    peak_bytes = memory.peak_bytes or 0
    needed_bytes = enclave_bytes_for(context, max([peak_bytes - cut.freed_bytes, *peaks]))
    if needed_bytes < min(memory.enclave_bytes, enclave_bytes_for(context, peak_bytes)):
        text += f", and an enclave of {format_size(needed_bytes)} will then do"
    return f"{text}."


def _owners(context: GramineAdviceContext, owner_id: str) -> list[MemoryOwner]:
    """Returns a reservation in the main process and then in the others, or nothing if it has none."""
    memory = context.memory
    if not any(owner.id == owner_id for owner in memory.owners):
        return []
    processes = [memory, *memory.processes]
    return [owner for process in processes for owner in process.owners if owner.id == owner_id]


def _used_bytes(owner: MemoryOwner) -> int:
    return owner.bytes if owner.touched_bytes is None else owner.touched_bytes


def _evidence(owner: MemoryOwner) -> str:
    return (
        f"{format_size(_used_bytes(owner))} of {format_size(owner.bytes)} was used in {owner.name}"
    )


def _arenas(context: GramineAdviceContext) -> Iterator[_Cut]:
    owners = _owners(context, "malloc_arenas")
    # Someone who has set a limit has chosen the number, and threads that wait need no fewer.
    if not owners or context.manifest.arena_limit is not None:
        return
    if context.seconds(malloc_arena.CONTENTION):
        return
    arenas = owners[0]
    # What the blocks hold moves to the heap.
    needed_bytes = max(_used_bytes(arenas), arenas.allocated_bytes or 0)
    advice = Advice(
        id="malloc_arena_max",
        cause="malloc_arena",
        text=f"Make threads share one malloc arena: their own take {format_size(arenas.bytes)}, "
        f"and hold {format_size(needed_bytes)}.",
        set={"loader.env.MALLOC_ARENA_MAX": "1"},
        evidence=_evidence(arenas),
        price="threads contend for one lock.",
    )
    yield _Cut(advice=advice, freed_bytes=arenas.bytes - needed_bytes)


def _committed_heap_bytes(context: GramineAdviceContext) -> int:
    """Returns the most that the JVM said its heap had grown to, or 0 if that was not read."""
    return max((run.heap_bytes or 0 for run in context.observations.runs.all), default=0)


def _jvm_heap_of_unknown_need(context: GramineAdviceContext) -> Iterator[_Cut]:
    owners = _owners(context, "jvm_heap")
    if not owners or _committed_heap_bytes(context):
        return
    heap = owners[0]
    used_bytes = _used_bytes(heap)
    if heap.bytes < _MARGIN * used_bytes:
        return
    advice = Advice(
        id="jvm_heap_limit",
        cause="startup",
        text=f"Give Java a smaller -Xmx: its heap reserves {format_size(heap.bytes)}, and "
        f"{format_size(used_bytes)} of that held anything but zeros.",
        evidence=_evidence(heap),
        price="a larger input may run out of that memory.",
    )
    yield _Cut(advice=advice, freed_bytes=heap.bytes - used_bytes, is_upper_bound=True)


def _jvm(context: GramineAdviceContext) -> Iterator[_Cut]:
    advised_bytes = {}
    # The JVM's own figure is used for its heap, in which an array of zeros would look unused.
    committed_bytes = _committed_heap_bytes(context)
    if heaps := _owners(context, "jvm_heap") if committed_bytes else []:
        advised_bytes["jvm_heap"] = power_of_two_above(
            max(committed_bytes, *map(_used_bytes, heaps))
        )
    for owner_id in AMPLE_JVM_BYTES:
        if owners := _owners(context, owner_id):
            used_bytes = max(map(_used_bytes, owners))
            advised_bytes[owner_id] = advised_jvm_bytes(owner_id, used_bytes=used_bytes)

    halved = [
        (owner, size_bytes)
        for owner_id, size_bytes in advised_bytes.items()
        if size_bytes <= (owner := _owners(context, owner_id)[0]).bytes / 2
    ]
    arguments = [
        f"{owner.flag}{'' if owner.id == 'jvm_heap' else '='}{size_bytes // MIB}m"
        for owner, size_bytes in halved
    ]
    advice = Advice(
        id="jvm_reservations",
        cause="startup",
        text=f"Start Java with {' '.join(arguments)}: it reserves far more than it uses.",
        evidence="; ".join(_evidence(owner) for owner, _ in halved),
        price="a larger input or program may run out of that memory.",
        arguments=arguments,
    )
    yield _Cut(advice=advice, freed_bytes=sum(owner.bytes - size for owner, size in halved))


def _openblas(context: GramineAdviceContext) -> Iterator[_Cut]:
    owners = _owners(context, "openblas_buffers")
    if not owners or any(map(context.manifest.env, ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"))):
        return
    buffers = owners[0]
    # Threads that multiply matrices fill their buffers, so these have had no such work.
    if _used_bytes(buffers) > MIB:
        return
    advice = Advice(
        id="blas_threads",
        cause="startup",
        text="Give OpenBLAS one thread: it maps a buffer for each, and they were hardly used.",
        set={"loader.env.OPENBLAS_NUM_THREADS": "1"},
        evidence=_evidence(buffers),
        price="large matrices are no longer multiplied in parallel.",
    )
    yield _Cut(advice=advice, freed_bytes=buffers.bytes - buffers.bytes // max(buffers.count, 1))


def _own_requests(context: GramineAdviceContext) -> Iterator[_Cut]:
    """Names a function of the user's that asks for more than its whole owner has ever used."""
    for owner in context.memory.owners:
        if owner.id or owner.kind not in ("heap", "mapping") or not owner.culprits:
            continue
        culprit = owner.culprits[0]
        used_bytes = _used_bytes(owner)
        if not culprit.file or culprit.bytes < _MARGIN * used_bytes:
            continue
        advice = Advice(
            id="reserve_less",
            cause="startup",
            text=f"Reserve less in {describe(culprit)}: it asks for {format_size(culprit.bytes)}, "
            f"and {1 - used_bytes / culprit.bytes:.0%} of that held only zeros.",
            evidence=_evidence(owner),
            price="a larger input may need it.",
            function=culprit.function,
        )
        yield _Cut(advice=advice, freed_bytes=culprit.bytes - used_bytes, is_upper_bound=True)


_RULES: tuple[Callable[[GramineAdviceContext], Iterator[_Cut]], ...] = (
    _arenas,
    _jvm,
    _jvm_heap_of_unknown_need,
    _openblas,
    _own_requests,
)
