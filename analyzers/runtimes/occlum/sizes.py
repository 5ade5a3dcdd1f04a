"""Works out from Occlum.json how large an enclave is built, and how far it may grow.

This follows `occlum build`. With EDMM, which lets an enclave grow while it runs, the plain sizes are
built at the start, and each `*_max_size` is a limit. Without it, a `*_max_size` is built in place of
the plain size. Settings are given by dotted keys.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from ....core.units import GIB
from ....manifests.occlum_json import size_bytes
from ....manifests.settings_file import EXCERPT

KERNEL_STACK_SIZE = "resource_limits.kernel_space_stack_size"
MAX_THREADS = "resource_limits.max_num_of_threads"
INITIAL_THREADS = "resource_limits.init_num_of_threads"
ENABLE_EDMM = "feature.enable_edmm"
# With EDMM, Occlum builds at most this many threads unless it is told otherwise, and always
# allows the second number.
_DEFAULT_INITIAL_THREADS = 16
_LEAST_THREAD_LIMIT = 4096


def has_edmm(settings: Mapping[str, Any]) -> bool:
    return settings.get(ENABLE_EDMM) is True


def size_of(settings: Mapping[str, Any], key: str) -> int:
    """Returns a size in bytes, or 0 if it is absent or invalid."""
    return size_bytes(settings.get(key)) or 0


def count_of(settings: Mapping[str, Any], key: str) -> int:
    """Returns a number, or 0 if it is absent or invalid."""
    value = settings.get(key)
    return value if type(value) is int else 0


class OcclumArea(NamedTuple):
    """An area of enclave memory, with the keys that size it."""

    key: str
    max_key: str
    least_limit_bytes: int  # With EDMM, the area may always grow to this size.

    def built_key(self, settings: Mapping[str, Any]) -> str:
        """Returns the key whose size is built at the start."""
        if size_of(settings, self.max_key) and not has_edmm(settings):
            return self.max_key
        return self.key

    def limit_bytes(self, settings: Mapping[str, Any]) -> int:
        """Returns the most that the area can have, or 0 if that is unknown."""
        stated_bytes = size_of(settings, self.max_key) or size_of(settings, self.key)
        return max(stated_bytes, self.least_limit_bytes) if has_edmm(settings) else stated_bytes


USER_SPACE = OcclumArea(
    key="resource_limits.user_space_size",
    max_key="resource_limits.user_space_max_size",
    least_limit_bytes=16 * GIB,
)
KERNEL_HEAP = OcclumArea(
    key="resource_limits.kernel_space_heap_size",
    max_key="resource_limits.kernel_space_heap_max_size",
    least_limit_bytes=GIB,
)


def thread_limit(settings: Mapping[str, Any]) -> int:
    """Returns the most threads that the enclave can have, or 0 if that is unknown."""
    stated = count_of(settings, MAX_THREADS)
    return max(stated, _LEAST_THREAD_LIMIT) if has_edmm(settings) else stated


def built_parts(settings: Mapping[str, Any]) -> dict[str, int]:
    """Returns the bytes of each part that is built at the start, by the keys that size it."""
    threads_key = MAX_THREADS
    threads = count_of(settings, MAX_THREADS)
    if has_edmm(settings):
        threads_key = INITIAL_THREADS
        threads = count_of(settings, INITIAL_THREADS) or min(threads, _DEFAULT_INITIAL_THREADS)
    keys = (area.built_key(settings) for area in (USER_SPACE, KERNEL_HEAP))
    parts = {key: size_of(settings, key) for key in keys}
    parts[f"{KERNEL_STACK_SIZE} or {threads_key}"] = threads * size_of(settings, KERNEL_STACK_SIZE)
    return parts


def key_to_lower(settings: Mapping[str, Any]) -> str:
    """Names the setting behind the largest part that is built at the start."""
    parts = built_parts(settings)
    return max(parts, key=parts.__getitem__)


def built_bytes(settings: Mapping[str, Any]) -> int | None:
    """Returns the size of the enclave at its start, if the settings give it.

    For an excerpt of the file, this is the sum of the parts that it shows.
    """
    has_max_size = USER_SPACE.max_key in settings or KERNEL_HEAP.max_key in settings
    if has_max_size and EXCERPT in settings and ENABLE_EDMM not in settings:
        return None
    if not size_of(settings, USER_SPACE.built_key(settings)):
        return None
    return sum(built_parts(settings).values())
