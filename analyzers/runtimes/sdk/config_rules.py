"""Advice that needs only Enclave.config.xml. What sgx_sign refuses is held to it by a test."""

from __future__ import annotations

import difflib
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from ....core.units import GIB, PAGE_BYTES, format_size
from ....manifests.enclave_config import DEFAULTS, KEYS
from ...causes import epc_paging, interrupts, startup
from ...result import Advice

FILE = "Enclave.config.xml"
_IN_ORDER = (
    ("HeapMinSize", "HeapInitSize", "HeapMaxSize"),
    ("StackMinSize", "StackMaxSize"),
    ("ReservedMemMinSize", "ReservedMemInitSize", "ReservedMemMaxSize"),
    ("TCSNum", "TCSMaxNum"),
    ("TCSMinPool", "TCSMaxNum"),
)
_LARGE_ENCLAVE_BYTES = 4 * GIB  # takes seconds to build on any platform
_SWITCHES = ("TCSPolicy", "DisableDebug")


def _mistake(name: str, text: str, settings: dict[str, Any] | None = None) -> Advice:
    return Advice(name, startup.ID, text, settings or {}, error=True, file=FILE)


def more_slots(needed: int, because: str) -> Advice:
    piece = _mistake("more_tcs", f"Add TCSs: {because}.", {"TCSNum": needed})
    piece.price = "each has a stack, and lets the host run one more thread inside at a time."
    return piece


def _refused(given: Mapping[str, Any]) -> Iterator[Advice]:
    for key, value in given.items():
        if key not in KEYS:
            lowered = {known.lower(): known for known in KEYS}
            close = difflib.get_close_matches(key.lower(), lowered, 1)
            meant = f" Did you mean {lowered[close[0]]}?" if close else ""
            yield _mistake("unknown_key", f"sgx_sign ignores {key}.{meant}")
        elif not isinstance(value, int):
            yield _mistake("bad_value", f"Write {key} as a plain number, such as 0x100000 or 8.")
        elif key.endswith("Size") and value % PAGE_BYTES:
            whole = hex(-(-value // PAGE_BYTES) * PAGE_BYTES)
            yield _mistake("bad_value", f"{key} must be a multiple of 4 KiB.", {key: whole})
        elif (key in _SWITCHES and value > 1) or (key in ("TCSNum", "StackMaxSize") and not value):
            yield _mistake("bad_value", f"{key} cannot be {value}.")
    numbers = {key: value for key, value in given.items() if isinstance(value, int)}
    for keys in _IN_ORDER:
        # A default gives way to a smaller maximum, but a maximum does not grow.
        present = [key for key in keys if key in numbers or (key == keys[-1] and key in DEFAULTS)]
        for lower, upper in itertools.pairwise(present):
            if numbers[lower] > (DEFAULTS | numbers)[upper]:
                yield _mistake("bad_value", f"{lower} must not be larger than {upper}.")


def check(given: Mapping[str, Any], threads: int | None, epc_bytes: int | None) -> Iterator[Advice]:
    yield from _refused(given)
    values = DEFAULTS | {key: value for key, value in given.items() if isinstance(value, int)}
    # Without this bit sgx_sign writes only SGX1's metadata, and nothing grows after the start.
    can_grow = bool(values["MiscSelect"] & 1)
    slots = values.get("TCSMaxNum", values["TCSNum"]) if can_grow else values["TCSNum"]
    if threads and threads > slots:
        yield more_slots(threads, f"there are {slots} for {threads} threads")
    heap = values.get("HeapInitSize", values["HeapMaxSize"])
    heap_key = "HeapInitSize" if "HeapInitSize" in values else "HeapMaxSize"
    if heap < values["HeapMaxSize"] and not can_grow:
        yield Advice(
            "heap_cannot_grow",
            startup.ID,
            f"The heap ends at HeapInitSize, {format_size(heap)}, and never reaches HeapMaxSize. "
            "To let it grow with SGX2, set MiscSelect to 1 and MiscMask to 0xFFFFFFFE.",
            evidence="bit 0 of MiscSelect is not set",
            price="without SGX2 it still cannot grow.",
            file=FILE,
        )
    size_bytes = heap + values["TCSNum"] * values["StackMaxSize"]
    if epc_bytes and size_bytes > epc_bytes:
        yield Advice(
            "larger_than_epc",
            epc_paging.ID,
            f"Lower {heap_key}, StackMaxSize or TCSNum if you can: together they take "
            f"{format_size(size_bytes)}, and the EPC has {format_size(epc_bytes)}.",
            evidence="pages are evicted already while the enclave is built",
            file=FILE,
        )
    elif size_bytes >= _LARGE_ENCLAVE_BYTES:
        on_demand = "a small HeapInitSize"
        if not can_grow:
            on_demand += " together with MiscSelect 1, without which the heap never grows beyond it"
        yield Advice(
            "enclave_size",
            startup.ID,
            f"Check that the enclave needs {format_size(size_bytes)}: all of it is built at each "
            f"start. Lower {heap_key}, or with SGX2 set {on_demand}.",
            evidence=f"the heap has {format_size(heap)}",
            price="too small a heap runs out of memory.",
            file=FILE,
        )
    if values.get("EnableAEXNotify"):
        yield Advice(
            "aex_notify",
            interrupts.ID,
            "EnableAEXNotify makes each interrupt slower. Keep it if the enclave registers a handler.",
            price="without it, the host can single-step the enclave unnoticed.",
            file=FILE,
        )
