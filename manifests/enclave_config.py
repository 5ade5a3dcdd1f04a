"""Reads Enclave.config.xml, the file that configures an enclave built with Intel's SGX SDK."""

from __future__ import annotations

import re
from pathlib import Path
from xml.etree import ElementTree

from ..core.errors import SgxprofError
from ..core.units import KIB, MIB, printable

_ROOT_TAG = "EnclaveConfiguration"
# sgx_sign, the SDK's signing tool, uses these values for settings that the file leaves out.
DEFAULTS = {"HeapMaxSize": 16 * MIB, "StackMaxSize": 256 * KIB, "TCSNum": 1, "MiscSelect": 0}
# These are all the settings that sgx_sign reads.
KEYS = frozenset(
    """ProdID ISVSVN ReleaseType IntelSigned ProvisionKey LaunchKey DisableDebug HW TCSNum TCSMaxNum
    TCSMinPool TCSPolicy StackMaxSize StackMinSize HeapMaxSize HeapMinSize HeapInitSize
    ReservedMemMaxSize ReservedMemMinSize ReservedMemInitSize ReservedMemExecutable MiscSelect
    MiscMask EnableKSS ISVFAMILYID_H ISVFAMILYID_L ISVEXTPRODID_H ISVEXTPRODID_L
    EnclaveImageAddress ELRangeStartAddress ELRangeSize PKRU AMX UserRegionSize EnableAEXNotify
    EnableIPPFIPS EnableOSSLFIPS""".split()  # noqa: SIM905
)
_NUMBER_PATTERN_BY_BASE = {
    16: r"0[xX][0-9a-fA-F]{1,16}",
    8: r"0[0-7]{0,22}",
    10: r"[1-9][0-9]{0,19}",
}


def is_recognised(text: str) -> bool:
    """Says whether the text contains the start of an Enclave.config.xml."""
    return bool(re.search(rf"<{_ROOT_TAG}[\s>]", text))


def _parse_number(text: str) -> int | None:
    """Reads an integer as C does: 0x begins a hexadecimal one, and 0 an octal one."""
    for base, pattern in _NUMBER_PATTERN_BY_BASE.items():
        if re.fullmatch(pattern, text):
            return int(text, base)
    return None


def parse(text: str, path: Path) -> dict[str, int | None]:
    """Returns the value of each setting, or None for a value that is not a number.

    Only the root element is parsed. So other output may surround it in a pasted text, and the text
    cannot declare XML entities. `path` names the file in errors.
    """
    start = text.index(f"<{_ROOT_TAG}")
    element, closing_tag, _ = text[start:].partition(f"</{_ROOT_TAG}>")
    # Blank lines replace what is skipped, so that an error has the file's own line number.
    padding = "\n" * text.count("\n", 0, start)
    try:
        root = ElementTree.fromstring(padding + element + closing_tag)
    except ElementTree.ParseError as error:
        raise SgxprofError(
            f"{printable(str(path))} is not valid XML: {error}. Give the whole file."
        ) from None
    # If a setting is there twice, sgx_sign takes the first.
    return {child.tag: _parse_number((child.text or "").strip()) for child in reversed(root)}
