"""Works out what the memory mappings of a traced native run would cost under Gramine.

Gramine zeroes each new mapping in full, and each page of an enclave takes a fault when it is first
touched. With EDMM, a feature of newer CPUs, pages are instead added to the enclave as they are
mapped. The EPC is the part of RAM that the CPU keeps for enclaves, and pages beyond it are evicted
and reloaded. An arena is the 64 MiB heap that glibc's malloc reserves for each further thread.

The results are added to a `Demand`, which counts the costly events of a forecast. Throughout,
`account` is the part of the overhead that a cost is booked to, and `row` is the call stack that
causes it. A traced call's `stack.samples` is the number of times that it was made. A count is
multiplied by the narrow range `FIRM` if it follows from Gramine's code.
"""

from __future__ import annotations

import mmap
from typing import NamedTuple

from .....core.costs import Costs
from .....core.statistics import Estimate
from .....core.trace import Trace, TracedCall
from .....core.units import PAGE_BYTES
from .....manifests.manifest import Manifest
from ....causes import edmm, epc_paging, first_touch, malloc_arena, transitions
from ....causes.malloc_arena import ARENA_BYTES
from ....observations.samples import Samples
from ....observations.uses import Account
from ..figures import FIRM, GRAMINE_BYTES
from . import memory
from .demand import Demand

# A count is multiplied by this range if it is probably right, but may also not arise at all.
_AT_MOST = Estimate(low=0, value=1, high=1)
# A thread without an arena makes this many system calls for each malloc and its free, to map and
# unmap memory. The high end allows for threads that wait for each other in those calls.
_SYSCALLS_PER_MALLOC_WITHOUT_ARENA = Estimate(low=6, value=6, high=60)


class _Mapping(NamedTuple):
    account: Account
    size_bytes: float
    row: Samples | None


