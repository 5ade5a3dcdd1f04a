"""What the Markdown reports share. Users' text never becomes markup, a link or a mention."""

import re

from ...core.units import printable

# An underscore inside a word means nothing, and stays readable in the source.
_SPECIAL = re.compile(r"[\\`*\[\]<>|~&$]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|^[-+#=](?!\d)")
_REFERENCE = re.compile(r"[@#](?=\w)")  # GitHub links these even when they are escaped


def escape(text: str) -> str:
    escaped = _SPECIAL.sub(r"\\\g<0>", printable(text))
    return _REFERENCE.sub(r"\g<0>&#8203;", escaped)


def table(rows: list[list[str]], justifications: str = "") -> str:
    """The first row has the titles. Unless told otherwise, all but the first column are figures."""
    sides = justifications or "<" + ">" * (len(rows[0]) - 1)
    titles, *body = ([escape(cell) for cell in row] for row in rows)
    rule = ["---:" if side == ">" else "---" for side in sides]
    return "\n".join(f"| {' | '.join(row)} |" for row in (titles, rule, *body))


def code(lines: list[str], language: str) -> list[str]:
    longest = max(map(len, re.findall("`+", "".join(lines))), default=0)
    fence = "`" * max(longest + 1, 3)
    return [fence + language, *map(printable, lines), fence]


def document(*blocks: str) -> bytes:
    return ("\n\n".join(filter(None, blocks)) + "\n").encode()
