"""Gives every run of a program the same standard input, whether that is a file, a pipe or a terminal."""

import contextlib
import json
import os
import socket
import stat
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

_PUMP = Path(__file__).with_name("input_pump.py")
_PUMP_WAS_KILLED = '{"unread": "the process that passes it on was killed"}'


class Input:
    """A pipe is saved as it is consumed, so one that never ends costs only what was read."""

    def __init__(self, spool: Path, fd: int = 0) -> None:
        self._fd = fd
        self._spool = spool
        self._used = False
        self.unsaved: str | None = None  # why later runs cannot have the same input
        self.unread: str | None = None  # why a run did not get all of it
        try:
            mode = os.fstat(fd).st_mode
        except OSError:  # closed
            mode = 0
        self.is_terminal = os.isatty(fd)
        self._is_pipe = stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)
        self._is_device = stat.S_ISCHR(mode)
        self._start = os.lseek(fd, 0, os.SEEK_CUR) if stat.S_ISREG(mode) else None

    @contextlib.contextmanager
    def opened(self) -> Iterator[int]:
        """A descriptor for one run. What is typed at a terminal reaches only the first."""
        first, self._used = not self._used, True
        if self._start is not None:
            os.lseek(self._fd, self._start, os.SEEK_SET)
            yield self._fd
        elif not self._is_pipe:
            yield (
                self._fd
                if self._is_device and (first or not self.is_terminal)
                else subprocess.DEVNULL
            )
        else:
            with self._pumped() as reader:
                yield reader

    @contextlib.contextmanager
    def _pumped(self) -> Iterator[int]:
        """Yields a pipe that input_pump.py fills, whose docstring describes the messages."""
        channel, theirs = socket.socketpair()
        with theirs:
            pump = subprocess.Popen(
                [sys.executable, "-I", "-S", _PUMP, self._spool, str(theirs.fileno())],
                stdin=self._fd,
                stdout=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        assert pump.stdout
        with pump, channel, channel.makefile("rb") as messages:
            try:
                messages.readline()  # The pump's own start must not count as the program's time.
                yield pump.stdout.fileno()
            finally:
                pump.stdout.close()
                with contextlib.suppress(ConnectionError):
                    channel.send(b".")
            errors = json.loads(messages.readline() or _PUMP_WAS_KILLED)
        self.unsaved, self.unread = errors.get("unsaved"), errors.get("unread")
