"""Tells a file that the signer is given from a paste of one, and undoes what pasting adds.

The signers refuse all that is not a setting. In the file itself a stray line is therefore a mistake
to report, whereas in a paste it is the text around the file.
"""

from __future__ import annotations

import codecs
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

import re2

from ..syntax import SECTION_PATTERN
from . import findings
from .findings import SettingsFinding

# A quotation in a mail, or the line numbers of `cat -n`, may precede a line. RE2 reads this too.
LINE_PREFIX = "(?:[ \t\u00a0]{0,16}>){0,8}(?: {0,8}[0-9]{1,6}\t)?"
_PREFIXES = re.compile(f"(?m)^{LINE_PREFIX}")
_PLAIN_CHARACTERS = str.maketrans("\u201c\u201d", '""', "\u00ad\u200b\u200c\u200d\u2060\ufeff")
# Only a paste has a fence of Markdown's, or a shell's prompt.
_SIGN_OF_A_PASTE = re.compile(r"(?m)^[ \t>]{0,16}(?:```|~~~|\$ |[\w.-]{1,64}@\S{1,200}[$#] )")
_GRAMINE_SETTING = re2.compile(rf"(?m)^[ \t]*(?:{SECTION_PATTERN}\.[\w.]+ *=|\[{SECTION_PATTERN})")


def has_a_manifest(text: str) -> bool:
    """Says whether a text sets a key of Gramine's. A manifest's values may hold any other file."""
    return _GRAMINE_SETTING.search(text) is not None


def is_the_file_itself(text: str, path: Path, suffix: str) -> bool:
    return path.suffix == suffix and not _SIGN_OF_A_PASTE.search(text)


def plain(text: str) -> str:
    """Removes the prefixes of lines, and replaces the characters that only look plain."""
    return _PREFIXES.sub("", unicodedata.normalize("NFKC", text).translate(_PLAIN_CHARACTERS))


def not_plain(signer: str) -> SettingsFinding:
    """Returns the finding on a file that can be read only after `plain`."""
    return findings.error(
        "bad_syntax",
        f"{signer} refuses the no-break spaces, invisible characters, curly quotes or marks of "
        "quotation that a paste has left in this file. Type its lines again.",
    )


def byte_order_mark(path: Path, signer: str) -> Iterator[SettingsFinding]:
    """Reports the mark that editors on Windows put first, and that reading as text has dropped."""
    if not path.is_file():  # A pipe cannot be read again.
        return
    with path.open("rb") as file:
        start = file.read(len(codecs.BOM_UTF8))
    if start == codecs.BOM_UTF8:
        text = f"{signer} refuses a byte order mark. Save the file as UTF-8 without one."
        yield findings.error("bad_syntax", text)


def second_file(name: str) -> SettingsFinding:
    """Returns the finding on a paste that goes on with another file of the same kind."""
    text = f"Only the first {name} in this text was checked. Give each by itself."
    return SettingsFinding(id="second_file", text=text)
