"""Numbers as tools print them in any locale."""

import re

_SEPARATOR = "[,.'\u2019\u00a0\u202f ]"
# Indian locales group by two above the thousands.
COUNT = rf"\d{{1,3}}(?:{_SEPARATOR}\d{{2,3}})*{_SEPARATOR}\d{{3}}(?!\d)|\d+"
DECIMAL = rf"(?:{COUNT})[.,]\d+"


def count(text: str) -> int:
    """A whole number, in which every separator is a thousands separator."""
    return int(re.sub(r"\D", "", text))


def decimal(text: str) -> float:
    """A number that its tool always prints with a fraction, so its last separator is the point."""
    *whole, fraction = re.split(r"[.,]", text)
    return float(f"{count(''.join(whole))}.{fraction}") if whole else float(count(fraction))
