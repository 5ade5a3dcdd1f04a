"""A parsed manifest, addressed by dotted keys, with Gramine's defaults."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import tomli

from ..core import fingerprints
from ..core.errors import SgxprofError
from ..core.facts import Facts
from ..core.text_files import read_text
from ..core.units import GIB, MIB, parse_size, printable
from . import redaction, syntax

T = TypeVar("T")

# The IPC worker, the async worker, and one for the handshake of each new pipe or thread.
HELPER_THREADS = 3

# Gramine's own parser needs minutes for far smaller files.
MAX_BYTES = 256 * MIB
# Far above any real manifest. The entries of lists, such as the trusted files, are not keys.
MAX_KEYS = 5_000
MAX_DEPTH = 32
MAX_KEY_CHARACTERS = 512

_TOO_DEEP = f"tables or lists that are nested over {MAX_DEPTH} deep"
_TOO_LARGE = "a number of over 64 bits"
_OVERLAYS = Path(__file__).with_name("overlays")


def read_source(path: Path, keep_newlines: bool = False) -> str:
    remedy = "That is too large for a manifest: check the path."
    return read_text(path, MAX_BYTES, remedy, keep_newlines)


class Manifest:
    def __init__(self, data: dict[str, Any]) -> None:
        self.data = data

    @classmethod
    def parse(cls, text: str, origin: object) -> Manifest:
        name = printable(str(origin))
        try:
            data = tomli.loads(text)
        except tomli.TOMLDecodeError as error:
            raise SgxprofError(
                f"{name} is not a valid manifest: {printable(str(error))}. Gramine would refuse it too."
                + _hint(text, str(error))
            ) from None
        except RecursionError:
            excess: str | None = _TOO_DEEP
        except ValueError:
            excess = _TOO_LARGE
        else:
            excess = _excess(data)
        if excess:
            raise SgxprofError(
                f"{name} has {excess}, which sgxprof does not read. Remove that part."
            )
        return cls(data)

    @classmethod
    def load(cls, path: Path) -> Manifest:
        return cls.parse(read_source(path), path)

    @classmethod
    def overlay(cls, name: str) -> Manifest:
        """One of the shipped sets of profiling keys."""
        return cls.load(_OVERLAYS / f"{name}.toml")

    def find(self, key: str) -> Any:
        """The value as written, or None."""
        value: Any = self.data
        for part in key.split("."):
            value = value.get(part) if isinstance(value, dict) else None
        return value

    def get(self, key: str, default: T) -> T:
        """The value, unless it is absent or of another type than the default."""
        value = self.find(key)
        return value if type(value) is type(default) else default

    def items(self) -> Iterator[tuple[str, Any]]:
        """Every value that is not a table, under its dotted key."""
        return _flatten(self.data, "")

    def changed(self, changes: Mapping[str, Any]) -> Manifest:
        """A copy with dotted keys set, or removed where the value is None."""
        data = dict(self.data)
        for key, value in changes.items():
            *parents, name = key.split(".")
            table = data
            for parent in parents:
                inner = table.get(parent)
                table[parent] = dict(inner) if isinstance(inner, dict) else {}
                table = table[parent]
            if value is None:
                table.pop(name, None)
            else:
                table[name] = value
        return Manifest(data)

    def redacted(self) -> dict[str, Any]:
        """What may go into a bug report."""
        return redaction.public(self.data)

    def store_in(self, facts: Facts) -> None:
        """Gives a recording what is safe of this manifest, and a fingerprint of its arguments."""
        facts.manifest = self.redacted()
        stored = Manifest(facts.manifest).get("loader.argv", list[str]())
        fingerprints.add_to_facts(facts, "loader.argv", self.find("loader.argv"), stored=stored)

    def env(self, name: str) -> str | None:
        value = self.get("loader.env", dict[str, Any]()).get(name)
        value = value.get("value") if isinstance(value, dict) else value
        return value if isinstance(value, str) else None

    def size(self, key: str) -> int | None:
        try:
            return parse_size(self.get(key, ""))
        except SgxprofError:
            return None

    @property
    def edmm(self) -> bool:
        return self.get("sgx.edmm_enable", False)

    @property
    def enclave_bytes(self) -> int:
        return self.size("sgx.enclave_size") or (1024 * GIB if self.edmm else 256 * MIB)

    @property
    def max_threads(self) -> int:
        return self.get("sgx.max_threads", self.get("sgx.thread_num", 4))

    def adds_threads(self, version: tuple[int, ...]) -> bool:
        """Whether that Gramine makes further thread slots as they are needed."""
        return self.edmm and version >= (1, 6)

    @property
    def rpc_threads(self) -> int:
        return self.get("sgx.insecure__rpc_thread_num", 0)

    @property
    def arena_limit(self) -> int | None:
        settings = f"arena_max={self.env('MALLOC_ARENA_MAX')} {self.env('GLIBC_TUNABLES')}"
        found = re.search(r"arena_max=(\d{1,9})", settings)
        return int(found[1]) if found else None

    @property
    def log_level(self) -> str:
        return self.get("loader.log_level", "error")

    @property
    def attests(self) -> bool:
        return self.find("sgx.remote_attestation") not in (None, False, "none")

    @property
    def trusted_files(self) -> list[str]:
        entries = self.get("sgx.trusted_files", list[Any]())
        return [str(entry.get("uri") if isinstance(entry, dict) else entry) for entry in entries]


def _excess(data: dict[str, Any]) -> str | None:
    """The limit that a manifest is over."""
    keys = 0
    # With the length of the dotted key, which is None inside a list.
    waiting: list[tuple[Any, int, int | None]] = [(data, 0, -1)]
    while waiting:
        value, depth, length = waiting.pop()
        keys += length is not None
        if keys > MAX_KEYS:
            return f"over {MAX_KEYS:,} keys"
        if depth > MAX_DEPTH:
            return _TOO_DEEP
        if (length or 0) > MAX_KEY_CHARACTERS:
            return f"a key of over {MAX_KEY_CHARACTERS} characters"
        if isinstance(value, dict):
            waiting += (
                (inner, depth + 1, None if length is None else length + 1 + len(name))
                for name, inner in value.items()
            )
        elif isinstance(value, list):
            waiting += ((inner, depth + 1, None) for inner in value)
        elif isinstance(value, int) and value.bit_length() > 64:
            return _TOO_LARGE
    return None


def as_lines(changes: Mapping[str, Any]) -> list[str]:
    """None stands for a removal."""
    return [
        f"# remove {key}" if value is None else f"{key} = {syntax.written(value)}"
        for key, value in changes.items()
    ]


def _flatten(table: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in table.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _hint(text: str, error: str) -> str:
    """It names a key, and never a value, which may be a secret."""
    number = re.search(r"at line (\d+)", error)
    line = "".join(text.split("\n", int(number[1]))[int(number[1]) - 1 :][:1]) if number else ""
    if not (setting := re.match(r"""\s*([\w.]{1,200})\s*=\s*(["'\[{]?)""", line)):
        return ""
    if "overwrite" in error:
        return f" {setting[1]} is set twice: keep one."
    return f" If {setting[1]} is a string or a size, put it in quotes." * (not setting[2])
