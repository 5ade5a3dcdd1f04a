"""Keeps the end of a run's standard output, to show the user if the run fails.

Gramine sends the program's errors there too. The file is emptied now and then, so it stays small.
"""

import os
from pathlib import Path

from ...core.units import KIB

_KEPT_BYTES, _MOST_BYTES = 4 * KIB, 1024 * KIB


class LastOutput:
    def __init__(self, path: Path) -> None:
        self.fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND | os.O_TRUNC, 0o600)
        self._earlier = b""

    def _end(self) -> bytes:
        start = max(os.fstat(self.fd).st_size - _KEPT_BYTES, 0)
        return (self._earlier + os.pread(self.fd, _KEPT_BYTES, start))[-_KEPT_BYTES:]

    def trim(self) -> None:
        """Empties the file if it has grown large, and remembers its end."""
        if os.fstat(self.fd).st_size > _MOST_BYTES:
            self._earlier = self._end()
            os.ftruncate(self.fd, 0)

    @property
    def text(self) -> str:
        return self._end().decode(errors="replace")

    def close(self) -> None:
        os.close(self.fd)
