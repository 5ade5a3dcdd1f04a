"""Which manifest keys each version of Gramine knows."""

import functools
import re
from pathlib import Path
from typing import Literal

import msgspec
import tomli

Version = tuple[int, int]
OLDEST: Version = (1, 4)
NEWEST: Version = (1, 9)


class Key(msgspec.Struct):
    type: Literal["bool", "int", "string", "size", "list", "any"]
    since: str = "1.4"
    until: str | None = None
    renamed: str | None = None
    values: list[str] = []
    range: tuple[int, int] | None = None

    def works_in(self, version: Version) -> bool:
        ended = self.until is not None and version > version_tuple(self.until)
        return max(version, OLDEST) >= version_tuple(self.since) and not ended


def version_tuple(version: str | None) -> Version:
    """An unknown version is taken to be the newest."""
    match = re.search(r"(\d+)\.(\d+)", version or "")
    return (int(match[1]), int(match[2])) if match else NEWEST


@functools.cache
def table() -> dict[str, Key]:
    text = Path(__file__).with_name("keys.toml").read_text(encoding="utf-8")
    return msgspec.convert(tomli.loads(text), dict[str, Key])


def lookup(key: str) -> Key | None:
    families = (name for name in table() if name.endswith("*") and key.startswith(name[:-1]))
    return table().get(next(families, key))
