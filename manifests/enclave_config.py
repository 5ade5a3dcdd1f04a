"""Reads Enclave.config.xml, the file that configures an enclave built with Intel's SGX SDK.

sgx_sign is the SDK's tool that reads this file. An excerpt is a part of the file, as people paste it.
"""

from __future__ import annotations

import re
from pathlib import Path
from xml.etree import ElementTree

from ..core.errors import SgxprofError
from ..core.units import KIB, MIB, printable
from . import key_names
from .settings_file import EXCERPT, REPEATED, Settings

NAME = "Enclave.config.xml"
_ROOT_TAG = "EnclaveConfiguration"
# sgx_sign uses these values for settings that the file leaves out.
DEFAULTS = {
    "HeapMaxSize": 16 * MIB,
    "HeapMinSize": 4 * KIB,
    "ReservedMemMaxSize": 0,
    "StackMaxSize": 256 * KIB,
    "TCSNum": 1,
    "MiscSelect": 0,
    "MiscMask": 0xFFFFFFFF,
    "EnableKSS": 0,
    "HW": 0,
    "LaunchKey": 0,
}
PRODUCT_ID_KEYS = ("ISVFAMILYID_H", "ISVFAMILYID_L", "ISVEXTPRODID_H", "ISVEXTPRODID_L")
# These say whose enclave it is and where it lies. They do not bear on speed, and are not stored.
_PRIVATE_KEYS = (
    "ProdID",
    "ISVSVN",
    *PRODUCT_ID_KEYS,
    "EnclaveImageAddress",
    "ELRangeStartAddress",
    "ELRangeSize",
)
# These are all the settings that sgx_sign reads.
KEYS = frozenset(_PRIVATE_KEYS).union(
    """ReleaseType IntelSigned ProvisionKey LaunchKey DisableDebug HW TCSNum TCSMaxNum TCSMinPool
    TCSPolicy StackMaxSize StackMinSize HeapMaxSize HeapMinSize HeapInitSize ReservedMemMaxSize
    ReservedMemMinSize ReservedMemInitSize ReservedMemExecutable MiscSelect MiscMask EnableKSS PKRU
    AMX UserRegionSize EnableAEXNotify EnableIPPFIPS EnableOSSLFIPS""".split()  # noqa: SIM905
)
_NUMBER_PATTERN_BY_BASE = {
    16: r"0[xX]0{0,16}[0-9a-fA-F]{1,16}",
    8: r"0[0-7]{0,22}",
    10: r"[1-9][0-9]{0,19}",
}
_NUMBER_BITS = 64
_ROOT = re.compile(rf"<{_ROOT_TAG}[\s>]")
_ELEMENT = re.compile(rf"<({'|'.join(sorted(KEYS))})>([^<>]{{0,100}})</\1>")
# In a manifest of Gramine's, an element can stand only in a comment, which begins with #.
_LINE_WITH_ELEMENT = re.compile(rf"^[^#\n]*?{_ELEMENT.pattern}", re.MULTILINE)
_COMMENT = re.compile(r"<!--.*?(?:-->|\Z)", re.DOTALL)
# Between the elements, dots show that lines were left out, and a sign begins a line of a diff.
_MARK_OF_EXCERPT = re.compile(r"\.\.\.|\u2026|^[+-]", re.MULTILINE)


def is_recognised(text: str) -> bool:
    """Says whether the text contains the start of an Enclave.config.xml, or one of its settings."""
    return bool(_ROOT.search(text) or _LINE_WITH_ELEMENT.search(text))


def _parse_number(text: str) -> int | None:
    """Reads an integer as C's strtoull does: 0x begins a hexadecimal one, and 0 an octal one.

    Spaces may stand in front of it, but not after it.
    """
    digits = text.lstrip().removeprefix("+")
    for base, pattern in _NUMBER_PATTERN_BY_BASE.items():
        if re.fullmatch(pattern, digits):
            number = int(digits, base)
            return number if number.bit_length() <= _NUMBER_BITS else None
    return None


def _without_comments(text: str) -> str:
    """Removes comments but not their lines. sgx_sign allows `--` in them, which XML forbids."""
    return _COMMENT.sub(lambda comment: "\n" * comment[0].count("\n"), text)


def parse_excerpt(text: str) -> Settings:
    """Returns the known settings anywhere in a text. Of two with one name, the later counts."""
    elements = _ELEMENT.findall(_without_comments(text))
    return {key: _parse_number(value.strip()) for key, value in elements} | {EXCERPT: True}


def parse(text: str, path: Path) -> Settings:
    """Returns the value of each setting, or None for one that sgx_sign cannot read as a number.

    Only the root element is parsed. So other output may surround it in a pasted text, and the text
    cannot declare XML entities. `path` names the file in errors.
    """
    text = _without_comments(text)
    root_start = _ROOT.search(text)
    if not root_start:
        return parse_excerpt(text)
    element, closing_tag, _ = text[root_start.start() :].partition(f"</{_ROOT_TAG}>")
    # Blank lines replace what is skipped, so that an error has the file's own line number.
    padding = "\n" * text.count("\n", 0, root_start.start())
    name = printable(str(path))
    try:
        root = ElementTree.fromstring(padding + element + closing_tag)
    except ElementTree.ParseError as error:
        raise SgxprofError(f"{name} is not valid XML: {error}. Give the whole file.") from None

    leading_text = root.text or ""
    text_after_elements = "".join(child.tail or "" for child in root)
    if _MARK_OF_EXCERPT.search(leading_text + text_after_elements):
        return parse_excerpt(element)
    if re.search(r"\w", leading_text):
        raise SgxprofError(
            f"{name} has text in front of its first setting, which sgx_sign refuses. Remove it, or "
            "put it between <!-- and -->."
        )
    settings: Settings = {}
    for child in root:
        if child.tag in settings:
            settings[child.tag] = REPEATED
        else:
            settings[child.tag] = None if child.attrib else _parse_number(child.text or "")
    return settings


def public(settings: Settings) -> Settings:
    """Returns the settings that a recording may store. A misspelt one is kept without its value."""
    known_words = key_names.words_of(KEYS)
    kept: Settings = {}
    for key, value in settings.items():
        if key in _PRIVATE_KEYS:
            continue
        if key in KEYS or key == EXCERPT:
            kept[key] = value
        elif key_names.is_made_of(key, known_words):
            kept[key] = None
    return kept
