"""Puts the values of a sweep's parameters in place of `{NAME}`, always as text.

In a line for the shell, a value is quoted to suit the quotes around its placeholder, so that the
shell neither splits it nor runs any part of it. Braces around any other word stay, as awk needs.
"""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping, Sequence

from ....core.errors import UsageError
from ....core.shell_words import base_name

# `${NAME}` is the shell's own variable.
_PLACEHOLDER = re.compile(r"(?<!\$)\{([^{}\s]+)\}")
_SHELL = re.compile(r"(?:a|ba|da|k|z)?sh")
_LINE_FOLLOWS = re.compile(r"-[a-z]*c[a-z]*")
# After one of these, quotes have other rules, or the text is read by a shell a second time.
_OTHER_QUOTING = re.compile(
    rf"\$[({{'\[]|`|<<|\(\(|(?:^|\s)#|\b(?:eval|ssh|su|trap|watch)\s|\b{_SHELL.pattern}\s+-"
)


def names_in(text: str) -> set[str]:
    return set(_PLACEHOLDER.findall(text))


def in_text(text: str, values: Mapping[str, str]) -> str:
    return _PLACEHOLDER.sub(lambda match: values.get(match[1], match[0]), text)


def in_command(words: Sequence[str], values: Mapping[str, str]) -> list[str]:
    """Fills in each word of a command. The word after `sh -c` is a line for the shell."""
    filled = []
    for index, word in enumerate(words):
        has_shell = any(_SHELL.fullmatch(base_name(earlier)) for earlier in words[:index])
        if has_shell and _LINE_FOLLOWS.fullmatch(words[index - 1]):
            filled.append(in_shell_line(word, values, option="the command"))
        else:
            filled.append(in_text(word, values))
    return filled


def in_shell_line(line: str, values: Mapping[str, str], *, option: str) -> str:
    """`option` says in an error where the line was given."""

    def quoted(match: re.Match[str]) -> str:
        if match[1] not in values:
            return match[0]
        value, before = values[match[1]], line[: match.start()]
        open_quote = _open_quote(before)
        if shlex.quote(value) == value:
            # Empty quotes keep a value from lengthening a variable's name, or naming a descriptor.
            joins_name = open_quote != "'" and re.search(r"\$\w+$", before)
            is_redirected = not open_quote and line.startswith(("<", ">"), match.end())
            return f'""{value}' if joins_name or is_redirected else value
        if open_quote == "\\" or _OTHER_QUOTING.search(before):
            raise UsageError(
                f"A value of {match[0]} has characters that are special to the shell, and cannot be "
                f"quoted safely at its place in {option}. Move that line into a script, and give "
                f"it {match[0]} as an argument."
            )
        return f"{open_quote}{shlex.quote(value)}{open_quote}"

    return _PLACEHOLDER.sub(quoted, line)


def _open_quote(text: str) -> str:
    """Returns the quote that is still open after a text, or a backslash that ends it, or nothing."""
    quote, is_escaped = "", False
    for character in text:
        if is_escaped:
            is_escaped = False
        elif character == "\\" and quote != "'":
            is_escaped = True
        elif character == quote:
            quote = ""
        elif character in "'\"" and not quote:
            quote = character
    return "\\" if is_escaped else quote
