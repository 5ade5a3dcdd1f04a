"""Groups seconds of overhead by the file that was in use, or by the Python module being imported.

The input is call stacks, each with its seconds.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from pathlib import PurePosixPath

from ...core.stacks import STANDARD, Frame
from ..observations.samples import Samples
from ..observations.tags import Tag
from ..observations.uses import Weighted
from ..result import Culprit

_MOST_IMPORTS = 5
_SMALLEST_IMPORT_SHARE = 0.02
# A sample of time has the file that its thread used last, which is relevant only in this code.
_WORKING_ON_A_FILE = Tag.FIRST_HASHING | Tag.TRUSTED_READ | Tag.ENCRYPTED_FILE | Tag.PIPE


def file_of(row: Samples) -> str:
    """Return the path of the file that the stack was working on, or "" if there is none."""
    return row.stack.file if row.is_ocall or row.has(_WORKING_ON_A_FILE) else ""


def short_path(path: str) -> str:
    """Return a file's name without its folder. Words in brackets, for a socket or a pipe, stay."""
    if path.startswith("["):
        return path
    return PurePosixPath(path).name or path


def by_file(seconds: Iterable[tuple[Samples, float]]) -> dict[str, Weighted]:
    """Group the stacks by the path of their file, with the most expensive file first."""
    stacks_by_path: dict[str, list[tuple[Samples, float]]] = defaultdict(list)
    for row, row_s in seconds:
        if path := file_of(row):
            stacks_by_path[path].append((row, row_s))
    paths = sorted(stacks_by_path, key=lambda path: -sum(s for _, s in stacks_by_path[path]))
    return {path: stacks_by_path[path] for path in paths}


def _module_name(frame: Frame) -> str:
    if frame.package and frame.package != STANDARD:
        return frame.package
    path = PurePosixPath(frame.file.removeprefix("<frozen ").removesuffix(">"))
    return path.parent.name if path.stem == "__init__" else path.name.removesuffix(".py")


def _import_in_progress(row: Samples) -> tuple[str, Frame | None] | None:
    """Return the outermost library module that is being imported, and the user's importing line."""
    if not row.has(Tag.IMPORTING):
        return None
    importer = None
    is_importing = False
    for frame in row.frames:
        if frame.language != "python":
            continue
        if frame.function == "_find_and_load":
            is_importing = True
        if not frame.package:
            # This is the user's own code, so only an import further in is of interest.
            importer = frame
            is_importing = False
        elif is_importing and frame.function == "<module>":
            return _module_name(frame), importer
    return None


def imports(seconds: Weighted, whole_s: float) -> list[Culprit]:
    """Return the most expensive imports as culprits, each with its share of `whole_s`."""
    if whole_s <= 0:
        return []
    seconds_by_import: dict[tuple[str, Frame | None], float] = defaultdict(float)
    for row, row_s in seconds:
        if module_and_importer := _import_in_progress(row):
            seconds_by_import[module_and_importer] += row_s
    largest = sorted(seconds_by_import.items(), key=lambda item: -item[1])[:_MOST_IMPORTS]
    return [
        Culprit(
            function=f"import {module}",
            module=module,
            share=import_s / whole_s,
            file=importer.file if importer else None,
            line=importer.line if importer else None,
        )
        for (module, importer), import_s in largest
        if import_s >= _SMALLEST_IMPORT_SHARE * whole_s
    ]
