"""Shows a server's standard output to the user, and notes the shortages that it reports there.

A server that has run out of memory may hang, and its last words are then the only sign of the cause.
It writes to a file, so that it never waits for sgxprof, and can write on if sgxprof is killed.
"""

from __future__ import annotations

import contextlib
import mmap
import os
import sys
from pathlib import Path

from ...core.units import KIB, MIB
from .shortages import ShortageSearch

_PIECE_BYTES = MIB
# A message may be split between two pieces, so this much of the earlier one is searched again.
_OVERLAP_BYTES = KIB


class ServerOutput:
    """`fd` is the descriptor to give the server."""

    def __init__(self, path: Path, search: ShortageSearch) -> None:
        self._search = search
        self.fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND | os.O_TRUNC, 0o600)
        self.shortages: set[str] = set()
        self._shown_bytes = self._freed_bytes = 0
        self._overlap = b""

    def show(self) -> None:
        """Passes on what the server has written since the last call."""
        size_bytes = os.fstat(self.fd).st_size
        while self._shown_bytes < size_bytes:
            piece = os.pread(self.fd, _PIECE_BYTES, self._shown_bytes)
            if not piece:
                break
            self._shown_bytes += len(piece)
            searched = self._overlap + piece
            self.shortages.update(self._search.kinds_in(searched.decode(errors="replace")))
            self._overlap = searched[-_OVERLAP_BYTES:]
            with contextlib.suppress(OSError):  # Whatever read the output may have ended.
                sys.stdout.buffer.write(piece)
                sys.stdout.buffer.flush()
        self._free_shown_part()

    def _free_shown_part(self) -> None:
        """Punches a hole into the file, since truncating it would lose what is written meanwhile."""
        length = self._shown_bytes // _PIECE_BYTES * _PIECE_BYTES - self._freed_bytes
        if not length:
            return
        with (
            contextlib.suppress(OSError),  # Not every file system has holes.
            mmap.mmap(self.fd, length, offset=self._freed_bytes) as shown,
        ):
            shown.madvise(mmap.MADV_REMOVE)
        self._freed_bytes += length

    def close(self) -> None:
        os.close(self.fd)
