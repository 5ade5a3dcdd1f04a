"""Knows the keys of Open Enclave's .conf file, and the values that oesign takes for each.

oesign is the tool that signs an enclave. The rules are those of tools/oesign/oesign.c in Open
Enclave 0.19. A TCS (thread control structure) is the slot that a thread needs in the enclave.
"""

from __future__ import annotations

import re

from ...core.units import PAGE_BYTES
from . import findings
from .findings import SettingsFinding

MAX_TCS = 1024
# In each field, the number with all bits set stands for one that was never given.
MAX_IDENTITY = 2**16 - 2
_MAX_UINT64 = 2**64 - 2

_MAXIMUM_BY_KEY = {
    "Debug": 1,
    "NumHeapPages": _MAX_UINT64,
    "NumStackPages": _MAX_UINT64,
    "NumTCS": MAX_TCS,
    "ProductID": MAX_IDENTITY,
    "SecurityVersion": MAX_IDENTITY,
    "CapturePFGPExceptions": 1,
    "CreateZeroBaseEnclave": 1,
    "StartAddress": _MAX_UINT64,
    "ExecutableHeap": 1,  # Only the signer of Edgeless RT, which EGo uses, knows this key.
}
UUID_KEYS = ("FamilyID", "ExtendedProductID")
KEYS = (*_MAXIMUM_BY_KEY, *UUID_KEYS)

_DECIMAL = re.compile(r"[\v\f\r]*\+?0*([0-9]{1,20})")
_HEXADECIMAL = re.compile(r"0[xX][0-9a-fA-F]{1,16}")
_NUMBER_BY_WORD = {"true": 1, "yes": 1, "on": 1, "false": 0, "no": 0, "off": 0}


def read(key: str, text: str) -> int | None:
    """Returns the value of a known key, or None if oesign refuses it. A UUID is kept as True."""
    if key in UUID_KEYS:
        return True if _is_uuid(text) else None
    if _MAXIMUM_BY_KEY[key] == 1 and re.fullmatch("-0+", text):
        return 0
    if not (decimal := _DECIMAL.fullmatch(text)):
        return None
    number = int(decimal[1])
    if key == "StartAddress" and (number == 0 or number % PAGE_BYTES):
        return None
    return number if number <= _MAXIMUM_BY_KEY[key] else None


def _is_uuid(text: str) -> bool:
    if len(text) == 1:  # oesign takes any single character for the UUID of zeros.
        return text.isascii()
    digits = text.replace("-", "")
    return len(text) == 36 and re.fullmatch("[0-9a-fA-F]{32}", digits) is not None


def refusal(key: str, text: str) -> SettingsFinding:
    """Says how to write a value that oesign refuses, and gives the value if it is clear."""
    if key in UUID_KEYS:
        form = "a UUID: 32 hexadecimal digits and four hyphens"
    elif key == "StartAddress":
        form = "a decimal multiple of 4096, above 0"
    elif key.endswith("Pages"):
        form = "a decimal number of pages of 4 KiB, without a unit or separators"
    elif _MAXIMUM_BY_KEY[key] == 1:
        form = "0 or 1"
    else:
        form = f"a decimal number from 0 to {_MAXIMUM_BY_KEY[key]}"
    words = f"Write {key} as {form}."
    without_comment = re.split("#|//", text, maxsplit=1)[0]
    if without_comment != text:
        words += " A comment needs a line of its own."
    meant = None if key in UUID_KEYS else _meant_number(key, without_comment)
    if meant is None:
        return findings.error("bad_value", words)
    return SettingsFinding(id="bad_value", text=words, error=True, set={key: meant})


def _meant_number(key: str, text: str) -> int | None:
    text = text.strip(" \t\"';,")
    if _HEXADECIMAL.fullmatch(text):
        return read(key, str(int(text, 16)))
    if _MAXIMUM_BY_KEY[key] == 1 and text.lower() in _NUMBER_BY_WORD:
        return _NUMBER_BY_WORD[text.lower()]
    return read(key, text)
