"""Keeps the names of files that never existed out of a trace.

A program may try any of its arguments as a file's name, a password among them. So a part of a path
is stored only if it named something real, or has a form that programs are known to search for.
"""

import functools
import os
import re
from pathlib import PurePath

from ...core.trace import Trace

# The forecast goes by these: libraries, Python's caches, and the system's own files.
_SEARCHED_FOR = re.compile(
    r".*/(?:lib[\w.+-]+\.so(?:\.\d+)*|__pycache__|__pycache__/[\w.-]+\.pyc)"
    r"|/etc/(?:localtime|hosts|resolv\.conf|nsswitch\.conf|ld\.so\.(?:preload|cache))"
    r"|/proc/.*|/sys/.*|/dev/attestation(?:/.*)?"
)


def withhold_names(trace: Trace) -> None:
    """Numbers the missing parts of paths, so that different paths stay different."""
    used = {call.target for call in trace.calls if not call.failed}
    existed = used | {str(folder) for path in used for folder in PurePath(path).parents}
    numbers: dict[PurePath, int] = {}

    @functools.cache
    def stored(path: PurePath) -> PurePath:
        if str(path) in existed or os.path.lexists(path) or path == path.parent:
            return path
        if _SEARCHED_FOR.fullmatch(str(path)):
            return folder_of(path) / path.name
        return folder_of(path) / f"[missing {numbers.setdefault(path, len(numbers) + 1)}]"

    def folder_of(path: PurePath) -> PurePath:
        for folder in reversed(path.parents):  # from the top, so that the recursion stays shallow
            stored(folder)
        return stored(path.parent)

    for call in trace.calls:
        if call.failed and call.target.startswith("/"):
            call.target = str(stored(PurePath(call.target)))
