"""Parses a Gramine manifest, the TOML file that configures an enclave, and reads its settings.

Settings are addressed by dotted keys, such as "sgx.max_threads". The properties of `Manifest` give
Gramine's default for a setting that the file leaves out.
"""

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
from ..core.units import GIB, KIB, MIB, parse_size, printable
from . import redaction
from .edits import key_path, value_at
from .formatting import toml_value

T = TypeVar("T")

# Gramine takes this many of sgx.max_threads for itself: the IPC worker, the async worker, and one
# for the handshake of each new pipe or thread.
HELPER_THREADS = 3

# Gramine's own parser needs minutes for far smaller files.
MAX_BYTES = 256 * MIB
# These limits are far above any real manifest. The entries of lists, such as the trusted files, do
# not count as keys.
MAX_KEYS = 5_000
MAX_DEPTH = 32
MAX_KEY_CHARACTERS = 512

# These defaults are from Gramine's documentation of the manifest's syntax.
_DEFAULT_STACK_BYTES = 256 * KIB
_DEFAULT_MAX_THREADS = 4
_DEFAULT_ENCLAVE_BYTES = 256 * MIB
_DEFAULT_EDMM_ENCLAVE_BYTES = 1024 * GIB

_TOO_DEEP = f"tables or lists that are nested over {MAX_DEPTH} deep"
_NUMBER_TOO_LARGE = "a number of over 64 bits"
_OVERLAY_FOLDER = Path(__file__).with_name("overlays")


def read_source(path: Path, keep_newlines: bool = False) -> str:
    """Returns the text of a manifest or template, and refuses a file that is too large for one."""
    remedy = "That is too large for a manifest: check the path."
    return read_text(path, MAX_BYTES, remedy, keep_newlines)


class Manifest:
    """The settings of one manifest. `data` holds them as nested dictionaries and lists."""

    def __init__(self, data: dict[str, Any]) -> None:
        self.data = data

    @classmethod
    def parse(cls, text: str, origin: object) -> Manifest:
        """Parses plain TOML, without Jinja's markup. `origin` names the file in errors."""
        name = printable(str(origin))
        try:
            data = tomli.loads(text)
        except tomli.TOMLDecodeError as error:
            raise SgxprofError(
                f"{name} is not a valid manifest: {printable(str(error))}. Gramine would refuse "
                f"it too.{_syntax_hint(text, str(error))}"
            ) from None
        except RecursionError:
            excess: str | None = _TOO_DEEP
        except ValueError:
            excess = _NUMBER_TOO_LARGE
        else:
            excess = _exceeded_limit(data)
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
        """Loads overlays/NAME.toml, a few keys that turn on a mode of profiling in any manifest."""
        return cls.load(_OVERLAY_FOLDER / f"{name}.toml")

    def find(self, key: str) -> Any:
        """Returns the value of a key as it is written, of whatever type, or None if it is absent."""
        return value_at(self.data, key_path(key))

    def get(self, key: str, default: T) -> T:
        """Returns the value of a key, or the default if it is absent or of another type."""
        value = self.find(key)
        return value if type(value) is type(default) else default

    def items(self) -> Iterator[tuple[str, Any]]:
        """Yields the dotted key and the value of every setting that is not itself a table."""
        return _flatten(self.data, prefix="")

    def changed(self, changes: Mapping[str, Any]) -> Manifest:
        """Returns a copy with dotted keys set to new values. A value of None removes its key."""
        data = dict(self.data)
        for key, value in changes.items():
            *parents, name = key.split(".")
            table = data
            for parent in parents:
                child = table.get(parent)
                table[parent] = dict(child) if isinstance(child, dict) else {}
                table = table[parent]
            if value is None:
                table.pop(name, None)
            else:
                table[name] = value
        return Manifest(data)

    def redacted(self) -> dict[str, Any]:
        """Returns the data without anything that may be a secret, so that it can be shared."""
        return redaction.public(self.data)

    def store_in(self, facts: Facts) -> None:
        """Puts the redacted manifest, and a fingerprint of its arguments, into a recording."""
        facts.manifest = self.redacted()
        stored_arguments = Manifest(facts.manifest).get("loader.argv", list[str]())
        fingerprints.add_to_facts(
            facts, "loader.argv", self.find("loader.argv"), stored=stored_arguments
        )

    def env(self, name: str) -> str | None:
        """Returns the value that the manifest gives an environment variable, if it gives one."""
        value = self.get("loader.env", dict[str, Any]()).get(name)
        if isinstance(value, dict):
            value = value.get("value")
        return value if isinstance(value, str) else None

    def size(self, key: str) -> int | None:
        """Returns a setting such as "256M" in bytes, or None if it is absent or is not a size."""
        try:
            return parse_size(self.get(key, ""))
        except SgxprofError:
            return None

    @property
    def edmm(self) -> bool:
        """Whether pages are added to the enclave as it runs (EDMM), and not all when it is built."""
        return self.get("sgx.edmm_enable", False)

    @property
    def enclave_bytes(self) -> int:
        default = _DEFAULT_EDMM_ENCLAVE_BYTES if self.edmm else _DEFAULT_ENCLAVE_BYTES
        return self.size("sgx.enclave_size") or default

    @property
    def stack_bytes(self) -> int:
        """The size of the first thread's stack, and of each other whose size is not chosen."""
        return self.size("sys.stack.size") or _DEFAULT_STACK_BYTES

    @property
    def max_threads(self) -> int:
        """How many thread slots the enclave starts with. sgx.thread_num is the key's old name."""
        return self.get("sgx.max_threads", self.get("sgx.thread_num", _DEFAULT_MAX_THREADS))

    def adds_threads(self, version: tuple[int, ...]) -> bool:
        """Says whether that version of Gramine adds thread slots as the program needs them."""
        return self.edmm and version >= (1, 6)

    @property
    def rpc_threads(self) -> int:
        """How many host threads serve calls for the enclave, in Gramine's "exitless" mode."""
        return self.get("sgx.insecure__rpc_thread_num", 0)

    @property
    def arena_limit(self) -> int | None:
        """The limit that the environment sets on the number of glibc's malloc arenas, if any."""
        settings = f"arena_max={self.env('MALLOC_ARENA_MAX')} {self.env('GLIBC_TUNABLES')}"
        match = re.search(r"arena_max=(\d{1,9})", settings)
        return int(match[1]) if match else None

    @property
    def log_level(self) -> str:
        return self.get("loader.log_level", "error")

    @property
    def attests(self) -> bool:
        """Whether remote attestation is turned on."""
        return self.find("sgx.remote_attestation") not in (None, False, "none")

    @property
    def trusted_files(self) -> list[str]:
        """The URIs of the files whose hashes Gramine checks, whichever way they are written."""
        entries = self.get("sgx.trusted_files", list[Any]())
        return [str(entry.get("uri") if isinstance(entry, dict) else entry) for entry in entries]


