"""Picks out the lines of a Gramine manifest from a text that also has prose, logs or commands.

Users paste manifests, or parts of them, into bug reports and into files for `sgxprof import`.
"""

from __future__ import annotations

import re

from .syntax import DEPTH_CHANGE, SECTION_PATTERN, SETTING, TOKEN

# People mark the place where they left lines out with "...", "[...]" or the like.
ELISION = re.compile(r"[\[(<]?(?:\.{3,}|\u2026)[\])>]?,?")
_ASSIGNMENT = re.compile(r"""(?:[\w."'-]|\{\{[^{}]{0,200}\}\})+[ \t]*=""")
_OTHER_TOML = re.compile(
    r"""\[+ ?[\w."'-]+ ?\]+\s*(?:#|$)"""  # a table's header
    rf"|\[*{SECTION_PATTERN}\.\w"  # the start of a key or header, even a damaged one
    r"|\{"  # an inline table, or Jinja's markup
    r"""|"[^"]*",?\s*(?:#|$)"""  # a string that is an entry of a list
    r"|[\]}],?\s*$"  # the end of a list or table
)
_MARKDOWN_FENCES = ("```", "~~~")
_JINJA_DELIMITERS = {"{%": "%}", "{#": "#}", "{{": "}}"}
_MULTILINE_QUOTES = ('"""', "'''")


class TomlLineFilter:
    """Is given the lines of a text in order, and says of each whether it belongs to a manifest.

    A block of manifest lines opens at a dotted key or at Jinja's markup. It stays open for as long
    as the lines look like TOML, and another block may open later.
    """

    def __init__(self, *, is_open: bool = False) -> None:
        # This is True once a line has set a key in one of Gramine's sections.
        self.has_setting = False
        # This is True inside a block of manifest lines.
        self.is_open = is_open
        self._bracket_depth = 0
        # Inside a string or Jinja markup that spans lines, this is the mark that will end it.
        self._closing_mark: str | None = None

    def takes(self, line: str) -> bool:
        """Says whether the next line of the text belongs to the manifest."""
        line = line.strip()
        if self._closing_mark:
            if self._closing_mark in line:
                self._closing_mark = None
            return True
        if line.startswith(_MARKDOWN_FENCES):
            self.is_open = False
            self._bracket_depth = 0
            return False
        if SETTING.match(line):
            self.has_setting = True
            self.is_open = True
        elif _opens_block(line):
            self.is_open = True
        elif self.is_open and self._bracket_depth == 0:
            self.is_open = _continues_block(line)
        if self.is_open:
            change = sum(DEPTH_CHANGE.get(token.lastgroup, 0) for token in TOKEN.finditer(line))
            self._bracket_depth = max(self._bracket_depth + change, 0)
            self._closing_mark = _missing_closing_mark(line)
        return self.is_open


def _opens_block(line: str) -> bool:
    """Says whether a line begins with a Jinja statement or comment, or assigns to a dotted key."""
    if line.startswith(("{%", "{#")):
        return True
    key = line.partition("=")[0]
    return "." in key and _ASSIGNMENT.match(line) is not None


def _continues_block(line: str) -> bool:
    if not line or line.startswith("#") or ELISION.fullmatch(line):
        return True
    return bool(_ASSIGNMENT.match(line) or _OTHER_TOML.match(line))


def _missing_closing_mark(line: str) -> str | None:
    """Returns the mark that will end Jinja markup or a string which this line leaves open."""
    for opening, closing in _JINJA_DELIMITERS.items():
        if line.rfind(opening) > line.rfind(closing):
            return closing
    if not line.startswith("#"):
        for quotes in _MULTILINE_QUOTES:
            if line.count(quotes) % 2 == 1:
                return quotes
    return None
