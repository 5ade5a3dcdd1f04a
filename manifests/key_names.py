"""Which names of settings a recording may keep.

A key that no runtime knows can be a secret that was pasted in the wrong place. Its name is kept
only if it is made of the words of known keys, give or take a typing mistake.
"""

import difflib
import re
from collections.abc import Iterable

_CLOSE_SPELLING = 0.75  # lets a word of four letters have one wrong
_LONGEST_NAME = 64


def words_of(names: Iterable[str]) -> frozenset[str]:
    """Splits names such as sgx.max_threads and HeapMaxSize into their words, in lower case."""
    word = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^A-Za-z._*-]+")
    return frozenset(found.lower() for name in names for found in word.findall(name))


def is_made_of(name: str, known_words: frozenset[str]) -> bool:
    return len(name) <= _LONGEST_NAME and all(
        word in known_words
        or (word.isalpha() and difflib.get_close_matches(word, known_words, 1, _CLOSE_SPELLING))
        for word in words_of([name])
    )


def stand_in(position: int) -> str:
    """Returns the name that is stored for an unknown key, by its position in its table."""
    return f"(unknown key {position})"
