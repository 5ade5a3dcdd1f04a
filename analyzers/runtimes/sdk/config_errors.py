"""Finds what sgx_sign, the signing tool of Intel's SGX SDK, refuses in an Enclave.config.xml.

In an excerpt of that file, a setting that is not shown may have any value.
"""

from __future__ import annotations

import difflib
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from ....core.units import KIB, PAGE_BYTES
from ....manifests.enclave_config import DEFAULTS, KEYS, NAME, PRODUCT_ID_KEYS
from ....manifests.settings_file import EXCERPT, REPEATED
from ...causes import startup
from ...result import Advice

_SWITCHES = (
    "ReleaseType",
    "IntelSigned",
    "ProvisionKey",
    "LaunchKey",
    "DisableDebug",
    "TCSPolicy",
    "ReservedMemExecutable",
    "EnableKSS",
    "EnableAEXNotify",
    "EnableIPPFIPS",
    "EnableOSSLFIPS",
)
_GREATEST_BY_KEY = {
    **dict.fromkeys(_SWITCHES, 1),
    **dict.fromkeys(("PKRU", "AMX"), 2),
    "HW": 0x10,
    **dict.fromkeys(("ProdID", "ISVSVN"), 0xFFFF),
    **dict.fromkeys(("TCSNum", "TCSMaxNum", "TCSMinPool", "MiscSelect", "MiscMask"), 0xFFFFFFFF),
}
_LEAST_BY_KEY = {
    **dict.fromkeys(("TCSNum", "TCSMaxNum"), 1),
    **dict.fromkeys(("StackMaxSize", "StackMinSize"), 8 * KIB),
    **dict.fromkeys(("EnclaveImageAddress", "ELRangeSize"), PAGE_BYTES),
}
# In each group, no setting may be larger than those after it.
_ASCENDING_GROUPS = (
    ("HeapMinSize", "HeapInitSize", "HeapMaxSize"),
    ("StackMinSize", "StackMaxSize"),
    ("ReservedMemMinSize", "ReservedMemInitSize", "ReservedMemMaxSize"),
    ("TCSNum", "TCSMaxNum"),
    ("TCSMinPool", "TCSMaxNum"),
    ("ELRangeStartAddress", "EnclaveImageAddress"),
)


def known_values(settings: Mapping[str, Any]) -> dict[str, int]:
    """Returns the numbers that the file sets and, unless it is an excerpt, the defaults."""
    defaults = {} if EXCERPT in settings else DEFAULTS
    values = {**defaults, **settings}
    return {key: value for key, value in values.items() if key in KEYS and isinstance(value, int)}


def _error(
    advice_id: str, text: str, *, changes: dict[str, Any] | None = None, price: str = ""
) -> Advice:
    """Returns advice that must be followed. `price` is what the user gives up by the `changes`."""
    return Advice(
        id=advice_id,
        cause=startup.ID,
        text=text,
        set=changes or {},
        price=price,
        error=True,
        file=NAME,
    )


def find(settings: Mapping[str, Any]) -> Iterator[Advice]:
    """Yields an error for each thing that sgx_sign would stop at."""
    for key, value in settings.items():
        if key != EXCERPT:
            yield from _in_one_setting(key, value)
    values = known_values(settings)
    yield from _out_of_order(values, is_excerpt=EXCERPT in settings)
    yield from _in_features(values)
    yield from _in_address_range(values, is_excerpt=EXCERPT in settings)


