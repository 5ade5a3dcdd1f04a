"""Mends a manifest's mistakes in its text."""

from __future__ import annotations

import re

from ..core.errors import SgxprofError
from ..core.units import counted, printable
from . import check, patch, syntax, template
from .keys import Version

MAX_EDITS = 200  # the text is read again after each
# A setting behind a line number, or the mark of a diff, a list or a quotation.
_MARKED_SETTING = re.compile(rf"[^A-Za-z#]{{1,40}}(?:{'|'.join(syntax.SECTIONS)})\.[\w.]+\s*=")


def _require_no_lost_line(text: str, read_text: str, name: str) -> None:
    """Reading turns each line that is not TOML into a comment, which must not befall a setting."""
    pairs = zip(text.split("\n"), read_text.split("\n"), strict=False)
    for number, (line, read_line) in enumerate(pairs, start=1):
        if read_line.startswith("# ") and _MARKED_SETTING.match(line):
            raise SgxprofError(
                f"Nothing was written, since line {number} of {name} has something in front of "
                "its key. Remove that, or make the line a comment."
            )


def _task(mistake: check.Mistake) -> str:
    if not mistake.lost:
        return mistake.text
    return f"{mistake.text} The program may need what is set there, so move or remove it yourself."


def fixed(text: str, origin: object, version: Version) -> str:
    """A text that Gramine accepts, or an error that lists what only the user can decide."""
    name, reading = printable(str(origin)), template.read(text, origin, version)
    _require_no_lost_line(text, reading.text, name=name)
    mistakes = check.mistakes(reading.manifest, version)
    if sum(len(one.edits) for one in mistakes) > MAX_EDITS:
        raise SgxprofError(f"{name} needs over {MAX_EDITS} edits. Is it a Gramine manifest?")
    pieces = list(syntax.statements(reading.text))
    for mistake in mistakes:
        if mistake.edits and not mistake.lost:
            pieces = patch.edited(pieces, mistake.edits, version) or pieces
    text = "".join(pieces)
    left = check.mistakes(template.parse(text, origin, version), version)
    if left := [one for one in left if one.refused or (one.edits and not one.lost)]:
        raise SgxprofError(
            f"Nothing was written, since {name} has {counted(len(left), 'mistake')} for you to "
            "mend first:\n" + "\n".join(f"  {_task(mistake)}" for mistake in left)
        )
    return text
