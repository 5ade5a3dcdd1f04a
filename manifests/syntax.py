"""The text of a manifest or template: its statements, and which lines of a paste belong to it."""

from __future__ import annotations

import json
import re
import unicodedata
from collections.abc import Iterator
from typing import Any

SECTIONS = ("sgx", "loader", "libos", "fs", "sys")
_SECTION = f"(?:{'|'.join(SECTIONS)})"
SETTING = re.compile(
    rf"""^[ \t]*(?:{_SECTION}\.[\w."'-]+[ \t]*=|\[+{_SECTION}[.\]])""", re.MULTILINE
)
# One that is not closed takes the rest of its line or text, so nothing is scanned twice.
JINJA = r"\{\{.*?(?:\}\}|$)|\{%.*?(?:%\}|$)|\{#.*?(?:#\}|$)"
_STRING = (
    r'"""(?s:.*?)(?:"""|\Z)' + r"|'''(?s:.*?)(?:'''|\Z)"
    rf"""|"(?:{JINJA}|\\.|[^"\\\n])*"?|'(?:{JINJA}|[^'\n])*'?"""
)
_ODD = r"[\u00a0\u00ad\u2000-\u200f\u202f\u2060\u3000\ufeff]|\u201c[^\u201c\u201d\n]*\u201d"
TOKEN = re.compile(
    rf"(?P<string>{_STRING})|(?P<jinja>{JINJA})|(?P<comment>#[^\r\n]*)"
    rf"|(?P<open>[\[{{])|(?P<close>[\]}}])|(?P<end>\n)|(?P<odd>{_ODD})",
    re.MULTILINE,
)
_ASSIGNS = re.compile(r"""(?:[\w."'-]|\{\{[^{}]{0,200}\}\})+[ \t]*=""")
_TOML = re.compile(
    rf"""\[+ ?[\w."'-]+ ?\]+\s*(?:#|$)|\[*{_SECTION}\.\w|\{{|"[^"]*",?\s*(?:#|$)|[\]}}],?\s*$"""
)
ELISION = re.compile(r"[\[(<]?(?:\.{3,}|\u2026)[\])>]?,?")
_BARE = re.compile(r"[A-Za-z0-9_-]+")


def _depth_after(line: str, depth: int) -> int:
    for token in TOKEN.finditer(line):
        depth += (token.lastgroup == "open") - (token.lastgroup == "close")
    return max(depth, 0)


def statements(text: str) -> Iterator[str]:
    """Its lines, with those of one value joined."""
    start = depth = 0
    for token in TOKEN.finditer(text):
        depth = max(depth + (token.lastgroup == "open") - (token.lastgroup == "close"), 0)
        if token.lastgroup == "end" and not depth:
            yield text[start : token.end()]
            start = token.end()
    if start < len(text):
        yield text[start:]


def odd_character(text: str) -> str | None:
    """The first that a web page or a word processor left outside the strings and comments."""
    tokens = () if text.isascii() else TOKEN.finditer(text)
    if not (odd := next((token for token in tokens if token.lastgroup == "odd"), None)):
        return None
    line, character = text.count("\n", 0, odd.start()) + 1, odd[0][0]
    return f"line {line} has a {unicodedata.name(character).lower()} (U+{ord(character):04X})"


def without_odd_characters(text: str) -> str:
    """Strings are left alone, since a path may have any character."""

    def plain(token: re.Match[str]) -> str:
        if token.lastgroup != "odd":
            return token[0]
        return f'"{token[0][1:-1]}"' if len(token[0]) > 1 else " " * token[0].isspace()

    return text if text.isascii() else TOKEN.sub(plain, text)


class TomlLineFilter:
    """Is shown each line of a paste, and says whether it is the manifest's."""

    def __init__(self) -> None:
        self.has_setting = self.is_open = False  # the second: more of it may follow
        self._depth, self._awaited = 0, ""

    def takes(self, line: str) -> bool:
        body = line.strip()
        if self._awaited:
            self._awaited *= self._awaited not in body
            return True
        if body.startswith(("```", "~~~")):
            self.is_open, self._depth = False, 0
            return False
        if SETTING.match(body):
            self.has_setting = self.is_open = True
        elif body.startswith(("{%", "{#")) or (
            "." in (body.partition("=")[0]) and _ASSIGNS.match(body)
        ):
            self.is_open = True
        elif not self.is_open:
            return False
        elif not (self._depth or not body or body[0] == "#" or ELISION.fullmatch(body)):
            self.is_open = bool(_ASSIGNS.match(body) or _TOML.match(body))
        if self.is_open:
            self._depth = _depth_after(body, self._depth)
            pairs = (("{%", "%}"), ("{#", "#}"), ("{{", "}}"))
            unclosed = [end for start, end in pairs if body.rfind(start) > body.rfind(end)]
            unclosed += [q for q in ('"""', "'''") if body.count(q) % 2 and body[0] != "#"]
            self._awaited = unclosed[0] if unclosed else ""
        return self.is_open


def written(value: Any) -> str:
    """In TOML, on one line. A template's expressions stay as they are."""
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{dotted((k,))} = {written(v)}' for k, v in value.items())} }}"
    if isinstance(value, list):
        return f"[{', '.join(map(written, value))}]"
    if isinstance(value, str):
        parts = re.split(r"(\{\{[^{}]*\}\})", value)
        parts[::2] = (json.dumps(part, ensure_ascii=False)[1:-1] for part in parts[::2])
        return '"{}"'.format("".join(parts))
    return json.dumps(value, default=str)


def dotted(path: tuple[str | int, ...]) -> str:
    """`fs.mounts[2].type`"""
    parts = (
        f"[{part}]"
        if isinstance(part, int)
        else f".{part if _BARE.fullmatch(part) else written(part)}"
        for part in path
    )
    return "".join(parts).removeprefix(".")
