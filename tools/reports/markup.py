"""Builds the pieces of the Markdown reports. Users' text never becomes markup, a link or a mention."""

import re

from ...core.units import printable

# This matches what Markdown would interpret. An underscore inside a word means nothing to it, and
# is left as it is so that names stay readable in the source.
_SPECIAL = re.compile(r"[\\`*\[\]<>|~&$]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|^[-+#=](?!\d)")
# GitHub links @name and #123 even when they are escaped. A zero-width space prevents that.
_REFERENCE = re.compile(r"[@#](?=\w)")


def escape(text: str) -> str:
    """Returns Markdown that shows the text literally."""
    escaped = _SPECIAL.sub(r"\\\g<0>", printable(text))
    return _REFERENCE.sub(r"\g<0>&#8203;", escaped)


def table(rows: list[list[str]], alignments: str = "") -> str:
    """Returns a table whose first row has the titles.

    `alignments` has `<` (left) or `>` (right) for each column. By default the first column is
    aligned left, and the others, which hold figures, right.
    """
    if not alignments:
        alignments = "<".ljust(len(rows[0]), ">")
    titles, *body = ([escape(cell) for cell in row] for row in rows)
    rule = ["---:" if alignment == ">" else "---" for alignment in alignments]
    return "\n".join(f"| {' | '.join(row)} |" for row in (titles, rule, *body))


def code_block(lines: list[str], language: str) -> list[str]:
    """Puts lines between fences that are longer than any run of backticks in them."""
    longest_run = max(map(len, re.findall("`+", "".join(lines))), default=0)
    fence = "`" * max(longest_run + 1, 3)
    return [fence + language, *map(printable, lines), fence]


def document(blocks: list[str]) -> bytes:
    """Joins the blocks that are not empty, with a blank line between them."""
    return ("\n\n".join(filter(None, blocks)) + "\n").encode()
