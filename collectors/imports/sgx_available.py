"""Reads the pasted output of Gramine's tool `is-sgx-available`.

It gives the CPU's level of SGX, and the size of the EPC, which is the machine's protected memory.
"""

import re

from ...core.facts import Machine

_NO_SGX = re.compile(
    r"Not an Intel CPU|`cpuid` instruction not available|SGX supported by CPU:\s*false", re.I
)
_LEVEL = re.compile(r"\bSGX([12]) \(.{0,80}\):\s*(true|false)", re.IGNORECASE)
_EPC = re.compile(r"EPC size:\s*(0x[0-9a-f]{1,16})\b", re.IGNORECASE)


def read(text: str, machine: Machine) -> bool:
    """Fills in `machine` from a text, and says whether the text had the tool's output."""
    if _NO_SGX.search(text):
        machine.sgx_level = 0
        return True
    levels = _LEVEL.findall(text)
    if levels:
        supported = (int(level) for level, answer in levels if answer.lower() == "true")
        machine.sgx_level = max(supported, default=0)
    if epc := _EPC.search(text):
        machine.epc_bytes = int(epc[1], 16) or None
    return bool(levels or epc)
