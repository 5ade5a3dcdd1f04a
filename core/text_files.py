"""Reads a user's text file as UTF-8, and refuses one that is over a limit of size.

A pipe or a device has no size to check beforehand, so it is read until it passes the limit.
In both functions, `remedy` is the sentence that tells the user what to do about too large a file.
"""

from collections.abc import Iterator
from pathlib import Path

from .errors import SgxprofError
from .units import format_size, printable

_CHUNK_CHARACTERS = 8192


def _unreadable(path: Path, error: OSError) -> SgxprofError:
    return SgxprofError(f"Cannot read {printable(str(path))}: {error.strerror}. Check the path.")


def _too_large(path: Path, limit_bytes: int, remedy: str) -> SgxprofError:
    return SgxprofError(f"{printable(str(path))} is over {format_size(limit_bytes)}. {remedy}")


def read_text(path: Path, limit_bytes: int, remedy: str, keep_newlines: bool = False) -> str:
    """Returns the whole text of a file. With `keep_newlines`, a CRLF stays as it is."""
    newline = "" if keep_newlines else None
    try:
        if path.stat().st_size > limit_bytes:
            raise _too_large(path, limit_bytes, remedy)
        with path.open(encoding="utf-8-sig", errors="replace", newline=newline) as file:
            text = file.read(limit_bytes + 1)
    except OSError as error:
        raise _unreadable(path, error) from None
    if len(text) > limit_bytes:
        raise _too_large(path, limit_bytes, remedy)
    return text


def read_chunks(path: Path, *, limit_bytes: int, remedy: str, longest_line: int) -> Iterator[str]:
    """Yields the text of a file in chunks of whole lines, each of which ends with a newline.

    A line of over `longest_line` characters may lose its end, but then still has more than that.
    """
    remaining = limit_bytes
    try:
        if path.stat().st_size > limit_bytes:
            raise _too_large(path, limit_bytes, remedy)
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            while remaining >= 0:
                chunk = file.read(_CHUNK_CHARACTERS)
                line_end = file.readline(longest_line + 1)
                chunk += line_end
                if not chunk:
                    return
                remaining -= len(chunk)
                # Skip the rest of a line that is too long.
                while remaining >= 0 and len(line_end) > longest_line and line_end[-1] != "\n":
                    line_end = file.readline(longest_line + 1)
                    remaining -= len(line_end)
                yield chunk if chunk.endswith("\n") else f"{chunk}\n"
    except OSError as error:
        raise _unreadable(path, error) from None
    raise _too_large(path, limit_bytes, remedy)
