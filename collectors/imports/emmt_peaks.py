"""Reads the peaks of memory that sgx_emmt, a part of the debugger of Intel's SDK, prints.

It prints them for each enclave when that is destroyed. The stack's peak is that of the deepest thread.
"""

import re

from ...core.errors import SgxprofError
from ...core.units import KIB

# Old versions print the bytes in hexadecimal, and newer ones whole KiB.
PEAK = re.compile(
    r"\[Peak (stack|heap|reserved)(?: memory)? used\]:\s{0,8}"
    r"(?:(\d{1,15}) ?KB\b|0x([0-9a-fA-F]{1,16})\b)"
)
_ENCLAVE = re.compile(r'Enclave: "([^"\n]{1,4096})"')


def read(text: str, *, file_name: str) -> dict[str, int]:
    """Returns the most bytes that were used of "stack", "heap" and "reserved" memory in any run."""
    peak_bytes: dict[str, int] = {}
    for part, kib, hexadecimal in PEAK.findall(text):
        size_bytes = int(kib) * KIB if kib else int(hexadecimal, 16)
        peak_bytes[part] = max(peak_bytes.get(part, 0), size_bytes)
    if peak_bytes and len({path.rpartition("/")[2] for path in _ENCLAVE.findall(text)}) > 1:
        raise SgxprofError(
            f"{file_name} has sgx_emmt's peaks of several enclaves. Import those of one, with its "
            "Enclave.config.xml."
        )
    return peak_bytes
