"""Gives advice on Enclave.config.xml, which configures an enclave of Intel's SGX SDK, without a run.

sgx_sign is the SDK's tool that reads this file. A TCS (thread control structure) is the slot that
one thread needs to run in the enclave. The EPC is the part of RAM that the CPU keeps for enclaves.
CPUs with SGX2 let an enclave grow after its start. In a piece of advice, `set` has the settings to
change, and `price` is what the user gives up by that.
"""

from __future__ import annotations

import difflib
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from ....core.units import GIB, PAGE_BYTES, format_size
from ....manifests.enclave_config import DEFAULTS, KEYS
from ...causes import epc_paging, interrupts, startup
from ...result import Advice
from ..calls.size_rules import more_slots
from .terms import TERMS

FILE = TERMS.settings_file
# In each group, no setting may be larger than those after it.
_ASCENDING_GROUPS = (
    ("HeapMinSize", "HeapInitSize", "HeapMaxSize"),
    ("StackMinSize", "StackMaxSize"),
    ("ReservedMemMinSize", "ReservedMemInitSize", "ReservedMemMaxSize"),
    ("TCSNum", "TCSMaxNum"),
    ("TCSMinPool", "TCSMaxNum"),
)
_BOOLEAN_KEYS = ("TCSPolicy", "DisableDebug")
_NONZERO_KEYS = ("TCSNum", "StackMaxSize")
# At the published costs in docs/costs.md, an enclave of this size takes seconds to build.
_LARGE_ENCLAVE_BYTES = 4 * GIB


def check(
    settings: Mapping[str, Any], threads: int | None, epc_bytes: int | None
) -> Iterator[Advice]:
    """Yields all the advice on a file's settings. `threads` is how many call the enclave, if known."""
    numbers = {key: value for key, value in settings.items() if isinstance(value, int)}
    yield from _invalid_settings(settings)
    yield from _settings_out_of_order(numbers)
    values = DEFAULTS | numbers
    slots = values["TCSNum"]
    if _can_grow(values):
        slots = values.get("TCSMaxNum", slots)
    if threads and threads > slots:
        yield more_slots(threads, TERMS, reason=f"there are {slots} for {threads} threads")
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


def _error(advice_id: str, text: str, *, changes: dict[str, Any] | None = None) -> Advice:
    return Advice(
        id=advice_id,
        cause=startup.ID,
        text=text,
        set=changes or {},
        error=True,
        file=FILE,
    )


def _invalid_settings(settings: Mapping[str, Any]) -> Iterator[Advice]:
    """Reports each setting that sgx_sign ignores or refuses, whatever the others are."""
    for key, value in settings.items():
        if key not in KEYS:
            text = f"sgx_sign ignores {key}."
            key_by_lower_case = {known_key.lower(): known_key for known_key in KEYS}
            if matches := difflib.get_close_matches(key.lower(), key_by_lower_case, n=1):
                text += f" Did you mean {key_by_lower_case[matches[0]]}?"
            yield _error("unknown_key", text)
        elif not isinstance(value, int):
            yield _error("bad_value", f"Write {key} as a plain number, such as 0x100000 or 8.")
        elif key.endswith("Size") and value % PAGE_BYTES:
            rounded_up = (value // PAGE_BYTES + 1) * PAGE_BYTES
            text = f"{key} must be a multiple of 4 KiB."
            yield _error("bad_value", text, changes={key: hex(rounded_up)})
        elif (key in _BOOLEAN_KEYS and value > 1) or (key in _NONZERO_KEYS and value == 0):
            yield _error("bad_value", f"{key} cannot be {value}.")


def _settings_out_of_order(numbers: dict[str, int]) -> Iterator[Advice]:
    for *lower_keys, maximum_key in _ASCENDING_GROUPS:
        # sgx_sign lowers a default to fit a smaller maximum, but never raises a default maximum.
        values = [(key, numbers[key]) for key in lower_keys if key in numbers]
        maximum = numbers.get(maximum_key, DEFAULTS.get(maximum_key))
        if maximum is not None:
            values.append((maximum_key, maximum))
        for (lower_key, lower), (upper_key, upper) in itertools.pairwise(values):
            if lower > upper:
                yield _error("bad_value", f"{lower_key} must not be larger than {upper_key}.")


def _can_grow(values: dict[str, int]) -> bool:
    """Says whether the enclave can grow with SGX2. sgx_sign allows that only with this bit set."""
    return bool(values["MiscSelect"] & 1)


def _size_at_start(values: dict[str, int], epc_bytes: int | None) -> Iterator[Advice]:
    """Advises on the heap and the stacks that are built each time the enclave starts."""
    heap_key = "HeapInitSize" if "HeapInitSize" in values else "HeapMaxSize"
    heap_bytes = values[heap_key]
    if heap_bytes < values["HeapMaxSize"] and not _can_grow(values):
        yield Advice(
            id="heap_cannot_grow",
            cause=startup.ID,
            text=f"The heap ends at HeapInitSize, {format_size(heap_bytes)}, and never reaches "
            "HeapMaxSize. To let it grow with SGX2, set MiscSelect to 1 and MiscMask to "
            "0xFFFFFFFE.",
            evidence="bit 0 of MiscSelect is not set",
            price="without SGX2 it still cannot grow.",
            file=FILE,
        )
    size_bytes = heap_bytes + values["TCSNum"] * values["StackMaxSize"]
    if epc_bytes and size_bytes > epc_bytes:
        yield Advice(
            id="larger_than_epc",
            cause=epc_paging.ID,
            text=f"Lower {heap_key}, StackMaxSize or TCSNum if you can: together they take "
            f"{format_size(size_bytes)}, and the EPC has {format_size(epc_bytes)}.",
            evidence="pages are evicted already while the enclave is built",
            file=FILE,
        )
    elif size_bytes >= _LARGE_ENCLAVE_BYTES:
        with_sgx2 = "a small HeapInitSize"
        if not _can_grow(values):
            with_sgx2 += " together with MiscSelect 1, without which the heap never grows beyond it"
        yield Advice(
            id="enclave_size",
            cause=startup.ID,
            text=f"Check that the enclave needs {format_size(size_bytes)}: all of it is built at "
            f"each start. Lower {heap_key}, or with SGX2 set {with_sgx2}.",
            evidence=f"the heap has {format_size(heap_bytes)}",
            price="too small a heap runs out of memory.",
            file=FILE,
        )
