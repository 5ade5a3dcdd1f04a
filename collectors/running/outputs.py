"""Digests of what a run wrote, to tell whether two runs gave the same result."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

from ...core.units import MIB

STDOUT = "the standard output"
_REMOVED = "removed"


def digest(path: Path) -> str:
    state = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(MIB):
            state.update(chunk)
    return state.hexdigest()


def of_files(changes: Mapping[Path, Path | None]) -> dict[str, str]:
    """Takes the throwaway copy of each file that a run changed, or None for one that it removed.

    A file in the current folder is named by its relative path.
    """
    digests, here = {}, Path.cwd()
    for path, copy in changes.items():
        name = str(path.relative_to(here) if path.is_relative_to(here) else path)
        digests[name] = digest(copy) if copy and copy.is_file() else _REMOVED
    return digests
