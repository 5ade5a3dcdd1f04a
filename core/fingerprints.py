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
_DIGITS = 16  # of each half of a fingerprint


def _key() -> bytes:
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


def _fingerprint(words: object) -> str | None:
    """Returns `KEY:DIGEST`, whose first half names the key, or None if no key can be kept."""
    try:
        key = _key()
    except (OSError, RuntimeError):  # The second is raised for a user without a home folder.
        return None
    if len(key) != _KEY_BYTES:
        return None
    messages = (b"name of the key", json.dumps(words, default=str).encode())
    digests = (hmac.new(key, message, hashlib.sha256).hexdigest() for message in messages)
    return ":".join(digest[:_DIGITS] for digest in digests)


def add_to_facts(facts: Facts, name: str, words: object, stored: list[str]) -> None:
    """Adds the fingerprint of a command to a recording that lacks some of its words."""
    if lacks_words(stored) and (made := _fingerprint(words)):
        facts.fingerprints[name] = made


def are_same(first: str | None, second: str | None) -> bool | None:
    """Returns None if a fingerprint is missing, or if they were made with different keys."""
    if not first or not second or first.partition(":")[0] != second.partition(":")[0]:
        return None
    return first == second
