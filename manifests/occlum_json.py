"""Reads Occlum.json, the file that configures an enclave of the Occlum library OS.

Only the values of the settings that bear on speed are kept, so the result holds no secret.
"""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

from ..core.errors import SgxprofError
from ..core.units import GIB, KIB, MIB, printable
from . import key_names

NAME = "Occlum.json"
KEYS = (
    "resource_limits.user_space_size",
    "resource_limits.user_space_max_size",
    "resource_limits.kernel_space_heap_size",
    "resource_limits.kernel_space_heap_max_size",
    "resource_limits.kernel_space_stack_size",
    "resource_limits.max_num_of_threads",
    "resource_limits.init_num_of_threads",
    "process.default_stack_size",
    "process.default_heap_size",
    "process.default_mmap_size",
    "feature.amx",
    "feature.pkru",
    "feature.io_uring",
    "feature.enable_edmm",
    "feature.enable_posix_shm",
)
_SECTIONS = ("resource_limits", "process", "feature")
_UNIT_BYTES = {"B": 1, "KB": KIB, "MB": MIB, "GB": GIB, "TB": 1024 * GIB}
_OBJECT_START = re.compile(r'\{\s*"')
_SIZE = re.compile(r"\s*(\d{1,20})\s*([KMGT]?B)\s*")
# A size in a form that Occlum refuses, such as "1.5G", is kept too, so that it can be reported.
_LIKE_A_SIZE = re.compile(r"[\d. ]{1,20}[A-Za-z]{0,3} ?")


def is_recognised(text: str) -> bool:
    """Says whether the text contains an Occlum.json."""
    return bool(re.search(r'"resource_limits"\s*:', text))


def size_bytes(value: object) -> int | None:
    """Converts a size such as "300MB" to bytes. Returns None for what Occlum would refuse."""
    if isinstance(value, str) and (match := _SIZE.fullmatch(value)):
        return int(match[1]) * _UNIT_BYTES[match[2]]
    return None


def _is_safe_to_keep(key: str, value: object) -> bool:
    if key not in KEYS:
        return False
    if isinstance(value, str):
        return _LIKE_A_SIZE.fullmatch(value) is not None
    return isinstance(value, int)


def public(settings: dict[str, Any]) -> dict[str, Any]:
    """Returns the settings without those whose very names may be secrets, and so are not stored."""
    known_words = key_names.words_of(KEYS)
    return {key: value for key, value in settings.items() if key_names.is_made_of(key, known_words)}


def parse(text: str, path: Path) -> dict[str, Any]:
    """Returns the settings by their dotted keys, with None for each value that is not kept.

    The first JSON object in the text is read, so other output may surround it. `path` names the
    file in errors.
    """
    problem = f"{printable(str(path))} is no valid {NAME}"
    data: dict[str, Any] = {}
    if object_start := _OBJECT_START.search(text):
        try:
            data, _ = json.JSONDecoder().raw_decode(text, object_start.start())
        except (ValueError, RecursionError) as error:
            raise SgxprofError(f"{problem}: {error}. Give the whole file.") from None
    if not isinstance(data.get("resource_limits"), dict):
        raise SgxprofError(f"{problem}: its first object has no resource_limits. Give it alone.")
    settings = {}
    for section in _SECTIONS:
        if isinstance(data.get(section), dict):
            for name, value in data[section].items():
                key = f"{section}.{name}"
                settings[key] = value if _is_safe_to_keep(key, value) else None
    return settings
