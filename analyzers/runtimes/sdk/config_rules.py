"""Gives advice on Enclave.config.xml, which configures an enclave of Intel's SGX SDK, without a run.

sgx_sign is the SDK's tool that reads this file. A TCS (thread control structure) is the slot that
one thread needs to run in the enclave. The EPC is the part of RAM that the CPU keeps for enclaves.
CPUs with SGX2 let an enclave grow after its start. In a piece of advice, `set` has the settings to
change, and `price` is what the user gives up by that. Throughout, `values` has the settings whose
numbers are known, which for an excerpt of the file are only some.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from msgspec.structs import replace

from ....core.units import GIB, format_size
from ....manifests.enclave_config import NAME as FILE
from ...causes import epc_paging, interrupts, startup
from ...result import Advice
from ..calls.size_rules import more_slots
from . import config_errors
from .terms import TERMS

# At the published costs in docs/costs.md, an enclave of this size takes seconds to build.
_LARGE_ENCLAVE_BYTES = 4 * GIB


class GrowingArea(NamedTuple):
    """An area of enclave memory, with its settings. It is built at its initial size, if it has one."""

    title: str
    least_key: str
    initial_key: str
    most_key: str

    def built_bytes(self, values: Mapping[str, int]) -> int:
        return values.get(self.initial_key, values.get(self.most_key, 0))


HEAP = GrowingArea("the heap", "HeapMinSize", "HeapInitSize", "HeapMaxSize")
RESERVED_MEMORY = GrowingArea(
    "the reserved memory", "ReservedMemMinSize", "ReservedMemInitSize", "ReservedMemMaxSize"
)


def check(
    settings: Mapping[str, Any], threads: int | None, epc_bytes: int | None
) -> Iterator[Advice]:
    """Yields all the advice on a file's settings. `threads` is how many call the enclave, if known."""
    yield from config_errors.find(settings)
    values = config_errors.known_values(settings)
    slots = values.get("TCSNum")
    if may_grow(values):
        slots = values.get("TCSMaxNum", slots)
    if threads and slots and threads > slots:
        advice = more_slots(threads, TERMS, reason=f"there are {slots} for {threads} threads")
        if values.get("TCSMaxNum", threads) < threads:
            advice = replace(advice, set=advice.set | {"TCSMaxNum": threads})
        yield advice
    # With UserRegionSize, an error already asks for MiscSelect.
    if not may_grow(values) and not values.get("UserRegionSize"):
        yield from _unreachable_maximums(values)
    yield from _size_at_start(values, epc_bytes)
    if values.get("EnableAEXNotify"):
        yield Advice(
            id="aex_notify",
            cause=interrupts.ID,
            text="EnableAEXNotify makes each interrupt slower. Keep it if the enclave registers a "
            "handler.",
            price="without it, the host can single-step the enclave unnoticed.",
            file=FILE,
        )


def may_grow(values: Mapping[str, int]) -> bool:
    """Says whether the enclave may grow with SGX2. sgx_sign allows that only with this bit set."""
    return bool(values.get("MiscSelect", 1) & 1)


def _stacks_bytes(values: Mapping[str, int]) -> int:
    return values.get("TCSNum", 1) * values.get("StackMaxSize", 0)


def built_bytes(values: Mapping[str, int]) -> int:
    """Returns the memory that is built each time the enclave starts, apart from its code."""
    return HEAP.built_bytes(values) + RESERVED_MEMORY.built_bytes(values) + _stacks_bytes(values)


def _unreachable_maximums(values: Mapping[str, int]) -> Iterator[Advice]:
    """Points out the maximums that an enclave which cannot grow never reaches."""
    for advice_id, title, initial_key, most_key in (
        ("heap_cannot_grow", "The heap", HEAP.initial_key, HEAP.most_key),
        (
            "reserved_cannot_grow",
            "The reserved memory",
            RESERVED_MEMORY.initial_key,
            RESERVED_MEMORY.most_key,
        ),
        ("tcs_cannot_grow", "The number of TCSs", "TCSNum", "TCSMaxNum"),
    ):
        initial = values.get(initial_key)
        if initial is None or initial >= values.get(most_key, 0):
            continue
        amount = format_size(initial) if initial_key.endswith("Size") else initial
        yield Advice(
            id=advice_id,
            cause=startup.ID,
            text=f"{title} ends at {initial_key}, {amount}, and never reaches {most_key}. To let "
            "it grow with SGX2, set MiscSelect to 1 and MiscMask to 0xFFFFFFFE.",
            evidence="bit 0 of MiscSelect is not set",
            price="without SGX2 it still cannot grow.",
            file=FILE,
        )


def _how_to_shrink(values: Mapping[str, int]) -> tuple[str, str]:
    """Returns the size of the enclave's largest part in words, and a sentence on how to lower it."""
    area = max(HEAP, RESERVED_MEMORY, key=lambda area: area.built_bytes(values))
    area_bytes = area.built_bytes(values)
    if _stacks_bytes(values) > area_bytes:
        share = f"the stacks have {format_size(_stacks_bytes(values))}"
        return share, "Lower StackMaxSize or TCSNum."

    share = f"{area.title} has {format_size(area_bytes)}"
    # In an excerpt, MiscSelect may be unknown, and is then named too.
    is_known_to_grow = "MiscSelect" in values and may_grow(values)
    if area.initial_key in values and is_known_to_grow:
        return share, f"Lower {area.initial_key}: with SGX2 it then grows up to {area.most_key}."
    keys = area.most_key
    if area.initial_key in values:
        keys += f" and {area.initial_key}"
    remedy = f"Lower {keys}, or with SGX2 set a small {area.initial_key}"
    if not is_known_to_grow:
        remedy += f" together with MiscSelect 1, without which {area.title} never grows beyond it"
    return share, f"{remedy}."


def _size_at_start(values: Mapping[str, int], epc_bytes: int | None) -> Iterator[Advice]:
    """Advises on the memory that is built each time the enclave starts."""
    size_bytes = built_bytes(values)
    share, remedy = _how_to_shrink(values)
    if epc_bytes and size_bytes > epc_bytes:
        yield Advice(
            id="larger_than_epc",
            cause=epc_paging.ID,
            text=f"Shrink the enclave if you can: it takes {format_size(size_bytes)}, and the EPC "
            f"has {format_size(epc_bytes)}. {remedy}",
            evidence=f"{share}; pages are evicted already while the enclave is built",
            file=FILE,
        )
    elif size_bytes >= _LARGE_ENCLAVE_BYTES:
        yield Advice(
            id="enclave_size",
            cause=startup.ID,
            text=f"Check that the enclave needs {format_size(size_bytes)}: all of it is built at "
            f"each start. {remedy}",
            evidence=share,
            price="with too little, it runs out of memory.",
            file=FILE,
        )
