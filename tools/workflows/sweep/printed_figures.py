"""Reads the numbers that `--figure` asks for, such as a benchmark's own score, from a run's output."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence

from ....core.errors import UsageError
from ....core.secrets import is_variable_name

_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d*)?")

FigurePatterns = Mapping[str, re.Pattern[str]]


def patterns_of(arguments: Sequence[str]) -> FigurePatterns:
    patterns = {}
    for argument in arguments:
        name, _, text = argument.partition("=")
        if not is_variable_name(name) or not text or name in patterns:
            raise UsageError(
                "Each --figure takes a name of its own, = and a regular expression, like "
                "--figure 'score=Score: (\\S+)'"
            )
        try:
            patterns[name] = re.compile(text, re.MULTILINE)
        except re.error as error:
            raise UsageError(f"--figure {name} is no regular expression: {error}.") from None
        if not patterns[name].groups:
            raise UsageError(f"--figure {name} has no group. Put the number's part in parentheses.")
    return patterns


def read(patterns: FigurePatterns, output: str) -> dict[str, float]:
    """Returns the number in the first group of each pattern's last match, where there is one."""
    output = output.replace("\r\n", "\n")
    figures = {}
    for name, pattern in patterns.items():
        texts = [match[1] for match in pattern.finditer(output) if match[1]]
        if texts and (number := _number(texts[-1].strip())) is not None:
            figures[name] = number
    return figures


def _number(text: str) -> float | None:
    """A comma sets off thousands where it can, and is a decimal comma otherwise."""
    try:
        number = float(text.replace(",", "" if _THOUSANDS.fullmatch(text) else "."))
    except ValueError:
        return None
    return number if math.isfinite(number) else None
