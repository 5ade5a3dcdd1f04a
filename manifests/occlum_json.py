"""Reads Occlum.json, the file that configures an enclave of the Occlum library OS.

Only the values of the settings that bear on speed are kept, so the result holds no secret. An excerpt
is a part of the file, as people paste it.
"""

from __future__ import annotations

import itertools
import json
import re
from pathlib import Path
from typing import Any

from ..core.errors import SgxprofError
from ..core.units import GIB, KIB, MIB, printable
from . import key_names
from .settings_file import EXCERPT, REPEATED, Settings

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
# A whole file has these too. An object with none of them is an excerpt.
_OTHER_SECTIONS = frozenset({"entry_points", "env", "metadata", "mount"})
_KEY_BY_NAME = {key.partition(".")[2]: key for key in KEYS}
_UNIT_BYTES = {"B": 1, "KB": KIB, "MB": MIB, "GB": GIB, "TB": 1024 * GIB}
_OBJECT_START = re.compile(r'\{\s*"')
_SIZE = re.compile(r"\s*(\d{1,20})\s*([KMGT]?B)\s*")
# A size in a form that Occlum refuses, such as "1.5G", is kept too, so that it can be reported.
_LIKE_A_SIZE = re.compile(r"[\d. ]{1,20}[A-Za-z]{0,3} ?")
_LIMITS = re.compile(r'"resource_limits"\s*:')
# This matches a setting as a member of an object, or with its section in front, as jq takes it.
_SETTING = re.compile(
    rf'(?:"|\b(?:{"|".join(_SECTIONS)})\.)(?P<name>{"|".join(_KEY_BY_NAME)})"?[ \t]*[:=][ \t]*'
    r'(?P<value>"[\w. ]{0,40}"|true|false|(?:0|[1-9][0-9]{0,18})(?![\w.]))'
)
# Other programs may have settings of these names too, so they are no sign of Occlum.
_COMMON_NAMES = ("amx", "pkru", "io_uring", "default_stack_size")
# Dots show that lines were left out, and a sign begins a line of a diff.
_MARK_OF_EXCERPT = re.compile(r"[\[(/ ]{0,3}(?:\.\.\.|\u2026)|[+-]\s")
# Only this many objects are tried as the start of the file, since each try may read all the text.
_MOST_OBJECTS = 20


def is_recognised(text: str) -> bool:
    """Says whether the text contains an Occlum.json, or one of its settings."""
    if _LIMITS.search(text):
        return True
    # In a manifest of Gramine's, such a setting can stand only in a comment, which begins with #.
    uncommented = re.sub(r"#.*", "", text)
    return any(match["name"] not in _COMMON_NAMES for match in _SETTING.finditer(uncommented))


def size_bytes(value: object) -> int | None:
    """Converts a size such as "300MB" to bytes. Returns None for what Occlum would refuse."""
    if isinstance(value, str) and (match := _SIZE.fullmatch(value)):
        return int(match[1]) * _UNIT_BYTES[match[2]]
    return None


def _is_safe_to_keep(key: str, value: object) -> bool:
    if key not in KEYS:
        return False
    if isinstance(value, str):
        return value == REPEATED or _LIKE_A_SIZE.fullmatch(value) is not None
    return isinstance(value, int)


def public(settings: Settings) -> Settings:
    """Returns the settings without those whose very names may be secrets, and so are not stored."""
    known_words = key_names.words_of(KEYS)
    return {
        key: value
        for key, value in settings.items()
        if key == EXCERPT or key_names.is_made_of(key, known_words)
    }


def parse_excerpt(text: str) -> Settings:
    """Returns the known settings anywhere in a text. Of two with one name, the later counts."""
    settings: Settings = {EXCERPT: True}
    for match in _SETTING.finditer(text):
        key = _KEY_BY_NAME[match["name"]]
        value = json.loads(match["value"])
        settings[key] = value if _is_safe_to_keep(key, value) else None
    return settings


def _marking_repeats(members: list[tuple[str, Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, value in members:
        values[name] = REPEATED if name in values and name in _KEY_BY_NAME else value
    return values


def _outer_object(text: str, path: Path) -> dict[str, Any] | None:
    """Returns the object that holds resource_limits, or None if the text has only parts of it."""
    limits = _LIMITS.search(text)
    if not limits:
        return None
    decoder = json.JSONDecoder(object_pairs_hook=_marking_repeats)
    problem = None
    starts = _OBJECT_START.finditer(text, 0, limits.end())
    for start in itertools.islice(starts, _MOST_OBJECTS):
        try:
            data: dict[str, Any] = decoder.raw_decode(text, start.start())[0]
        except json.JSONDecodeError as error:
            if _MARK_OF_EXCERPT.match(text, error.pos):
                return None
            problem = problem or str(error)
        except (ValueError, RecursionError) as error:
            problem = problem or str(error)
        else:
            if isinstance(data.get("resource_limits"), dict):
                return data
    if problem:
        name = printable(str(path))
        raise SgxprofError(f"{name} is no valid {NAME}: {problem}. Give the whole file.")
    return None


def parse(text: str, path: Path) -> Settings:
    """Returns the settings by their dotted keys, with None for each value that is not kept.

    Other output may surround the file in the text. `path` names it in errors.
    """
    data = _outer_object(text, path)
    if data is None:
        return parse_excerpt(text)
    settings: Settings = {}
    if _OTHER_SECTIONS.isdisjoint(data):
        settings[EXCERPT] = True
    for section in _SECTIONS:
        if isinstance(data.get(section), dict):
            for name, value in data[section].items():
                key = f"{section}.{name}"
                settings[key] = value if _is_safe_to_keep(key, value) else None
    return settings
