"""Hands on the descriptors that sgxprof was started with, as by `3>>log` or `<(command)`."""

import contextlib
import os
import re
import stat
from collections.abc import Sequence

from .execution import Instrument, RunResult

_FIRST_AFTER_STANDARD_STREAMS = 3


def _inheritable_fds() -> list[int]:
    found = []
    for fd in map(int, os.listdir("/proc/self/fd")):  # noqa: PTH208
        with contextlib.suppress(OSError):  # the listing's own descriptor is closed by now
            if fd >= _FIRST_AFTER_STANDARD_STREAMS and os.get_inheritable(fd):
                found.append(fd)
    return found


# Python opens none of its own descriptors as inheritable. But the libraries that read stacks do, and
# close them whenever an unwinder is collected. So the list is made now, before any stack is read.
_GIVEN_FDS = _inheritable_fds()


def _state(fd: int) -> tuple[int, int] | None:
    """Returns something that changes when a regular file is read or written through `fd`."""
    status = os.fstat(fd)
    if not stat.S_ISREG(status.st_mode):
        return None
    return os.lseek(fd, 0, os.SEEK_CUR), status.st_ctime_ns


class GivenDescriptors(Instrument):
    """A further run could not read the same from them, so using one counts as an effect.

    It must come after the instrument that finds the run's other effects.
    """

    def __init__(self, command: Sequence[str]) -> None:
        self._states = {fd: _state(fd) for fd in _inheritable_fds() if fd in _GIVEN_FDS}
        self._named = set(map(int, re.findall(r"(?:/fd/|[<>]&)(\d{1,9})", " ".join(command))))

    def inherited_fds(self) -> list[int]:
        return list(self._states)

    def finish(self, result: RunResult) -> None:
        for fd, state in self._states.items():
            if result.effects and (fd in self._named or _state(fd) != state):
                result.effects.note_beyond_files("used a descriptor that it was started with")
