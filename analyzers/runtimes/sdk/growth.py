"""Counts the pages that were added to a running enclave of Intel's SDK, and those that were removed.

SGX calls that EDMM. The SDK then cuts the heap down to HeapMinSize as soon as it is built, lets it
grow when malloc needs more, and shrinks it again when its end is free. Stacks and thread slots (TCSs)
are added on demand too. The probe sees all of this but the heap's growth, which is nothing but one
page fault for each page. So that is worked out from the heap's peak and from the removed pages.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from ....core.probed import CountedEnclave, HardwareEvents
from ....core.statistics import ZERO, Estimate
from ....core.units import PAGE_BYTES, counted, format_time
from ...causes import edmm
from ...observations.observed import Observations, SampledStacks
from ...observations.samples import Samples
from ...observations.uses import Account, Use, by_count

# The parts of the cause. The last is for memory that the enclave asks for with `sgx_mm_alloc`.
HEAP = Account(edmm.ID, "heap")
SHRINKING = Account(edmm.ID, "shrinking")
STACKS = Account(edmm.ID, "stacks")
THREADS = Account(edmm.ID, "threads")
REGIONS = Account(edmm.ID, "regions")


@dataclass(frozen=True, kw_only=True)
class EnclaveGrowth:
    """How one enclave file's enclaves grew."""

    enclave: CountedEnclave
    events: HardwareEvents
    heap_pages: Estimate
    # So many of the other faults may have been growth too, and nothing says whether they were.
    doubtful_pages: float
    # These faults are left when all growth but the doubtful is taken out.
    other_faults: float


def _pages(size_bytes: int | None) -> float:
    return max(size_bytes or 0, 0) / PAGE_BYTES


def _thread_pages(enclave: CountedEnclave, events: HardwareEvents) -> float:
    return events.added_threads * _pages(enclave.added_thread_bytes)


def find(
    enclave: CountedEnclave, events: HardwareEvents, *, in_load: bool, may_page: bool
) -> EnclaveGrowth:
    """Work out the growth. `may_page` says that faults can be reloads of evicted pages too."""
    region_pages = events.demanded_pages + events.allocated_pages
    seen_pages = events.stack_pages + region_pages + _thread_pages(enclave, events)
    faults = max(events.faults - seen_pages, 0)
    if not enclave.uses_edmm:
        return EnclaveGrowth(
            enclave=enclave, events=events, heap_pages=ZERO, doubtful_pages=0, other_faults=faults
        )

    # What was removed had been added, and what stayed at the end is at most the peak.
    removed = max(events.removed_pages - region_pages, 0)
    peak_bytes = enclave.peak_heap_bytes
    highest_bytes = enclave.most_heap_bytes if peak_bytes is None else peak_bytes
    beyond_least = _pages((highest_bytes or 0) - (enclave.least_heap_bytes or 0))
    most = min(removed + beyond_least * enclave.created, faults)
    # A server's heap may have reached its peak before the load began.
    did_reach_peak = peak_bytes is not None and not in_load
    fewest = min(max(removed, beyond_least if did_reach_peak else 0), most)
    likely = most if did_reach_peak and not may_page else fewest

    doubtful = _pages(enclave.reserved_growth_bytes) * enclave.created
    if not did_reach_peak:
        doubtful += most - likely
    return EnclaveGrowth(
        enclave=enclave,
        events=events,
        heap_pages=Estimate(fewest, likely, most),
        doubtful_pages=min(doubtful, faults - likely),
        other_faults=faults - likely,
    )


def is_resizing_heap(row: Samples) -> bool:
    """Tell whether a sample of time found malloc changing the heap's size."""
    return row.under("sbrk")


def _is_removing(row: Samples) -> bool:
    return row.under("ema_do_uncommit_loop")


def uses(growth: EnclaveGrowth, observations: Observations) -> Iterator[Use]:
    """Yield the growth as events to price, leaving out the kinds that did not happen."""
    adding = _adding(growth, observations.stacks)
    changing = _changing(growth.events, observations)
    return (use for use in (*adding, *changing) if use.count.value)


def _changing(events: HardwareEvents, observations: Observations) -> Iterator[Use]:
    """Yield the OCALLs with which the runtime removes pages, or changes them."""
    rows = by_count([row for row in observations.stacks.time if _is_removing(row)])
    if events.removed_pages and "edmm_remove" in observations.costs:
        # A calibrated removal has those calls in it, and also the enclave's own work on each page.
        pages = Estimate.exact(events.removed_pages)
        yield Use(
            account=SHRINKING,
            cost="edmm_remove",
            count=pages,
            rows=rows,
            was_sampled=True,
            serial=True,
        )
        return
    host_s = events.memory_calls_ns / 1e9
    text = f"{format_time(host_s)} on the host to change pages"
    # The calls are timed together, so they go to the dearest thing that they did.
    account = THREADS if events.added_threads else REGIONS
    if events.removed_pages:
        account = SHRINKING
        text += f", with {counted(events.removed_pages, 'page')} removed"
    yield Use(
        account=account, cost="", count=Estimate.exact(host_s), rows=rows, text=text, serial=True
    )
    calls = Estimate.exact(events.memory_calls)
    yield Use(account=account, cost="ocall", count=calls, noun="built-in OCALL")


def _adding(growth: EnclaveGrowth, stacks: SampledStacks) -> Iterator[Use]:
    events = growth.events
    # In a stripped enclave, any sample may be malloc's.
    in_malloc = [row for row in stacks.time if is_resizing_heap(row) or not row.leaf.named]
    # malloc holds its lock meanwhile, so threads cannot grow the heap side by side.
    yield Use(
        account=HEAP,
        cost="edmm_page",
        count=growth.heap_pages,
        rows=by_count([row for row in in_malloc if not _is_removing(row)]),
        noun="added heap page",
        was_sampled=True,
        serial=True,
    )

    at_exceptions = by_count([row for row in stacks.traps if not row.stack.by_trap])
    thread_pages = _thread_pages(growth.enclave, events)
    region_pages = events.demanded_pages + events.allocated_pages
    for account, cost, count, noun, rows in (
        (STACKS, "edmm_page", events.stack_pages, "added stack page", at_exceptions),
        (STACKS, "trap", events.stack_exceptions, "exception", at_exceptions),
        (THREADS, "edmm_page", thread_pages, "added thread page", ()),
        (THREADS, "ecall", events.added_threads, "added TCS", ()),
        (REGIONS, "edmm_page", region_pages, "added page", at_exceptions),
        (REGIONS, "trap", events.demanded_pages, "exception", at_exceptions),
    ):
        yield Use(account=account, cost=cost, count=Estimate.exact(count), rows=rows, noun=noun)
