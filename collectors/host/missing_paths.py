"""Keeps the names of files that never existed out of the stored trace of a run's system calls.

A program may try any of its arguments as a file's name, a password among them. So a part of a path
is stored only if it named something real, or has a form that programs are known to search for.
"""

import functools
import os
import re
from pathlib import PurePath

from ...core.trace import Trace

# A forecast needs these names even if they are missing: libraries, Python's caches, system files.
_SEARCHED_FOR = re.compile(
    r".*/(?:lib[\w.+-]+\.so(?:\.\d+)*|__pycache__|__pycache__/[\w.-]+\.pyc)"
    r"|/etc/(?:localtime|hosts|resolv\.conf|nsswitch\.conf|ld\.so\.(?:preload|cache))"
    r"|/proc/.*|/sys/.*|/dev/attestation(?:/.*)?"
)


def withhold_names(trace: Trace) -> None:
    """Replaces each missing part of a path by `[missing N]`. Different paths stay different."""
    used = {call.target for call in trace.calls if not call.failed}
    existed = used | {str(folder) for path in used for folder in PurePath(path).parents}
    numbers: dict[PurePath, int] = {}

    @functools.cache
    def safe_path(path: PurePath) -> PurePath:
        if str(path) in existed or os.path.lexists(path) or path == path.parent:
            return path
        if _SEARCHED_FOR.fullmatch(str(path)):
            return safe_parent(path) / path.name
        return safe_parent(path) / f"[missing {numbers.setdefault(path, len(numbers) + 1)}]"

    def safe_parent(path: PurePath) -> PurePath:
        # Filling the cache from the root downwards keeps the recursion shallow.
        for folder in reversed(path.parents):
            safe_path(folder)
        return safe_path(path.parent)

    for call in trace.calls:
        if call.failed and call.target.startswith("/"):
            call.target = str(safe_path(PurePath(call.target)))
