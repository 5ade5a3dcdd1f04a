"""Reads Occlum.json. Only the settings that bear on speed are kept, so none is a secret."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

from ..core.errors import SgxprofError
from ..core.units import printable
from . import key_names

NAME = "Occlum.json"
KEYS = (
    *(
        f"resource_limits.{name}"
        for name in (
            *("user_space_size", "user_space_max_size", "kernel_space_heap_size"),
            *("kernel_space_heap_max_size", "kernel_space_stack_size"),
            *("max_num_of_threads", "init_num_of_threads"),
        )
    ),
    *(f"process.default_{name}_size" for name in ("stack", "heap", "mmap")),
    *(f"feature.{name}" for name in ("amx", "pkru", "io_uring", "enable_edmm", "enable_posix_shm")),
)
_TABLES = ("resource_limits", "process", "feature")
_UNITS = {"B": 0, "KB": 10, "MB": 20, "GB": 30, "TB": 40}
_OPENING = re.compile(r'\{\s*"')
_LIKE_A_SIZE = re.compile(r"[\d. ]{1,20}[A-Za-z]{0,3} ?")


def is_recognised(text: str) -> bool:
    return bool(re.search(r'"resource_limits"\s*:', text))


def size_bytes(value: object) -> int | None:
    found = (
        re.fullmatch(r"\s*(\d{1,20})\s*([KMGT]?B)\s*", value) if isinstance(value, str) else None
    )
    return int(found[1]) << _UNITS[found[2]] if found else None


def _safe(key: str, value: object) -> object:
    is_plain = isinstance(value, int) or (isinstance(value, str) and _LIKE_A_SIZE.fullmatch(value))
    return value if key in KEYS and is_plain else None


def public(settings: dict[str, Any]) -> dict[str, Any]:
    """Returns the settings with only the names that a recording may keep."""
    known_words = key_names.words_of(KEYS)
    return {key: value for key, value in settings.items() if key_names.is_made_of(key, known_words)}


def parse(text: str, path: Path) -> dict[str, Any]:
    """By dotted keys. None stands for a value that is left out."""
    opening, problem = _OPENING.search(text), f"{printable(str(path))} is no valid {NAME}"
    try:
        data = json.JSONDecoder().raw_decode(text, opening.start())[0] if opening else {}
    except (ValueError, RecursionError) as error:
        raise SgxprofError(f"{problem}: {error}. Give the whole file.") from None
    if not isinstance(data.get("resource_limits"), dict):
        raise SgxprofError(f"{problem}: its first object has no resource_limits. Give it alone.")
    tables = {name: data[name] for name in _TABLES if isinstance(data.get(name), dict)}
    pairs = ((f"{name}.{key}", value) for name, own in tables.items() for key, value in own.items())
    return {key: _safe(key, value) for key, value in pairs}
