"""Corrects the mistakes in the text of a Gramine manifest or template, for `sgxprof lint --fix`."""

from __future__ import annotations

import re
from collections.abc import Iterable

from ..core.errors import SgxprofError
from ..core.units import counted, printable
from . import check, patch, syntax, template
from .keys import Version

# The whole text is parsed again after each edit, so their number is limited.
MAX_EDITS = 200
# This matches a setting behind a line number, or behind the mark of a diff, a list or a quotation.
_PREFIXED_SETTING = re.compile(rf"[^A-Za-z#]{{1,40}}(?:{'|'.join(syntax.SECTIONS)})\.[\w.]+\s*=")


def _require_no_lost_setting(*, original_text: str, cleaned_text: str, file_name: str) -> None:
    """Refuses to go on if a setting is among the lines that cleaning turned into comments."""
    line_pairs = zip(original_text.split("\n"), cleaned_text.split("\n"), strict=False)
    for number, (original_line, cleaned_line) in enumerate(line_pairs, start=1):
        if cleaned_line.startswith("# ") and _PREFIXED_SETTING.match(original_line):
            raise SgxprofError(
                f"Nothing was written, since line {number} of {file_name} has something in front "
                "of its key. Remove that, or make the line a comment."
            )


def _has_safe_fix(mistake: check.Mistake) -> bool:
    """Says whether there are edits for a mistake, and they delete nothing that may be needed."""
    return bool(mistake.edits) and not mistake.lost_settings


def _with_safe_fixes(text: str, mistakes: Iterable[check.Mistake], version: Version) -> str:
    statements = list(syntax.statements(text))
    for mistake in filter(_has_safe_fix, mistakes):
        edited = patch.edit_statements(statements, mistake.edits, version)
        if edited:
            statements = edited
    return "".join(statements)


def _instruction_for_user(mistake: check.Mistake) -> str:
    if not mistake.lost_settings:
        return mistake.text
    return f"{mistake.text} The program may need what is set there, so move or remove it yourself."


def fixed(text: str, origin: object, version: Version) -> str:
    """Returns the text, corrected so that this version of Gramine accepts it.

    If a mistake is left that only the user can correct, this raises an error that lists all such
    mistakes. `origin` names the file in errors.
    """
    file_name = printable(str(origin))
    expanded = template.read(text, origin, version)
    _require_no_lost_setting(original_text=text, cleaned_text=expanded.text, file_name=file_name)
    mistakes = check.mistakes(expanded.manifest, version)
    if sum(len(mistake.edits) for mistake in mistakes) > MAX_EDITS:
        raise SgxprofError(f"{file_name} needs over {MAX_EDITS} edits. Is it a Gramine manifest?")

    fixed_text = _with_safe_fixes(expanded.text, mistakes, version)
    # Moving all the keys out of a table that Gramine does not know leaves its header to be removed.
    mistakes = check.mistakes(template.parse(fixed_text, origin, version), version)
    fixed_text = _with_safe_fixes(fixed_text, mistakes, version)

    # A mistake that still has a safe fix is one whose edits could not be made in the text.
    remaining = [
        mistake
        for mistake in check.mistakes(template.parse(fixed_text, origin, version), version)
        if mistake.refused or _has_safe_fix(mistake)
    ]
    if remaining:
        instructions = "\n".join(f"  {_instruction_for_user(mistake)}" for mistake in remaining)
        raise SgxprofError(
            f"Nothing was written, since {file_name} has {counted(len(remaining), 'mistake')} for "
            f"you to mend first:\n{instructions}"
        )
    return fixed_text
