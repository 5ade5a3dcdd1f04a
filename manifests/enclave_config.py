"""Reads Enclave.config.xml, the settings of an enclave of Intel's SDK."""

from __future__ import annotations

import re
from pathlib import Path
from xml.etree import ElementTree

from ..core.errors import SgxprofError
from ..core.units import KIB, MIB, printable

_ROOT = "EnclaveConfiguration"
DEFAULTS = {"HeapMaxSize": 16 * MIB, "StackMaxSize": 256 * KIB, "TCSNum": 1, "MiscSelect": 0}
KEYS = frozenset(
    """ProdID ISVSVN ReleaseType IntelSigned ProvisionKey LaunchKey DisableDebug HW TCSNum TCSMaxNum
    TCSMinPool TCSPolicy StackMaxSize StackMinSize HeapMaxSize HeapMinSize HeapInitSize
    ReservedMemMaxSize ReservedMemMinSize ReservedMemInitSize ReservedMemExecutable MiscSelect
    MiscMask EnableKSS ISVFAMILYID_H ISVFAMILYID_L ISVEXTPRODID_H ISVEXTPRODID_L
    EnclaveImageAddress ELRangeStartAddress ELRangeSize PKRU AMX UserRegionSize EnableAEXNotify
    EnableIPPFIPS EnableOSSLFIPS""".split()  # noqa: SIM905
)
_NUMBERS = ((r"0[xX][0-9a-fA-F]{1,16}", 16), (r"0[0-7]{0,22}", 8), (r"[1-9][0-9]{0,19}", 10))


def is_recognised(text: str) -> bool:
    return bool(re.search(rf"<{_ROOT}[\s>]", text))


def _number(text: str) -> int | None:
    """As C reads it."""
    return next((int(text, base) for form, base in _NUMBERS if re.fullmatch(form, text)), None)


def parse(text: str, path: Path) -> dict[str, int | None]:
    """None stands for a value that is no number. All outside the root is passed over, so no entity
    can be declared."""
    start, closing = text.index(f"<{_ROOT}"), f"</{_ROOT}>"
    own, found, _ = text[start:].partition(closing)
    try:
        root = ElementTree.fromstring("\n" * text.count("\n", 0, start) + own + found)
    except ElementTree.ParseError as error:
        raise SgxprofError(
            f"{printable(str(path))} is not valid XML: {error}. Give the whole file."
        ) from None
    # Of two with one name, sgx_sign takes the first.
    return {one.tag: _number((one.text or "").strip()) for one in reversed(root)}