def _in_one_setting(key: str, value: Any) -> Iterator[Advice]:
    if key not in KEYS:
        text = f"There is no setting {key}, so sgx_sign refuses the file."
        key_by_lower_case = {known_key.lower(): known_key for known_key in KEYS}
        if matches := difflib.get_close_matches(key.lower(), key_by_lower_case, n=1):
            text += f" Did you mean {key_by_lower_case[matches[0]]}?"
        yield _error("unknown_key", text)
    elif value == REPEATED:
        text = f"{key} is set more than once, so sgx_sign refuses the file. Keep only one."
        yield _error("repeated_key", text)
    elif not isinstance(value, int):
        text = (
            f"Write {key} as a plain number, such as 0x100000 or 8, with no space after it and no "
            "attribute."
        )
        yield _error("bad_value", text)
    elif value < _LEAST_BY_KEY.get(key, 0):
        yield _error("bad_value", f"{key} must be at least {_LEAST_BY_KEY[key]}.")
    elif value > _GREATEST_BY_KEY.get(key, value):
        yield _error("bad_value", f"{key} must be at most {_GREATEST_BY_KEY[key]}.")
    elif key.endswith(("Size", "Address")) and value % PAGE_BYTES:
        rounded_up = (value // PAGE_BYTES + 1) * PAGE_BYTES
        text = f"{key} must be a multiple of 4 KiB."
        yield _error("bad_value", text, changes={key: hex(rounded_up)})


def _out_of_order(values: dict[str, int], *, is_excerpt: bool) -> Iterator[Advice]:
    groups = list(_ASCENDING_GROUPS)
    if "TCSMaxNum" not in values and not is_excerpt:
        groups.append(("TCSMinPool", "TCSNum"))
    for group in groups:
        for lower_key, upper_key in itertools.pairwise(key for key in group if key in values):
            if values[lower_key] > values[upper_key]:
                text = (
                    f"{lower_key} ({values[lower_key]:#x}) must not be larger than {upper_key} "
                    f"({values[upper_key]:#x})."
                )
                yield _error("bad_value", text)


def _in_features(values: dict[str, int]) -> Iterator[Advice]:
    """Reports features that need, or that exclude, another setting."""
    even_keys = [key for key in ("MiscSelect", "MiscMask") if values.get(key, 1) % 2 == 0]
    if values.get("UserRegionSize") and even_keys:
        yield _error(
            "user_region",
            "UserRegionSize needs bit 0 of both MiscSelect and MiscMask, or sgx_sign refuses the "
            "file.",
            changes={key: hex(values[key] | 1) for key in even_keys},
            price="the enclave then runs only on CPUs with SGX2.",
        )
    product_keys = [key for key in PRODUCT_ID_KEYS if values.get(key)]
    if product_keys and values.get("EnableKSS") == 0:
        yield _error(
            "bad_value",
            f"{' and '.join(product_keys)} can be set only with EnableKSS.",
            changes={"EnableKSS": 1},
            price="the enclave then runs only on CPUs with key separation and sharing.",
        )
    if values.keys() >= {"HW", "LaunchKey"} and bool(values["HW"]) != bool(values["LaunchKey"]):
        yield _error("bad_value", "Set HW and LaunchKey both, for a launch enclave, or neither.")
    if values.get("EnableIPPFIPS") and values.get("EnableOSSLFIPS"):
        yield _error("bad_value", "Set only one of EnableIPPFIPS and EnableOSSLFIPS.")


def _in_address_range(values: dict[str, int], *, is_excerpt: bool) -> Iterator[Advice]:
    """Checks the range of addresses that the enclave is to have, which is called its ELRANGE."""
    size_bytes = values.get("ELRangeSize")
    if size_bytes is None:
        for key in ("EnclaveImageAddress", "ELRangeStartAddress"):
            if key in values and not is_excerpt:
                yield _error("missing_key", f"{key} needs ELRangeSize.")
    elif size_bytes.bit_count() != 1:
        yield _error("bad_value", "ELRangeSize must be a power of two.")
    elif values.get("ELRangeStartAddress", 0) % size_bytes:
        yield _error("bad_value", "ELRangeStartAddress must be a multiple of ELRangeSize.")
    elif values.get("ELRangeStartAddress") and not ("EnclaveImageAddress" in values or is_excerpt):
        yield _error("missing_key", "ELRangeStartAddress needs EnclaveImageAddress.")
