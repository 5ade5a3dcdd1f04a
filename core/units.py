"""Parses sizes, and formats sizes, times, counts and users' text for display."""

import re
import reprlib

from .errors import SgxprofError

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30
PAGE_BYTES = 4096

_SIZE = re.compile(r"(\d{1,20}(?:\.\d{1,20})?)\s*(?:([KMGT])(?:i?B)?|B)?", re.IGNORECASE)


def parse_size(text: str) -> int:
    """Returns the bytes of a size such as `256M`, `1.5 GiB` or `4096`.

    As in Gramine, a suffix stands for a power of 1024, and a size must fit into 64 bits.
    """
    match = _SIZE.fullmatch(text.strip())
    if match:
        power = "kmgt".index(match[2].lower()) + 1 if match[2] else 0
        size_bytes = int(float(match[1]) * KIB**power)
        if size_bytes < 1 << 64:
            return size_bytes
    raise SgxprofError(f"{reprlib.repr(text)} is not a size. Write it like 93M or 8G.")


def manifest_size(size_bytes: int) -> str:
    """Formats a size exactly, as Gramine's manifest wants it: `256M`, for example."""
    for suffix, unit in (("G", GIB), ("M", MIB), ("K", KIB)):
        if size_bytes % unit == 0:
            return f"{size_bytes // unit}{suffix}"
    return str(size_bytes)


def power_of_two_above(size_bytes: float) -> int:
    """Returns the smallest power of two that is at least the given size."""
    return 1 << max(int(size_bytes) - 1, 0).bit_length()


def _rounded(value: float) -> str:
    """Formats a number with three significant digits, or from 100 on as a whole number."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def format_size(size_bytes: float) -> str:
    for name, unit in (("GiB", GIB), ("MiB", MIB), ("KiB", KIB)):
        if size_bytes >= unit:
            return f"{_rounded(size_bytes / unit)} {name}"
    return counted(size_bytes, "byte")


def format_time(seconds: float) -> str:
    magnitude = abs(seconds)
    if magnitude >= 100:
        return f"{seconds:,.0f} s"
    if magnitude >= 0.01 or magnitude == 0:
        return f"{seconds:.2f} s"
    for name, unit in (("ms", 1e-3), ("µs", 1e-6)):
        if magnitude >= unit:
            return f"{seconds / unit:.1f} {name}"
    return f"{_rounded(seconds * 1e9)} ns"


def format_latency(seconds: float) -> str:
    """Formats a request's time. Two decimals of a second would make 11 ms and 14 ms look alike."""
    return f"{seconds * 1e3:.3g} ms" if 1e-3 <= seconds < 0.9 else format_time(seconds)


def counted(count: float, noun: str, plural: str = "") -> str:
    """Formats a count with its noun in the right number, as in `1 OCALL` or `312,400 OCALLs`."""
    if round(count) != 1:
        noun = plural or f"{noun}s"
    return f"{count:,.0f} {noun}"


def printable(text: str) -> str:
    """Escapes control characters, so that a user's text cannot steer a terminal or break a line."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