def as_lines(changes: Mapping[str, Any]) -> list[str]:
    """Formats changes as lines to paste into a manifest. A value of None asks for a removal."""
    return [
        f"# remove {key}" if value is None else f"{key} = {toml_value(value)}"
        for key, value in changes.items()
    ]


def _flatten(table: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in table.items():
        if isinstance(value, dict):
            yield from _flatten(value, prefix=f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _exceeded_limit(data: dict[str, Any]) -> str | None:
    """Describes what in the data is over one of sgxprof's limits, or returns None."""
    key_count = 0
    # Each item is a value, its depth, and the length of its dotted key. Inside a list there is no
    # dotted key, and the length is None. The root has -1, since no dot precedes the first name.
    pending: list[tuple[Any, int, int | None]] = [(data, 0, -1)]
    while pending:
        value, depth, key_length = pending.pop()
        if key_length is not None:
            key_count += 1
        if key_count > MAX_KEYS:
            return f"over {MAX_KEYS:,} keys"
        if depth > MAX_DEPTH:
            return _TOO_DEEP
        if key_length is not None and key_length > MAX_KEY_CHARACTERS:
            return f"a key of over {MAX_KEY_CHARACTERS} characters"
        if isinstance(value, dict):
            for name, child in value.items():
                child_length = None if key_length is None else key_length + 1 + len(name)
                pending.append((child, depth + 1, child_length))
        elif isinstance(value, list):
            pending += ((child, depth + 1, None) for child in value)
        elif isinstance(value, int) and value.bit_length() > 64:
            return _NUMBER_TOO_LARGE
    return None


def _syntax_hint(text: str, parser_message: str) -> str:
    """Returns a space and a sentence on how to correct a common error of TOML, or else "".

    The sentence names a key, and never a value, which may be a secret.
    """
    position = re.search(r"at line (\d+)", parser_message)
    if not position:
        return ""
    line_number = int(position[1])
    lines = text.split("\n", line_number)
    if len(lines) < line_number:
        return ""
    setting = re.match(r"""\s*([\w.]{1,200})\s*=\s*(["'\[{]?)""", lines[line_number - 1])
    if not setting:
        return ""
    key, opening_quote_or_bracket = setting.groups()
    if "overwrite" in parser_message:
        return f" {key} is set twice: keep one."
    if not opening_quote_or_bracket:
        return f" If {key} is a string or a size, put it in quotes."
    return ""
