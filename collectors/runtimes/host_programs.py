"""Finds the files in which a host program may have its runtime for enclaves.

A host program is the untrusted part of an application, which creates enclaves and calls into them.
A wrapper is a program such as `taskset` or `env`, which runs the rest of its command line.
"""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from ..running.command_line import only_wraps
from ..stacks.languages.reading import GARBAGE, Binary

# A program behind more words of wrappers than this shows only in the first run.
_MOST_WRAPPER_WORDS = 16

# Each process of a run or a machine is asked about, so a file is searched only once. The keys have
# its device, its inode and the time of its last change, and the text.
_searched: dict[tuple[int, int, int, bytes], bool] = {}


class WrappedProgram(NamedTuple):
    """A program of a command line, with the words in front of it and those behind it."""

    wrapper: list[str]
    path: str
    arguments: list[str]


def programs_in(command: list[str]) -> Iterator[WrappedProgram]:
    """Yield each program of a command that has nothing but wrappers in front of it."""
    for position, word in enumerate(command[:_MOST_WRAPPER_WORDS]):
        path = shutil.which(word)
        if path and only_wraps(command[:position]):
            yield WrappedProgram(command[:position], path, command[position + 1 :])


def _libraries(program: str) -> list[str]:
    with contextlib.suppress(*GARBAGE):
        if ".interp" in Binary(program).sections and shutil.which("ldd"):
            listed = subprocess.run(["ldd", program], capture_output=True).stdout
            return re.findall(r"=> (/.*) \(0x", os.fsdecode(listed))
    return []


def first_file(program: str, is_wanted: Callable[[str], bool]) -> str | None:
    """Return the program if it is the wanted file, and otherwise the first such of its libraries."""
    if is_wanted(program):
        return program
    return next(filter(is_wanted, _libraries(program)), None)


def has_constant(path: str, text: bytes) -> bool:
    """Tell whether an ELF file has this among its constant data, which `strip` leaves alone."""
    try:
        status = Path(path).stat()
    except OSError:
        return False
    key = (status.st_dev, status.st_ino, status.st_mtime_ns, text)
    if key not in _searched:
        _searched[key] = False
        with contextlib.suppress(*GARBAGE):
            _searched[key] = Binary(path).find(".rodata", text) >= 0
    return _searched[key]