class MappingReplay:
    """Collects a trace's mappings and mallocs. Most of their cost is added by `finish`."""

    def __init__(
        self, demand: Demand, *, trace: Trace, manifest: Manifest, costs: Costs, enclave_bytes: int
    ) -> None:
        self._demand = demand
        self._trace = trace
        self._manifest = manifest
        self._costs = costs
        self._enclave_bytes = enclave_bytes
        self._mappings: list[_Mapping] = []
        self._arena_calls: list[tuple[TracedCall, Samples]] = []
        self._malloc_calls: list[tuple[TracedCall, Samples]] = []

    def add_mapping(self, account: Account, size_bytes: float, row: Samples | None = None) -> None:
        self._mappings.append(_Mapping(account=account, size_bytes=size_bytes, row=row))

    def add_call(self, call: TracedCall, account: Account, row: Samples) -> None:
        """Takes a successful mmap, mremap or madvise, whose `detail` is its flags or its advice."""
        size_bytes = call.stack.request_bytes
        if call.name == "madvise":
            # Gramine zeroes the pages that a program gives back. glibc gives back the stack of a
            # thread that ends, which is not counted.
            if call.detail == mmap.MADV_DONTNEED and not row.under("start_thread"):
                pages = FIRM * (size_bytes / PAGE_BYTES)
                self._demand.add(first_touch.ZEROING, "zero_page", pages, row=row)
        # A fixed mapping replaces a part of an earlier one, and so takes no new memory.
        elif not memory.reserves_arena(call) and not call.detail & memory.MAP_FIXED:
            if call.detail & memory.MAP_STACK:
                stack_bytes = memory.stack_bytes(self._trace, self._manifest)
                size_bytes = min(size_bytes, stack_bytes * call.stack.samples)
            self.add_mapping(account, size_bytes, row)

    def note_allocator_call(self, call: TracedCall, row: Samples) -> None:
        """Keeps a call for later if it is a malloc or reserves an arena, and ignores any other."""
        if call.name == "malloc":
            self._malloc_calls.append((call, row))
        elif memory.reserves_arena(call):
            self._arena_calls.append((call, row))

    def finish(self, *, includes_start: bool) -> None:
        """Adds the cost of all mappings. After its start, a server's pages are touched already."""
        self._add_arenas()
        self._add_pages(includes_start=includes_start)
        working_set_bytes = self._trace.working_set_bytes
        if working_set_bytes > self._costs.epc_bytes:
            pages = _AT_MOST * (working_set_bytes / PAGE_BYTES)
            self._demand.add(epc_paging.RELOADS, "epc_reload", pages)

    def _add_arenas(self) -> None:
        """Adds the cost of making the arenas that fit, and of the mallocs of threads that get none.

        Making an arena takes free space of twice its size, so the last 64 MiB never hold one. At
        each malloc, a thread without an arena maps that space twice, finds it misaligned each time,
        and gives it up.
        """
        wanted_arenas = sum(call.stack.samples for call, _ in self._arena_calls)
        if limit := memory.arena_limit(self._manifest):
            wanted_arenas = min(wanted_arenas, limit - 1)  # The limit counts the main heap too.
        if not wanted_arenas or self._manifest.edmm:
            return
        used_bytes = max(memory.peaks(self._trace, self._manifest)) + GRAMINE_BYTES
        free_blocks = max(self._enclave_bytes - used_bytes, 0) // ARENA_BYTES
        made_arenas = min(wanted_arenas, max(free_blocks - 1, 0))
        pages_per_attempt = 2 * ARENA_BYTES / PAGE_BYTES

        _, first_row = self._arena_calls[0]
        zeroed_pages = FIRM * (made_arenas * pages_per_attempt)
        self._demand.add(malloc_arena.CREATING, "zero_page", zeroed_pages, row=first_row)
        # Zeroing takes far longer than starting a thread, so all threads hold 128 MiB at once.
        touched_blocks = min(max(2 * made_arenas, 1), free_blocks)
        self.add_mapping(malloc_arena.CREATING, touched_blocks * ARENA_BYTES, first_row)

        pages_per_malloc = 0.0
        if free_blocks:
            # Only one thread at a time gets the free block. The others fail at once.
            pages_per_malloc = pages_per_attempt / max(wanted_arenas - made_arenas, 1)
        share_without_arena = 1 - made_arenas / wanted_arenas
        for call, row in self._malloc_calls:
            mallocs = share_without_arena * call.stack.samples
            pages = _AT_MOST * pages_per_malloc * mallocs
            syscalls = _SYSCALLS_PER_MALLOC_WITHOUT_ARENA * mallocs
            self._demand.add(malloc_arena.WITHOUT_ARENA, "zero_page", pages, row=row)
            self._demand.add(malloc_arena.WITHOUT_ARENA, "libos_call", syscalls, row=row)

    def _first_touch_cost(self) -> str:
        """Returns the name of the unit cost for touching a page for the first time."""
        if self._enclave_bytes <= self._costs.epc_bytes:
            return "first_touch"
        # The pages of an enclave that is larger than the EPC are evicted before they are touched.
        return "first_touch_beyond_epc" if "first_touch_beyond_epc" in self._costs else "epc_reload"

    def _add_pages(self, *, includes_start: bool) -> None:
        """Adds the zeroing of every mapping, and a fault for each page that is used at all."""
        mapped_bytes = sum(mapping.size_bytes for mapping in self._mappings)
        arena_bytes = sum(
            mapping.size_bytes
            for mapping in self._mappings
            if mapping.account.cause == malloc_arena.ID
        )
        peak_bytes = sum(memory.peaks(self._trace, self._manifest)[:1]) + arena_bytes
        # Mappings reuse the pages of earlier ones, so only as many pages fault as the peak has.
        fresh_share = 0.0
        if mapped_bytes and includes_start:
            fresh_share = min(peak_bytes / mapped_bytes, 1)
        # The cost of a first touch is what it adds to a native fault. For the pages that only
        # Gramine's zeroing touches, the native fault is overhead too.
        untouched_share = 0.0
        if fresh_share:
            untouched_share = max(1 - self._trace.processes[0].resident_bytes / peak_bytes, 0)

        touch_cost = self._first_touch_cost()
        for account, size_bytes, row in self._mappings:
            pages = FIRM * (size_bytes / PAGE_BYTES)
            if self._manifest.edmm:
                self._demand.add(_page_account(account, edmm.PAGES), "edmm_page", pages, row=row)
                continue
            if account.cause != malloc_arena.ID:  # The zeroing of arenas is added already.
                zeroing = _page_account(account, first_touch.ZEROING)
                self._demand.add(zeroing, "zero_page", pages, row=row)
            faults = _page_account(account, first_touch.FAULTS)
            self._demand.add(faults, touch_cost, pages * fresh_share, row=row)
            if "host_fault" in self._costs:
                native_faults = pages * (fresh_share * untouched_share)
                self._demand.add(faults, "host_fault", native_faults, row=row)


def _page_account(mapping_account: Account, otherwise: Account) -> Account:
    """Chooses the account for a mapping's pages.

    A mapping that the program itself makes comes with the account of its OCALLs, and its pages are
    booked to `otherwise`. Those of start-up, a fork or an arena stay in the mapping's own account.
    """
    return otherwise if mapping_account == transitions.OCALLS else mapping_account
