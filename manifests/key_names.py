"""Decides whether the name of a setting is safe to store in a recording, which users share.

A key that no runtime knows can be a secret that was pasted in the wrong place. Its name is kept
only if it is made of the words of known keys, give or take a typing mistake.
"""

import difflib
import re
from collections.abc import Iterable

# This is a ratio of difflib's. It lets a word of four letters have one wrong.
_MIN_SIMILARITY = 0.75
_MAX_NAME_CHARACTERS = 64
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^A-Za-z._*-]+")


def words_of(names: Iterable[str]) -> frozenset[str]:
    """Splits names such as sgx.max_threads and HeapMaxSize into their words, in lower case."""
    return frozenset(word.lower() for name in names for word in _WORD.findall(name))


def is_made_of(name: str, known_words: frozenset[str]) -> bool:
    """Says whether each word of a name is a known word, or is spelt nearly like one."""
    if len(name) > _MAX_NAME_CHARACTERS:
        return False
    return all(_resembles_any(word, known_words) for word in words_of([name]))


def _resembles_any(word: str, known_words: frozenset[str]) -> bool:
    if word in known_words:
        return True
    if not word.isalpha():
        return False
    return bool(difflib.get_close_matches(word, known_words, n=1, cutoff=_MIN_SIMILARITY))


def placeholder(position: int) -> str:
    """Returns the name that is stored for an unknown key, by its position in its table."""
    return f"(unknown key {position})"
