"""Reads the table of well-known programs and libraries, and of their settings that save time.

Each TOML file in this folder describes one program, with the fields of `KnownProgram`. A row (`Samples`)
is one distinct call stack with the number of times it was sampled. An OCALL is a call from the
enclave to the host. Every list of patterns holds shell patterns, such as "*-journal".
"""

from __future__ import annotations

import functools
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Annotated, Any

import msgspec
import tomli
from msgspec import Meta, Struct

from ....core.stacks import Frame
from ...budget.files import file_of
from ...observations.samples import Samples

_Words = Annotated[str, Meta(min_length=1)]


def matches(name: str | None, patterns: Iterable[str]) -> bool:
    """Says whether there is a name, and it fits one of the patterns."""
    return bool(name) and any(fnmatchcase(name or "", pattern) for pattern in patterns)


def path_of(row: Samples) -> str:
    """Returns the file that a stack was working on, in an enclave or in a traced native run."""
    if not row.traced:
        return file_of(row)
    if row.traced.target.startswith(("tcp", "udp", "unix")):
        return "[socket]"
    return row.traced.target


def syscall_of(row: Samples) -> str | None:
    """Returns the name of the system call that the program made."""
    return row.traced.name if row.traced else row.syscall


class Work(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Describes some of a program's stacks. A stack has to meet every condition that is given."""

    # These are patterns for the path of the file in use. A socket's path begins with "[socket".
    files: tuple[str, ...] = ()
    other_than_files: tuple[str, ...] = ()
    # These are patterns for the system call, such as "openat", or for its OCALL, such as "open".
    calls: tuple[str, ...] = ()
    # These are patterns of which any function in the stack has to fit one.
    functions: tuple[str, ...] = ()
    # These are ids of causes. Without them, any cause counts except start-up and teardown.
    causes: tuple[str, ...] = ()
    # The calls pass less than this on average. It tells whether a buffer is in use already.
    below_bytes: int | None = None
    # In `needs` and `unless`, there are this many calls for each request of a server's load. Where
    # the number of requests is known, this decides in place of `below_bytes`.
    min_per_request: float | None = None
    # The setting removes this share of what the stacks cost.
    share: Annotated[float, Meta(gt=0, le=1)] = 1
    # All the time for which the host blocked in these OCALLs is saved, and not one thread's share.
    # This is right only for calls that one thread at a time makes, and that all work waits for.
    with_waiting: bool = False

    def covers(self, row: Samples) -> bool:
        """Says whether a stack meets the conditions on its file, its call and its functions."""
        path = path_of(row)
        if self.files and not matches(path, self.files):
            return False
        if matches(path, self.other_than_files):
            return False
        if self.calls and not any(matches(c, self.calls) for c in (row.ocall, syscall_of(row))):
            return False
        if self.functions:
            return any(matches(frame.function, self.functions) for frame in row.outwards())
        return True


class Setting(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """One change to a program's configuration, and the work that it does away with."""

    id: _Words
    # This is the advice. "{file}" stands for the name of the costliest file that `removes` covers.
    text: _Words
    # This says what the user gives up. It begins with a small letter, and ends with a full stop.
    price: _Words
    # This names the manual or the code that describes the setting.
    source: _Words
    # The saving is the cost of these stacks. A stack counts for the first item that covers it.
    removes: Annotated[tuple[Work, ...], Meta(min_length=1)]
    # The setting is advised only if each of these was seen, and none of `unless` was. They keep it
    # from being advised where it is in force already.
    needs: tuple[Work, ...] = ()
    unless: tuple[Work, ...] = ()
    # An unsafe setting can corrupt or expose data. It is marked, and never comes first.
    unsafe: bool = False
    # These two become the fields of `Advice` that have the same names.
    set: dict[str, Any] = {}
    arguments: tuple[str, ...] = ()


class KnownProgram(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A program or a library that its users configure, and do not edit."""

    name: _Words
    # Its code is known by the name of its binary or its installed package. Where it is linked into
    # another program, it is known by the names of its source files or of its functions.
    modules: tuple[str, ...] = ()
    packages: tuple[str, ...] = ()
    sources: tuple[str, ...] = ()
    functions: tuple[str, ...] = ()
    # A helper, such as a web framework, mostly makes the calls that the user's code asks for. The
    # user's functions that call it still get advice of their own.
    is_helper: bool = False
    settings: tuple[Setting, ...] = ()

    def has(self, frame: Frame) -> bool:
        """Says whether a frame is of this program's code."""
        if matches(frame.module, self.modules) or matches(frame.package, self.packages):
            return True
        if frame.file:
            return matches(PurePosixPath(frame.file).name, self.sources)
        return matches(frame.function, self.functions)


@functools.cache
def table() -> tuple[KnownProgram, ...]:
    """Returns all the programs, in the order of their files' names."""
    return tuple(
        msgspec.convert(tomli.loads(path.read_text(encoding="utf-8")), KnownProgram)
        for path in sorted(Path(__file__).parent.glob("*.toml"))
    )


@functools.cache
def well_known_names() -> frozenset[str]:
    """Returns the names of the programs whose calls only the table can give advice on."""
    return frozenset(program.name for program in table() if not program.is_helper)


@functools.lru_cache(maxsize=1 << 16)
def program_of(frame: Frame) -> KnownProgram | None:
    """Returns the program of the table that a frame belongs to, if there is one."""
    return next((program for program in table() if program.has(frame)), None)
