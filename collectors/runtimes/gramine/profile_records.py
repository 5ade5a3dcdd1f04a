"""Reads one of the sgx-perf*.data files of Gramine's profiler: finished, cut short or still growing.

The file has perf's format: a header, records, and a trailer. Gramine writes the header last, so the
file of a run that is going on, or was killed, begins with zeros.
"""

import mmap
import os
import re
import struct
from typing import NamedTuple

from ..._native import Unwinder

# The name may hold the writer's pid, and the second since the epoch in which it opened the file.
NAME = re.compile(r"sgx-perf(?:-(?P<pid>\d+))?(?:-(?P<opened>\d+))?\.data")
MAGIC = b"PERFILE2"
# So many bytes at the start of a file are enough to tell what it is.
HEAD_BYTES = 4096
# The header has the magic, its own size, an attr's size, and the offset and size of attrs and data.
HEADER = struct.Struct("<8s6Q")

_IDS_SECTION_BYTES = 16
# The records follow one attr, whose size depends on the kernel headers that Gramine was built with.
_POSSIBLE_STARTS = range(200, 513, 8)
_RECORD_HEADER = struct.Struct("<IHH")
_RECORD_MMAP = 1
_RECORD_COMM = 3
_RECORD_SAMPLE = 9
_PID_AND_PERIOD = struct.Struct("<16xI4xQ")
# Only this much is mapped at a time, which bounds memory whatever the file's size.
_WINDOW_BYTES = 16 << 20


class ByteRange(NamedTuple):
    """Where the records are in a file. The end is None while the header is unwritten."""

    start: int
    end: int | None


class Sampling(NamedTuple):
    """The process that a file is of, and the time between its samples."""

    pid: int
    period_s: float


def find_records(head: bytes) -> ByteRange | None:
    """Returns where the records are, by a file's first bytes, or None unless it is Gramine's."""
    if head.startswith(MAGIC) and len(head) >= HEADER.size:
        _, _, attr_size, _, attrs_size, start, size = HEADER.unpack_from(head)
        # perf counts the ids section into attr_size, and Gramine does not.
        is_gramines = attrs_size == attr_size + _IDS_SECTION_BYTES and start in _POSSIBLE_STARTS
        return ByteRange(start=start, end=start + size) if is_gramines else None
    start = len(head) - len(head.lstrip(b"\0"))
    if start not in _POSSIBLE_STARTS:
        return None
    if start == len(head) or head[start] in (_RECORD_MMAP, _RECORD_COMM):
        return ByteRange(start=start, end=None)
    return None


class ProfileFileReader:
    """Feeds one open file to an unwinder, as far as it has been written. It owns the descriptor."""

    def __init__(self, fd: int, unwinder: Unwinder, profiled_ns: int = 0) -> None:
        """Binaries that changed after the time `profiled_ns` give no names. 0 accepts them all."""
        self.fd = fd
        self.position = 0
        self.records: ByteRange | None = None
        self.is_corrupt = False  # It is true if the bytes at `position` are no record.
        self.closed = False
        self._unwinder = unwinder
        self._profiled_ns = profiled_ns

    @property
    def is_read_to_end(self) -> bool:
        return self.records is not None and self.position == self.records.end

    def advance(self) -> bool:
        """Reads the next part of the file. Returns False when there is nothing more for now."""
        # The size is taken first. Gramine writes the header before the trailer, so if the header is
        # still missing afterwards, every byte that was counted here belongs to a record.
        size = os.fstat(self.fd).st_size
        if self.records is None or self.records.end is None:
            self.records = find_records(os.pread(self.fd, HEAD_BYTES, 0))
        if self.records is None or self.is_corrupt:
            return False
        self.position = max(self.position, self.records.start)
        base = self.position - self.position % mmap.ALLOCATIONGRANULARITY
        end = min(size, self.records.end or size, base + _WINDOW_BYTES)
        if end <= self.position:
            return False
        with (
            mmap.mmap(self.fd, end - base, prot=mmap.PROT_READ, offset=base) as window,
            memoryview(window)[self.position - base :] as unread,
        ):
            consumed, self.is_corrupt = self._unwinder.feed(self.fd, unread, self._profiled_ns)
        self.position += consumed
        return consumed > 0

    def finish_with(self, unwritten: bytes) -> None:
        """Adds the bytes that were left in the writer's buffer, and closes the file.

        They may continue a record that the file began.
        """
        size = os.fstat(self.fd).st_size
        rest = os.pread(self.fd, max(size - self.position, 0), self.position)
        self._unwinder.feed(self.fd, rest + unwritten, self._profiled_ns)
        self.close()

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self._unwinder.forget(self.fd)
            os.close(self.fd)

    def sampling(self) -> Sampling | None:
        """Returns the process and the period of the first sample, which all of the file shares."""
        position = self.records.start if self.records else self.position
        while position < self.position:
            record = os.pread(self.fd, _PID_AND_PERIOD.size, position)
            kind, _, size = _RECORD_HEADER.unpack_from(record)
            if kind == _RECORD_SAMPLE:
                pid, period_ns = _PID_AND_PERIOD.unpack(record)
                return Sampling(pid=pid, period_s=period_ns / 1e9)
            position += size
        return None
