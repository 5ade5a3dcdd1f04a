"""Recognises from a function's name what a call stack is doing, such as hashing or forking.

Each such activity is a `Tag`. The names of the functions that show it are data, in the symbols.toml
beside this file for the C library and interpreters, and in another for each enclave runtime.
"""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path

import tomli

from ...core.stacks import STANDARD, Frame

# Code with these owners is not the enclave runtime's, so no prefix of a name applies to it.
_PROGRAM_OWNERS = ("application", "library", "unknown")


class Tag:
    """The activities that a function can show, as bits that are combined with `|`.

    Each has a table of the same name in a symbols.toml. They are plain integers because an analysis
    tests millions of them, for which an enum's members are too slow to look up.
    """

    ALLOCATING = 1 << 0
    ARENA_CREATING = 1 << 1
    BOOTING = 1 << 2
    CALLING_IMPORTLIB = 1 << 3
    CHECKING_LIBOS = 1 << 4
    COMPILING = 1 << 5
    CROSSING = 1 << 6
    DEBUG_ONLY = 1 << 7
    EDMM = 1 << 8
    ENCRYPTED_FILE = 1 << 9
    ENTERING = 1 << 10
    FIRST_HASHING = 1 << 11
    FORKING = 1 << 12
    HANDLER = 1 << 13
    IMPORTING = 1 << 14
    IN_PIECES = 1 << 15
    KEY_EXCHANGE = 1 << 16
    LIBC_LOCK = 1 << 17
    LOADING = 1 << 18
    LOCK = 1 << 19
    LOGGING = 1 << 20
    MANIFEST = 1 << 21
    PIPE = 1 << 22
    POINTER_CHECKS = 1 << 23
    PREHEATING = 1 << 24
    THREADS = 1 << 25
    TRUSTED_READ = 1 << 26
    WHOLE_REQUEST = 1 << 27
    ZEROING = 1 << 28
    COPYING = 1 << 29
    PAL_MAIN = 1 << 30
    LANGUAGE_STARTING = 1 << 31
    MUTEX = 1 << 32
    EVENT = 1 << 33
    THREAD_WAITING = 1 << 34
    GIL = 1 << 35


class Symbols:
    """Looks up what a frame's function is: its tags, its OCALL, or the system call that it serves.

    An OCALL is a call out of the enclave to the host.
    """

    def __init__(
        self, table: Path | None = None, ocall_prefix: str = "", syscall_prefix: str = ""
    ) -> None:
        """Read the common symbols.toml, and a runtime's own if `table` names one.

        The runtime's function that makes an OCALL is named `ocall_prefix` and then the OCALL, and
        the one that serves a system call is named `syscall_prefix` and then the system call.
        """
        self._ocall_prefix = ocall_prefix
        self._syscall_prefix = syscall_prefix
        self._native_tags: dict[str, int] = defaultdict(int)
        self._language_tags: dict[str, int] = defaultdict(int)
        self._prefix_tags: list[tuple[tuple[str, ...], int]] = []
        self._read(Path(__file__).with_name("symbols.toml"))
        if table:
            self._read(table)

    def _read(self, path: Path) -> None:
        for tag_name, entry in tomli.loads(path.read_text(encoding="utf-8")).items():
            tag: int = getattr(Tag, tag_name.upper())
            for name in entry.get("names", "").split():
                self._native_tags[name] |= tag
            for name in entry.get("in_languages", "").split():
                self._language_tags[name] |= tag
            if "prefixes" in entry:
                self._prefix_tags.append((tuple(entry["prefixes"].split()), tag))

    def tags(self, frame: Frame) -> int:
        """Return the bits of all the tags that the frame's function has."""
        if frame.language:
            # The user's own function may be called anything, so only a standard library's counts.
            return self._language_tags.get(frame.function, 0) if frame.package == STANDARD else 0
        tags = self._native_tags.get(frame.function, 0)
        if frame.owner not in _PROGRAM_OWNERS:
            for prefixes, tag in self._prefix_tags:
                if frame.function.startswith(prefixes):
                    tags |= tag
        return tags

    def ocall(self, frame: Frame) -> str | None:
        """Return the name of the OCALL that the frame makes, such as "pwrite", if it makes one."""
        # OCALLs are made by the PAL, the layer of the runtime that talks to the host.
        return _name_after(self._ocall_prefix, frame) if frame.owner == "pal" else None

    def is_debug_only(self, ocall: str) -> bool:
        """Tell whether only a debug build of the runtime makes the OCALL of this name."""
        frame = Frame(function=self._ocall_prefix + ocall, module="", owner="pal")
        return bool(self.tags(frame) & Tag.DEBUG_ONLY)

    def syscall(self, frame: Frame) -> str | None:
        """Return the name of the system call that the frame serves, if it serves one."""
        # The common entry point of all system calls has the same prefix.
        if self.tags(frame) & Tag.ENTERING:
            return None
        return _name_after(self._syscall_prefix, frame)


def _name_after(prefix: str, frame: Frame) -> str | None:
    """Return the rest of the function's name if it begins with the prefix."""
    name = frame.function
    return name.removeprefix(prefix) if prefix and name.startswith(prefix) else None
