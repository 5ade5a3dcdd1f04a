"""Has the kernel keep a copy of the program from changing anything outside one folder.

Landlock does that by path. A kernel without it gets a seccomp filter instead. That cannot see
paths, so it refuses to remove, rename or make a folder anywhere, and it cannot refuse a write.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import os
import struct
from collections.abc import Callable
from pathlib import Path

from .execution import Instrument

_SYS_SECCOMP, _SYS_CREATE_RULESET, _SYS_ADD_RULE, _SYS_RESTRICT_SELF = 317, 444, 445, 446
_PR_SET_NO_NEW_PRIVS = 38

# These are from linux/landlock.h. The rights to remove and make entries are bits 4 to 12.
_ASK_FOR_VERSION, _RULE_PATH_BENEATH = 1, 1
_WRITE_FILE, _CHANGE_ENTRIES, _MOVE_BETWEEN_FOLDERS, _TRUNCATE = 1 << 1, 0x1FF0, 1 << 13, 1 << 14
_MAKE_FILE = 1 << 8
_CONNECT_TCP = 1 << 1
_FIRST_VERSION_WITH = {_MOVE_BETWEEN_FOLDERS: 2, _TRUNCATE: 3}
_FIRST_VERSION_WITH_TCP = 4
# What any enclave writes to. A debug enclave's loader also writes to its own /proc/self/mem.
_ALWAYS_WRITABLE = [
    "/proc",
    "/dev/null",
    "/dev/zero",
    "/dev/full",
    "/dev/random",
    "/dev/urandom",
    "/dev/tty",
    "/dev/pts",
    "/dev/sgx",
    "/dev/sgx_enclave",
    "/dev/sgx_provision",
    "/dev/isgx",
]

# These are from linux/seccomp.h and linux/filter.h.
_SET_MODE_FILTER, _KEEP_SPECULATION = 1, 4
_LOAD_WORD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_ALLOW, _RETURN_ERRNO = 0x7FFF0000, 0x00050000
# Landlock does not cover permissions. Gramine keeps a file's mode in the enclave, so the host can
# report success for fchmod, and do nothing.
_FCHMOD = 91
# rename, mkdir, rmdir, unlink, mkdirat, unlinkat, renameat and renameat2
_CALLS_ON_ENTRIES = (82, 83, 84, 87, 258, 263, 264, 316)

_libc = ctypes.CDLL(None, use_errno=True)


def _system_call(number: int, *arguments: int | bytes) -> int:
    words = [ctypes.c_long(word) if isinstance(word, int) else word for word in arguments]
    result: int = _libc.syscall(ctypes.c_long(number), *words)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def landlock_version() -> int:
    """Returns 0 where the kernel, or a container's policy, does not offer Landlock."""
    with contextlib.suppress(OSError):
        return _system_call(_SYS_CREATE_RULESET, 0, 0, _ASK_FOR_VERSION)
    return 0


def has_seccomp() -> bool:
    """A kernel that would take a filter complains of a missing one as a bad address."""
    try:
        _system_call(_SYS_SECCOMP, _SET_MODE_FILTER, _KEEP_SPECULATION, 0)
    except OSError as error:
        return error.errno == errno.EFAULT
    return False


def _allow(ruleset: int, *, path: str | Path, rights: int) -> None:
    with contextlib.suppress(FileNotFoundError):
        fd = os.open(path, os.O_PATH | os.O_CLOEXEC)
        try:
            rule = struct.pack("=Qi", rights, fd)
            _system_call(_SYS_ADD_RULE, ruleset, _RULE_PATH_BENEATH, rule, 0)
        finally:
            os.close(fd)


def _make_ruleset(folder: Path, *, refuses_writes: bool, refuses_connections: bool) -> int:
    version = landlock_version()
    rights = _CHANGE_ENTRIES | _WRITE_FILE
    for right, first_version in _FIRST_VERSION_WITH.items():
        if version >= first_version:
            rights |= right
    attributes = struct.pack("Q", rights)
    if refuses_connections and version >= _FIRST_VERSION_WITH_TCP:
        attributes += struct.pack("Q", _CONNECT_TCP)
    ruleset = _system_call(_SYS_CREATE_RULESET, attributes, len(attributes), 0)
    _allow(ruleset, path=folder, rights=rights)
    writing = rights & (_WRITE_FILE | _TRUNCATE)
    for path in _ALWAYS_WRITABLE:
        _allow(ruleset, path=path, rights=writing)
    if not refuses_writes:
        _allow(ruleset, path="/", rights=writing | _MAKE_FILE)
    return ruleset


def _filter_program(errors_by_call: dict[int, int]) -> bytes:
    def instruction(code: int, value: int, *, skip_if_false: int = 0) -> bytes:
        return struct.pack("HBBI", code, 0, skip_if_false, value)

    program = instruction(_LOAD_WORD, 0)  # the number of the call
    for call, error in errors_by_call.items():
        program += instruction(_JUMP_IF_EQUAL, call, skip_if_false=1)
        program += instruction(_RETURN, _RETURN_ERRNO | error)
    return program + instruction(_RETURN, _ALLOW)


class Confinement(Instrument):
    """Outside `folder`, the command can remove and rename nothing, and can make no folder."""

    def __init__(
        self, folder: Path, *, refuses_writes: Callable[[], bool], refuses_connections: bool
    ) -> None:
        """`refuses_writes` is asked as the run starts. It returns False where the runtime's own
        rules keep the program from every real file, and the runtime may then write its own."""
        self._folder = folder
        self._refuses_writes, self._refuses_connections = refuses_writes, refuses_connections
        self._ruleset: int | None = None

    def before_exec(self) -> Callable[[], None]:
        errors_by_call = {_FCHMOD: 0}
        if landlock_version():
            self._ruleset = _make_ruleset(
                self._folder,
                refuses_writes=self._refuses_writes(),
                refuses_connections=self._refuses_connections,
            )
        else:
            errors_by_call |= dict.fromkeys(_CALLS_ON_ENTRIES, errno.EROFS)
        program, can_filter = _filter_program(errors_by_call), has_seccomp()

        def confine() -> None:
            _libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
            if self._ruleset is not None:
                _system_call(_SYS_RESTRICT_SELF, self._ruleset, 0)
            if self._ruleset is not None and not can_filter:
                return
            instructions = ctypes.create_string_buffer(program)
            description = struct.pack("HP", len(program) // 8, ctypes.addressof(instructions))
            _system_call(_SYS_SECCOMP, _SET_MODE_FILTER, _KEEP_SPECULATION, description)

        return confine

    def close(self) -> None:
        if self._ruleset is not None:
            os.close(self._ruleset)
