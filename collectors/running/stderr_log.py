"""Keeps a run's standard error in a file, since the runtime's log is part of it.

The program writes to that file itself, so that it never waits for sgxprof. Under `ulimit -f` the
kernel would kill it once the file was full, which a terminal or a pipe never is. Then it writes to
`tee`, which fills the file as far as it may, and goes on showing the rest.
"""

from __future__ import annotations

import contextlib
import resource
import subprocess
import sys
from pathlib import Path

# `tee` ends when the last writer has, unless a process that left the run still holds the pipe.
_DRAIN_S = 5


class StderrLog:
    """Within its `with` block, `fd` is the descriptor to give the program."""

    def __init__(self, path: Path, *, is_shown: bool) -> None:
        self._path, self._is_shown = path, is_shown
        self._limit_bytes, _ = resource.getrlimit(resource.RLIMIT_FSIZE)
        self._relay: subprocess.Popen[bytes] | None = None

    @property
    def is_relayed(self) -> bool:
        """Whether `tee` stands between the program and the file, and shows what is to be shown."""
        return self._limit_bytes != resource.RLIM_INFINITY

    @property
    def is_cut(self) -> bool:
        return self.is_relayed and self._path.stat().st_size >= self._limit_bytes

    def __enter__(self) -> StderrLog:
        self._file = self._path.open("wb")
        self.fd = self._file.fileno()
        if self.is_relayed:
            # It inherits that Python ignores SIGXFSZ, and Ctrl-Z does not reach its session.
            self._relay = subprocess.Popen(
                ["tee", self._path.absolute()],
                stdin=subprocess.PIPE,
                stdout=sys.stderr if self._is_shown else subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                restore_signals=False,
                start_new_session=True,
            )
            assert self._relay.stdin
            self.fd = self._relay.stdin.fileno()
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()
        if self._relay:
            with self._relay:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self._relay.communicate(timeout=_DRAIN_S)
                self._relay.kill()
