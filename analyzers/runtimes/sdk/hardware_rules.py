"""Gives advice on the traps of an enclave of Intel's SDK, and on its growth while it runs (EDMM).

A trap is an instruction that an enclave may not run, so that a handler has to do its work. A TCS is
the slot that one thread needs in the enclave. With EDMM the settings that end in MinSize or MinPool
say what the enclave keeps. HeapInitSize and TCSNum only say what is built, and the rest is removed
again at once. In a piece of advice, `price` is what the user gives up by it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from ....core.probed import CountedEnclave
from ....core.units import GIB, MIB, PAGE_BYTES, counted, format_size
from ...advice import hardware
from ...advice.context import AdviceContext
from ...advice.ranking import saves_enough
from ...causes import edmm, emulation
from ...observations.uses import Account
from ...result import Advice
from . import growth
from .terms import TERMS

# A kind of growth gets advice if it has this share of all growth's time.
_NOTABLE_SHARE = 0.1
_PRICE = "that memory is built at each start, and always takes up EPC. MRENCLAVE changes."


def advise(context: AdviceContext, enclaves: Sequence[CountedEnclave]) -> Iterator[Advice]:
    """Yields the advice for enclaves whose events on hardware were counted."""
    yield from hardware.cpuid(context)
    yield from _other_traps(context)
    growing = [enclave for enclave in enclaves if enclave.uses_edmm]
    if not growing:
        return
    # The seconds are those of all enclaves together, so each rule takes the one that grew most.
    wall = context.observations.wall
    for advice in (
        *_heap(context, growing),
        *_stacks(context, growing),
        *_threads(context, growing),
        *_regions(context, growing),
    ):
        # Even where the whole run gains little, the cost moves out of the calls into the start.
        if not saves_enough(advice, context, wall.value if wall else None):
            advice = replace(advice, saving_s=None)
        yield advice


def _other_traps(context: AdviceContext) -> Iterator[Advice]:
    if seconds := context.seconds(emulation.RDTSC):
        yield Advice(
            id="avoid_rdtsc",
            cause=emulation.ID,
            text=f"Run RDTSC less often{context.location(emulation.RDTSC)}: it traps on this CPU. "
            "Servers since Ice Lake allow it.",
            saving_s=seconds,
            evidence=context.evidence(emulation.RDTSC),
        )
    accounts = (emulation.UNKNOWN, emulation.OTHER, emulation.SYSCALL)
    if seconds := context.seconds(*accounts):
        text = f"Avoid the instruction that traps{context.location(*accounts)}."
        if context.seconds(emulation.UNKNOWN):
            text = (
                "Find the instruction that traps, which is usually CPUID or RDTSC, and run it once. "
                "Recording a debug enclave names it and its function."
            )
        yield Advice(
            id="avoid_traps",
            cause=emulation.ID,
            text=text,
            saving_s=seconds,
            evidence=context.evidence(*accounts),
        )


def _notable_s(context: AdviceContext, account: Account) -> float:
    """Returns the seconds of one kind of growth, or 0 if they are small beside the others."""
    seconds = context.seconds(account)
    return seconds if seconds >= _NOTABLE_SHARE * context.seconds(edmm.ID) else 0


def _cost_of_keeping_s(context: AdviceContext, enclave: CountedEnclave, kept_bytes: int) -> float:
    """Returns what it takes to build a heap of this size and to touch it, instead of adding it."""
    if context.observations.program.in_load:
        return 0
    costs = context.observations.costs
    newly_built_bytes = max(kept_bytes - (enclave.heap_bytes or 0), 0)
    newly_kept_bytes = max(kept_bytes - (enclave.least_heap_bytes or 0), 0)
    building_s = newly_built_bytes / GIB * costs["build_gib"].seconds.value
    touching_s = newly_kept_bytes / PAGE_BYTES * costs["first_touch"].seconds.value
    return enclave.created * (building_s + touching_s)


def _heap(context: AdviceContext, enclaves: Sequence[CountedEnclave]) -> Iterator[Advice]:
    enclave, _ = _most(enclaves, "faults")
    if not _notable_s(context, growth.HEAP):
        return
    least = format_size(enclave.least_heap_bytes or 0)
    text = f"Keep the heap of {enclave.name} from growing{context.location(growth.HEAP)}: "
    settings: dict[str, str] = {}
    saving_s = None
    if enclave.peak_heap_bytes is None:
        text += f"raise HeapMinSize from {least} to the heap's peak, which a debug enclave shows."
    else:
        whole_mib_bytes = math.ceil(enclave.peak_heap_bytes / MIB) * MIB
        kept_bytes = min(whole_mib_bytes, enclave.most_heap_bytes or whole_mib_bytes)
        text += (
            f"it reached {format_size(enclave.peak_heap_bytes)}, and all beyond HeapMinSize, {least}, "
            "is added page by page, and removed when it is free."
        )
        settings["HeapMinSize"] = hex(kept_bytes)
        if kept_bytes > (enclave.heap_bytes or 0):
            settings["HeapInitSize"] = hex(kept_bytes)
        saving_s = context.seconds(growth.HEAP, growth.SHRINKING)
        saving_s = max(saving_s - _cost_of_keeping_s(context, enclave, kept_bytes), 0)
    yield Advice(
        id="heap_min_size",
        cause=edmm.ID,
        text=text,
        set=settings,
        saving_s=saving_s,
        evidence=context.evidence(growth.HEAP),
        price=_PRICE,
        file=TERMS.settings_file,
    )


def _most(enclaves: Sequence[CountedEnclave], event: str) -> tuple[CountedEnclave, int]:
    """Returns the enclave that had most of one of the `HardwareEvents`, and how many."""
    counts = [(enclave, getattr(enclave.events, event, 0)) for enclave in enclaves]
    return max(counts, key=lambda pair: pair[1])


def _exceptions_s(context: AdviceContext, count: int) -> float:
    return count * context.observations.costs["trap"].seconds.value


def _stacks(context: AdviceContext, enclaves: Sequence[CountedEnclave]) -> Iterator[Advice]:
    enclave, exceptions = _most(enclaves, "stack_exceptions")
    seconds = _notable_s(context, growth.STACKS)
    if seconds and enclave.stack_bytes:
        yield Advice(
            id="stack_min_size",
            cause=edmm.ID,
            text=f"Give the threads of {enclave.name} their whole stacks at once: they grew "
            f"{counted(exceptions, 'time')}{context.location(growth.STACKS)}, each by an exception.",
            set={"StackMinSize": hex(enclave.stack_bytes)},
            saving_s=min(_exceptions_s(context, exceptions), seconds),
            evidence=context.evidence(growth.STACKS),
            price="each thread that is added gets all of StackMaxSize. MRENCLAVE changes.",
            file=TERMS.settings_file,
        )


def _threads(context: AdviceContext, enclaves: Sequence[CountedEnclave]) -> Iterator[Advice]:
    enclave, added = _most(enclaves, "added_threads")
    if not (added and _notable_s(context, growth.THREADS)):
        return
    built = enclave.slots or 1
    # One of TCSNum is the runtime's own, and the pool has at most the others.
    pool = min(enclave.pooled_slots or 0, built - 1) + math.ceil(added / enclave.created)
    yield Advice(
        id="tcs_min_pool",
        cause=edmm.ID,
        text=f"Build {enclave.name} with the TCSs that it needs: it added {added:,} while it "
        "ran, and an ECALL waits if none is free. The runtime will still refill the pool in the "
        "background, unless TCSMaxNum is no more than TCSNum.",
        set={"TCSMinPool": pool, "TCSNum": max(pool + 1, built)},
        # Building them takes about as long, so this only moves the time into the start.
        saving_s=None,
        evidence=context.evidence(growth.THREADS),
        price=_PRICE,
        file=TERMS.settings_file,
    )


def _regions(context: AdviceContext, enclaves: Sequence[CountedEnclave]) -> Iterator[Advice]:
    _, pages = _most(enclaves, "demanded_pages")
    seconds = _notable_s(context, growth.REGIONS)
    if pages and seconds:
        yield Advice(
            id="commit_now",
            cause=edmm.ID,
            text=f"Give sgx_mm_alloc SGX_EMA_COMMIT_NOW for the memory that is used"
            f"{context.location(growth.REGIONS)}: each page on demand takes an exception.",
            saving_s=min(_exceptions_s(context, pages), seconds),
            evidence=context.evidence(growth.REGIONS),
            price="pages that are never used are added too.",
        )
