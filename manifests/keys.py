"""Says which manifest keys each version of Gramine reads, and which values they take.

The facts themselves are in keys.toml, beside this file.
"""

import difflib
import functools
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import msgspec
import tomli

from .edits import KeyPath, key_path

# A version of Gramine is its major and its minor number.
Version = tuple[int, int]
# sgxprof supports these two versions and those between them.
OLDEST: Version = (1, 4)
NEWEST: Version = (1, 9)
# Up to this version, a manifest must name Gramine's library OS in loader.entrypoint.
LAST_WITHOUT_DEFAULT_LIBOS: Version = (1, 7)
# From this version on, `gramine-manifest` checks a manifest against a schema, and refuses unknown
# keys. Earlier versions ignore them.
FIRST_WITH_SCHEMA: Version = (1, 8)
# A misspelt key must have this ratio of difflib's with the key that is suggested for it.
_MIN_SIMILARITY = 0.8


class KeySpec(msgspec.Struct, kw_only=True):
    """What Gramine accepts for one key of a manifest."""

    type: Literal["bool", "int", "string", "size", "list", "any"]
    # These are the first and the last version that read the key.
    since: str = "1.4"
    until: str | None = None
    # A key that Gramine no longer reads may have been replaced by another.
    replaced_by: str | None = msgspec.field(default=None, name="renamed")
    # If this is not empty, the key takes no other values.
    values: list[str] = []
    # These are the least and the greatest value of a number.
    range: tuple[int, int] | None = None
    # Gramine's loader ignores most obsolete keys, but stops at those for which this is set.
    is_refused_by_loader: bool = msgspec.field(default=False, name="refused")

    def works_in(self, version: Version) -> bool:
        """Says whether that version of Gramine reads the key."""
        if self.until is not None and version > version_tuple(self.until):
            return False
        return max(version, OLDEST) >= version_tuple(self.since)


def version_tuple(version: str | None) -> Version:
    """Turns a text such as "1.8post~UNRELEASED" into (1, 8). An unknown version is the newest."""
    match = re.search(r"(\d{1,9})\.(\d{1,9})", version or "")
    return (int(match[1]), int(match[2])) if match else NEWEST


@functools.cache
def known_keys() -> dict[str, KeySpec]:
    """Returns every key of any version. A name such as `loader.env.*` stands for many keys."""
    text = Path(__file__).with_name("keys.toml").read_text(encoding="utf-8")
    return msgspec.convert(tomli.loads(text), dict[str, KeySpec])


@functools.cache
def known_tables() -> frozenset[KeyPath]:
    """Returns the path of every TOML table that holds a known key, such as ("sgx", "profile")."""
    paths = map(key_path, known_keys())
    return frozenset(path[:length] for path in paths for length in range(1, len(path)))


def lookup(dotted_key: str) -> KeySpec | None:
    """Returns what Gramine accepts for a key, or None if no version has that key."""
    for name, spec in known_keys().items():
        if name.endswith("*") and dotted_key.startswith(name.removesuffix("*")):
            return spec
    return known_keys().get(dotted_key)


def newest_for(dotted_keys: Iterable[str]) -> Version:
    """Returns the newest supported version that has dropped none of these keys."""
    specs = filter(None, map(lookup, dotted_keys))
    last_versions = [version_tuple(spec.until) for spec in specs]
    return max(min(last_versions, default=NEWEST), OLDEST)


def probably_meant(unknown_key: str, among: Iterable[str]) -> str | None:
    """Returns the key that the user probably meant, or None unless exactly one key fits."""
    candidates = [name for name in among if "*" not in name]
    # A dotted key below a [table] header gets that header's name in front.
    matches = [name for name in candidates if unknown_key.endswith(f".{name}")]
    if not matches:
        matches = difflib.get_close_matches(unknown_key, candidates, n=1, cutoff=_MIN_SIMILARITY)
    if not matches:
        last_part = unknown_key.rpartition(".")[2]
        matches = [name for name in candidates if name.endswith(f".{last_part}")]
    return matches[0] if len(matches) == 1 else None
