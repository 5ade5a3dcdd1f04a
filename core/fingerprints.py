"""Lets `diff` tell whether two commands were the same, although their words are not stored.

A plain hash of a command would give away a short password to anyone who tries them all. A
fingerprint is an HMAC under a random key that stays in the user's data folder.
"""

import contextlib
import hashlib
import hmac
import json
import os
import tempfile
from pathlib import Path

from .facts import Facts
from .secrets import lacks_words

_KEY_BYTES = 32
_HEX_DIGITS = 16  # Each half of a fingerprint has this length.


def _key() -> bytes:
    """Returns this user's secret key, which is made on first use."""
    base = os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share"
    path = Path(base) / "sgxprof" / "fingerprint-key"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        # The file is private from the start, and appears whole or not at all.
        with tempfile.NamedTemporaryFile(dir=path.parent, buffering=0) as file:
            file.write(os.urandom(_KEY_BYTES))
            with contextlib.suppress(FileExistsError):  # Another sgxprof made one meanwhile.
                os.link(file.name, path)
    return path.read_bytes()


def of_words(words: object) -> str | None:
    """Returns `KEY:DIGEST`, whose first half names the key, or None if no key can be kept."""
    try:
        key = _key()
    except (OSError, RuntimeError):  # The second is raised for a user without a home folder.
        return None
    if len(key) != _KEY_BYTES:
        return None
    messages = (b"name of the key", json.dumps(words, default=str).encode())
    digests = (hmac.new(key, message, hashlib.sha256).hexdigest() for message in messages)
    return ":".join(digest[:_HEX_DIGITS] for digest in digests)


def add_to_facts(facts: Facts, name: str, words: object, stored: list[str]) -> None:
    """Stores a fingerprint of the full command `words`, if its `stored` form is redacted."""
    if lacks_words(stored) and (fingerprint := of_words(words)):
        facts.fingerprints[name] = fingerprint


def are_same(first: str | None, second: str | None) -> bool | None:
    """Says whether two fingerprints are of the same command.

    Returns None if that cannot be told, because one is missing or they have different keys.
    """
    if not first or not second or first.partition(":")[0] != second.partition(":")[0]:
        return None
    return first == second
