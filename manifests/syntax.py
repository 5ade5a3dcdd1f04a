"""Splits the text of a Gramine manifest into tokens and statements, without parsing its values.

A TOML parser cannot do this, because the text may be a template, which is TOML mixed with Jinja's
markup, or may have been damaged by pasting.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator

# These are the top-level tables of a manifest.
SECTIONS = ("sgx", "loader", "libos", "fs", "sys")
SECTION_PATTERN = f"(?:{'|'.join(SECTIONS)})"
# This matches a line that sets a key in one of the sections, or is the header of a table in one.
SETTING = re.compile(
    rf"""^[ \t]*(?:{SECTION_PATTERN}\.[\w."'-]+[ \t]*=|\[+{SECTION_PATTERN}[.\]])""", re.MULTILINE
)

# In the next two patterns, markup or a string that is never closed takes the rest of its line or
# of the text. Otherwise the same characters would be scanned again from each opening mark.
JINJA_PATTERN = r"\{\{.*?(?:\}\}|$)|\{%.*?(?:%\}|$)|\{#.*?(?:#\}|$)"
_STRING_PATTERN = (
    r'"""(?s:.*?)(?:"""|\Z)'
    r"|'''(?s:.*?)(?:'''|\Z)"
    rf'|"(?:{JINJA_PATTERN}|\\.|[^"\\\n])*"?'
    rf"|'(?:{JINJA_PATTERN}|[^'\n])*'?"
)
# Web pages and word processors leave special spaces, invisible characters and curly quotes.
_TYPOGRAPHIC_PATTERN = (
    r"[\u00a0\u00ad\u2000-\u200f\u202f\u2060\u3000\ufeff]|\u201c[^\u201c\u201d\n]*\u201d"
)
# The `lastgroup` of a match is the kind of the token. Keys, numbers and commas are skipped.
TOKEN = re.compile(
    rf"(?P<string>{_STRING_PATTERN})"
    rf"|(?P<jinja>{JINJA_PATTERN})"
    r"|(?P<comment>#[^\r\n]*)"
    r"|(?P<open>[\[{])"
    r"|(?P<close>[\]}])"
    r"|(?P<newline>\n)"
    rf"|(?P<typographic>{_TYPOGRAPHIC_PATTERN})",
    re.MULTILINE,
)
# What each kind of token adds to the number of brackets and braces that are open.
DEPTH_CHANGE: dict[str | None, int] = {"open": 1, "close": -1}


def statements(text: str) -> Iterator[str]:
    """Splits a text into its lines, but keeps together the lines of a value that spans several.

    Comments, blank lines and line ends are kept, so joining the statements gives the text back.
    """
    start = 0
    depth = 0
    for token in TOKEN.finditer(text):
        depth = max(depth + DEPTH_CHANGE.get(token.lastgroup, 0), 0)
        if token.lastgroup == "newline" and depth == 0:
            yield text[start : token.end()]
            start = token.end()
    if start < len(text):
        yield text[start:]


def describe_typographic_character(text: str) -> str | None:
    """Says where the first special space or curly quote is, outside strings and comments."""
    if text.isascii():
        return None
    for token in TOKEN.finditer(text):
        if token.lastgroup == "typographic":
            line_number = text.count("\n", 0, token.start()) + 1
            character = token[0][0]
            name = unicodedata.name(character).lower()
            return f"line {line_number} has a {name} (U+{ord(character):04X})"
    return None


def without_typographic_characters(text: str) -> str:
    """Makes curly quotes straight and special spaces plain, and removes invisible characters.

    Strings are left alone, since a path may have any character.
    """

    def plain_form(token: re.Match[str]) -> str:
        if token.lastgroup != "typographic":
            return token[0]
        is_in_curly_quotes = len(token[0]) > 1
        if is_in_curly_quotes:
            return f'"{token[0][1:-1]}"'
        return " " if token[0].isspace() else ""

    return text if text.isascii() else TOKEN.sub(plain_form, text)
