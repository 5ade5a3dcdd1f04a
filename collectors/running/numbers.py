"""Patterns and parsers for numbers as tools print them, in any locale.

A number has at most 20 digits, as a 64-bit counter has. The patterns match no part of a longer
one, and take a bounded number of steps wherever they are tried.
"""

import re

_SEPARATOR = "[,.'\u2019\u00a0\u202f ]"
DIGITS = r"(?<!\d)\d{1,20}(?!\d)"
# Indian locales group by two above the thousands.
COUNT = (
    rf"(?<!\d)(?!(?:\d{{1,3}}{_SEPARATOR}){{9}})"
    rf"(?:\d{{1,3}}(?:{_SEPARATOR}\d{{2,3}}){{0,7}}{_SEPARATOR}\d{{3}}|\d{{1,20}})(?!\d)"
)
DECIMAL = rf"(?:{COUNT})[.,]{DIGITS}"


def count(text: str) -> int:
    """Parses a whole number, in which every separator is a thousands separator."""
    return int(re.sub(r"\D", "", text))


def decimal(text: str) -> float:
    """Parses a number that its tool always prints with a fraction, so its last separator is the point."""
    *whole, fraction = re.split(r"[.,]", text)
    return float(f"{count(''.join(whole))}.{fraction}") if whole else float(count(fraction))
