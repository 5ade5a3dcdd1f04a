"""Reads and writes sgxprof's JSON files, which may be gzipped and may carry a format version.

A file is written whole or not at all. One that cannot be read gives an error with the next step.
"""

import gzip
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
# An upgrade converts the decoded JSON of one format to that of the next.
Upgrade = Callable[[dict[str, Any]], dict[str, Any]]

# The largest file that is read, after unpacking. A profile of 50,000 deep stacks has about 10 MiB.
_MOST_MIB = 512
_ERRORS_OF_A_DAMAGED_FILE = (
    msgspec.DecodeError,
    UnicodeError,
    RecursionError,
    EOFError,
    gzip.BadGzipFile,
    zlib.error,
)


class _Versioned(msgspec.Struct, kw_only=True):
    """Decodes the format version of a file, and ignores all its other keys."""

    format: int | None = None


def timestamp() -> str:
    """Returns the current time as files store it: in UTC and ISO 8601."""
    return datetime.now(timezone.utc).isoformat(timespec="seconds")


def require_writable(path: Path) -> None:
    """Raises unless a file or a folder can be made at `path`. Call it before any long work."""
    try:
        nearest_folder = next(
            folder for folder in path.absolute().parents if folder.is_symlink() or folder.exists()
        )
        if path.is_symlink():
            path.stat()  # This raises if the link leads nowhere.
        trial_folder = path if path.is_dir() else nearest_folder
        with tempfile.TemporaryFile(dir=trial_folder, buffering=0) as file:
            file.write(b".")
    except OSError as error:
        remedy = remedy_for(error, otherwise="Name another place with -o.")
        raise SgxprofError(f"Cannot write {path}: {error.strerror}. {remedy}") from None


def _escape_invalid_text(value: Any) -> Any:
    """Returns a copy of JSON data in which whatever UTF-8 cannot encode is a backslash escape."""
    if isinstance(value, dict):
        return {
            _escape_invalid_text(key): _escape_invalid_text(item) for key, item in value.items()
        }
    if isinstance(value, (list, tuple)):
        return [_escape_invalid_text(item) for item in value]
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    return value


def encode(value: object) -> bytes:
    """Returns a value as JSON. The bytes of a file name that is not UTF-8 become escapes."""
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        return msgspec.json.encode(_escape_invalid_text(msgspec.to_builtins(value)))


def write(path: Path, value: object) -> None:
    """Stores a value as JSON, which is gzipped if the name ends in .gz and indented otherwise."""
    data = encode(value)
    if path.suffix == ".gz":
        data = gzip.compress(data, compresslevel=6, mtime=0)
    else:
        data = msgspec.json.format(data, indent=1) + b"\n"
    write_whole(path, data)


def write_whole(path: Path, data: bytes) -> None:
    """Writes a file under another name and then renames it, so that nobody sees a part of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        partial.write_bytes(data)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _read_text(path: Path, remedy: str) -> str:
    """Returns the unpacked text of a file, and stops reading as soon as that is over the limit."""
    chunks = []
    with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
        while chunk := file.read(MIB):
            chunks.append(chunk)
            if len(chunks) > _MOST_MIB:
                raise SgxprofError(
                    f"{path} holds over {_MOST_MIB} MiB, which is the limit. {remedy}"
                )
    return b"".join(chunks).decode("utf-8-sig")


def _decode_and_upgrade(text: str, upgrades: Sequence[Upgrade]) -> Any:
    value = msgspec.json.decode(text)
    try:
        for upgrade in upgrades:
            value = upgrade(value)
    except (KeyError, TypeError, AttributeError) as error:
        raise msgspec.DecodeError(f"it cannot be upgraded: {error}") from None
    return msgspec.to_builtins(value)


def read(path: Path, kind: type[T], remedy: str, upgrades: Sequence[Upgrade] | None = None) -> T:
    """Reads a file as the type `kind`. An error's message ends with `remedy`, the next step.

    For a file with a format version, `upgrades` has a function for each earlier format, from
    format 1 on. So an empty list means that format 1 is current, and None that there is no version.
    """
    try:
        text = _read_text(path, remedy)
        if upgrades is None:
            return msgspec.json.decode(text, type=kind)
        current_version = len(upgrades) + 1
        version = msgspec.json.decode(text, type=_Versioned).format
        if not version or version == current_version:
            return msgspec.json.decode(text, type=kind)
        if not 0 < version < current_version:
            raise SgxprofError(
                f"{path} has format {version}, and this sgxprof reads up to {current_version}. "
                "Upgrade sgxprof."
            )
        upgraded = _decode_and_upgrade(text, upgrades[version - 1 :])
        return msgspec.convert(upgraded, kind, str_keys=True)
    except _ERRORS_OF_A_DAMAGED_FILE as error:
        raise SgxprofError(f"{path} is damaged or not sgxprof's ({error}). {remedy}") from None
    except OSError as error:
        raise SgxprofError(f"Cannot read {path}: {error.strerror}. {remedy}") from None
