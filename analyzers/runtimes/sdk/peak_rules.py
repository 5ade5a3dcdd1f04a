"""Sizes an enclave of Intel's SGX SDK by the peaks that sgx_emmt, a part of its debugger, measured.

`values` has the numbers of Enclave.config.xml as far as they are known. In a piece of advice, `set`
has the settings to change, and `price` is what the user gives up by that.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from ....core.units import format_size
from ....manifests.enclave_config import NAME
from ...causes import startup
from ...result import Advice
from ..calls import size_rules
from .config_rules import HEAP, RESERVED_MEMORY, may_grow


class _Part(NamedTuple):
    title: str
    most_key: str
    initial_key: str
    least_key: str
    enough_bytes: Callable[[int], int]  # This returns the size that is advised for a peak.


_PARTS = {
    "heap": _Part(**HEAP._asdict(), enough_bytes=size_rules.enough_heap_bytes),
    "reserved": _Part(**RESERVED_MEMORY._asdict(), enough_bytes=size_rules.enough_heap_bytes),
    "stack": _Part(
        title="each stack",
        most_key="StackMaxSize",
        initial_key="StackMaxSize",
        least_key="StackMinSize",
        enough_bytes=size_rules.enough_stack_bytes,
    ),
}


def advise(peak_bytes: Mapping[str, int], values: Mapping[str, int]) -> Iterator[Advice]:
    """Advises a size for each part that is nearly full, mostly unused, or of an unknown size."""
    for name, part in _PARTS.items():
        if name not in peak_bytes:
            continue
        peak = peak_bytes[name]
        enough_bytes = part.enough_bytes(peak)
        built_bytes = values.get(part.initial_key, values.get(part.most_key))
        limit_bytes = values.get(part.most_key, built_bytes) if may_grow(values) else built_bytes
        used = f"at most {format_size(peak)}" if peak else "none"
        changes = {part.most_key: hex(enough_bytes)}
        price = "a larger input may not fit."
        advice_id = f"{name}_size"

        if built_bytes is None or limit_bytes is None:
            if not peak:
                continue
            text = f"Give {part.title} {format_size(enough_bytes)}: {used} was in use."
        elif peak and peak >= size_rules.NEARLY_FULL_SHARE * limit_bytes:
            advice_id = f"larger_{name}"
            text = f"Enlarge {part.title}: {format_size(peak)} of its {format_size(limit_bytes)} was in use."
            changes[part.most_key] = hex(max(enough_bytes, values.get(part.most_key, 0)))
            if not may_grow(values) and part.initial_key in values:
                changes[part.initial_key] = hex(enough_bytes)
            price = "the enclave takes longer to create."
        elif enough_bytes < built_bytes:
            text = f"Shrink {part.title}: {used} of its {format_size(built_bytes)} was in use."
            # sgx_sign refuses a maximum that is below the other sizes.
            for key in (part.initial_key, part.least_key):
                if values.get(key, 0) > enough_bytes:
                    changes[key] = hex(enough_bytes)
        else:
            continue
        yield Advice(
            id=advice_id,
            cause=startup.ID,
            text=text,
            set=changes,
            evidence="measured by sgx_emmt",
            price=f"{price} {size_rules.PRICE_OF_ANY_CHANGE}",
            file=NAME,
        )
