"""Versioned JSON files, written whole or not at all."""

import gzip
import itertools
import tempfile
import zlib
from collections.abc import Callable, Sequence
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from .errors import SgxprofError, remedy_for
from .units import MIB

T = TypeVar("T")
Upgrade = Callable[[dict[str, Any]], dict[str, Any]]

_MOST_MIB = 512  # of one file, unpacked; 50,000 deep stacks take about 10
_DAMAGE = (
    msgspec.DecodeError,
    UnicodeError,
    RecursionError,
    EOFError,
    gzip.BadGzipFile,
    zlib.error,
)


class _Versioned(msgspec.Struct, kw_only=True):
    format: int | None = None


def timestamp() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="seconds")


def require_writable(path: Path) -> None:
    """Whether a file or a folder can be made there, before the work that it is to hold."""
    try:
        nearest = next(one for one in path.absolute().parents if one.is_symlink() or one.exists())
        if path.is_symlink():
            path.stat()
        with tempfile.TemporaryFile(dir=path if path.is_dir() else nearest, buffering=0) as file:
            file.write(b".")
    except OSError as error:
        remedy = remedy_for(error, otherwise="Name another place with -o.")
        raise SgxprofError(f"Cannot write {path}: {error.strerror}. {remedy}") from None


def _as_text(value: Any) -> Any:
    if isinstance(value, dict):
        return {_as_text(key): _as_text(inner) for key, inner in value.items()}
    if isinstance(value, (list, tuple)):
        return list(map(_as_text, value))
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value


def encode(value: object) -> bytes:
    """As JSON, in which the bytes of a name that is not UTF-8 become escapes."""
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        return msgspec.json.encode(_as_text(msgspec.to_builtins(value)))


def write(path: Path, value: object) -> None:
    data = encode(value)
    if path.suffix == ".gz":
        data = gzip.compress(data, compresslevel=6, mtime=0)
    else:
        data = msgspec.json.format(data, indent=1) + b"\n"
    write_whole(path, data)


def write_whole(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        partial.write_bytes(data)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _upgraded(text: str, upgrades: Sequence[Upgrade]) -> Any:
    value = msgspec.json.decode(text)
    try:
        for upgrade in upgrades:
            value = upgrade(value)
    except (KeyError, TypeError, AttributeError) as error:
        raise msgspec.DecodeError(f"it cannot be upgraded: {error}") from None
    return msgspec.to_builtins(value)


def read(path: Path, kind: type[T], remedy: str, upgrades: Sequence[Upgrade] | None = None) -> T:
    """A file with a version has `upgrades`: one for each earlier format, to the next."""
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            data = b"".join(itertools.islice(iter(lambda: file.read(MIB), b""), _MOST_MIB + 1))
        if len(data) > _MOST_MIB * MIB:
            raise SgxprofError(f"{path} holds over {_MOST_MIB} MiB, which is the limit. {remedy}")
        text = data.decode("utf-8-sig")
        version = upgrades is not None and msgspec.json.decode(text, type=_Versioned).format
        if not version or upgrades is None or version == len(upgrades) + 1:
            return msgspec.json.decode(text, type=kind)
        if not 0 < version <= len(upgrades):
            raise SgxprofError(
                f"{path} has format {version}, and this sgxprof reads up to {len(upgrades) + 1}. "
                "Upgrade sgxprof."
            )
        return msgspec.convert(_upgraded(text, upgrades[version - 1 :]), kind, str_keys=True)
    except _DAMAGE as error:
        raise SgxprofError(f"{path} is damaged or not sgxprof's ({error}). {remedy}") from None
    except OSError as error:
        raise SgxprofError(f"Cannot read {path}: {error.strerror}. {remedy}") from None
