"""The names and numbers of Linux's system calls on x86-64, which are listed in syscall_names.toml.

A word from a log is stored as a call's name only if it is in this list, since any other word may be
the program's own data.
"""

import functools
from pathlib import Path

import tomli

UNKNOWN = "unknown"


@functools.cache
def by_number() -> dict[int, str]:
    """Returns the name of each system call by its number."""
    # Each key of the file is a number, and its value has the names from that number on.
    table = tomli.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
    name_by_number: dict[int, str] = {}
    for first_number, words in table.items():
        name_by_number.update(enumerate(words.split(), start=int(first_number)))
    return name_by_number


@functools.cache
def names() -> frozenset[str]:
    return frozenset(by_number().values())


def public(word: str) -> str:
    """Returns a word if it is safe to store as the name of a call, and otherwise UNKNOWN.

    A short number is safe too: Gramine logs the number of a call that it has no name for.
    """
    return word if word in names() or (len(word) <= 3 and word.isdecimal()) else UNKNOWN
