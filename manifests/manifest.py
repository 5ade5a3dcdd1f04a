"""A parsed manifest, addressed by dotted keys, with Gramine's defaults."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import tomli

from ..core.errors import SgxprofError
from ..core.units import GIB, MIB, parse_size

T = TypeVar("T")

REDACTED = "(redacted)"
# Gramine's own parser needs minutes for far smaller files.
MAX_BYTES = 256 * MIB

_TUNING_VARIABLE = re.compile(
    r"(MALLOC|OMP|GOMP|KMP|MKL)_\w+|OPENBLAS_NUM_THREADS|GLIBC_TUNABLES|GOMAXPROCS"
    r"|LD_PRELOAD|LD_LIBRARY_PATH|PYTHONDONTWRITEBYTECODE|PYTHONPYCACHEPREFIX"
)
_SECRET_KEY = re.compile(r"insecure__keys|protected_files_key|loader\.env\.(?P<variable>[^.]+)")
_OVERLAYS = Path(__file__).with_name("overlays")


def read_source(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise SgxprofError(f"{path} is over 256 MiB, which is too large for a manifest.")
        return path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise SgxprofError(f"Cannot read the manifest {path}: {error.strerror}.") from None


class Manifest:
    def __init__(self, data: dict[str, Any]) -> None:
        self.data = data

    @classmethod
    def parse(cls, text: str, origin: object) -> Manifest:
        try:
            return cls(tomli.loads(text))
        except (tomli.TOMLDecodeError, RecursionError) as error:
            raise SgxprofError(
                f"{origin} is not a valid manifest: {error}. Gramine would refuse it too."
            ) from None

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
        """What may go into a bug report: no keys, no environment but tuning, and no hashes."""
        files = {"sgx.trusted_files": self.trusted_files} if self.trusted_files else {}
        public: dict[str, Any] = _without_secrets(self.changed(files).data, "")
        return public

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


def _without_secrets(value: Any, key: str) -> Any:
    """By the key's ending, since a key under the wrong table header is no less secret."""
    if isinstance(value, dict):
        return {name: _without_secrets(inner, f"{key}.{name}") for name, inner in value.items()}
    if isinstance(value, list):
        return [_without_secrets(inner, key) for inner in value]
    secret = _SECRET_KEY.search(key)
    if (
        not secret
        or isinstance(value, bool)
        or _TUNING_VARIABLE.fullmatch(secret["variable"] or "")
    ):
        return value
    return REDACTED if isinstance(value, str) else 0  # still of the wrong type, for lint


def as_lines(changes: Mapping[str, Any]) -> list[str]:
    """For strings, numbers and booleans, JSON is TOML. None stands for a removal."""
    return [
        f"# remove {key}" if value is None else f"{key} = {json.dumps(value)}"
        for key, value in changes.items()
    ]


def mentions_secret(line: str) -> bool:
    return _SECRET_KEY.search(line) is not None


def _flatten(table: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in table.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value
