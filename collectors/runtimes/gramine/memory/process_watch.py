"""Follows the memory of one of Gramine's processes, through the notices of the helper in its LibOS.

A "listing" is all of the process's mappings at one moment. Only a few are kept: that of the peak,
that of the latest growth, and those of the latest refusals. A "stack" here is the unwinder's index
of one plus 1, and 0 stands for none.
"""

from __future__ import annotations

import contextlib
import functools
import os
import time
from dataclasses import dataclass, field

from ....host.traced_points import Points
from ....stacks.naming import storable
from ..probing.memory import plain_path
from .board import BoardHeader, ListedMapping, LoaderMemory, Notice
from .stack_depths import StackDepths, is_thread_stack
from .touched import TouchedPages, is_touched

# A process may have this many stacks at once that it could do without, and this many a second.
_STACKS_AT_ONCE = 1000
_STACKS_PER_S = 500
# Looking at pages may take this long at once, and this share of the time.
_LOOKING_S = 0.1
_LOOKING_SHARE = 0.1
_LEAST_PAGES = 256
_MOST_PAGES = 8192
# This is only a first guess. The time that a page really takes replaces it after the first look.
_FIRST_PAGE_S = 10e-6
# The same peak is listed again only after a pause of this many times what the last listing took.
_REPEAT_RATIO = 20
_MOST_REFUSALS = 8
# A handle's pointer to its URI is among this many words. The position differs between versions.
_HANDLE_WORDS = 32
_URI_PREFIX = b"file:"
_URI_PIECE_BYTES = 64
_MOST_PATH_BYTES = 4096


@dataclass(kw_only=True)
class Listing:
    at_s: float
    header: BoardHeader
    mappings: list[ListedMapping]
    command: str = ""
    paths: dict[int, str] = field(default_factory=dict)  # The key is the address of a handle.
    touched: TouchedPages | None = None


@dataclass(kw_only=True)
class Refusal:
    bytes: int
    stack: int
    listing: Listing
    next_stack: int = 0  # This stack made the next mapping, unless another refusal came first.


class ProcessWatch:
    """What is known of one process. Times count from the start of the run."""

    def __init__(self, pid: int, *, memory: LoaderMemory, now_s: float) -> None:
        self.pid = pid
        self.peak: Listing | None = None
        self.refusals: list[Refusal] = []  # The latest comes last.
        self.exit_status: int | None = None
        self.high_water_bytes = 0
        self.series = Points()
        self.stack_depths = StackDepths(functools.partial(is_touched, memory.read))
        self.is_open = True
        self._memory = memory
        self._growth: Listing | None = None
        self._paths: dict[tuple[int, str], str] = {}
        self._uri_offset: int | None = None
        self._stacks_allowed = float(_STACKS_AT_ONCE)
        self._looking_left_s = _LOOKING_S
        self._page_s = _FIRST_PAGE_S
        self._polled_s = self._may_repeat_s = now_s
        memory.post("stacks_allowed", _STACKS_AT_ONCE)

    @property
    def highest(self) -> Listing | None:
        """The peak. A process that was killed may have grown since it last listed one."""
        if self.exit_status is not None or not self._growth:
            return self.peak
        if self.peak and self.peak.header.total_bytes >= self._growth.header.total_bytes:
            return self.peak
        return self._growth

    @property
    def level_bytes(self) -> int:
        return int(self._memory.header().level_bytes)

    def poll(self, *, now_s: float, malloc_bytes: int | None) -> None:
        """Adds a point, and gives the helper leave to send further notices."""
        header = self._memory.header()
        self._memory.post("recent_bytes", 0)
        level_bytes = max(header.level_bytes, header.recent_bytes)
        self.series.add(round(now_s, 4), level_bytes, malloc_bytes)
        passed_s, self._polled_s = now_s - self._polled_s, now_s
        self._looking_left_s = min(self._looking_left_s + _LOOKING_SHARE * passed_s, _LOOKING_S)
        self._stacks_allowed = min(
            self._stacks_allowed + _STACKS_PER_S * passed_s, header.stacks_taken + _STACKS_AT_ONCE
        )
        self._memory.post("stacks_allowed", int(self._stacks_allowed))
        if now_s >= self._may_repeat_s:
            self._memory.post("may_repeat", 1)

    def note(self, notice: Notice, *, value: int, stack: int, command: str, now_s: float) -> None:
        """Deals with a notice, whose thread is waiting."""
        if notice == Notice.MAPPED and stack:
            if self.refusals and not self.refusals[-1].next_stack:
                self.refusals[-1].next_stack = stack
            # The same code has asked again, perhaps for less, and has got it.
            self.refusals = [refusal for refusal in self.refusals if refusal.stack != stack]
        elif notice == Notice.GROWN:
            self._growth = self._listing(command=command, now_s=now_s)
        elif notice == Notice.PEAK:
            began_s = time.monotonic()
            self.peak = self._with_touched_pages(self._listing(command=command, now_s=now_s))
            self._may_repeat_s = now_s + _REPEAT_RATIO * (time.monotonic() - began_s)
        elif notice == Notice.SURVEY:
            listing = self._listing(command=command, now_s=now_s)
            if self.peak and self.peak.touched:
                self._look(self.peak.touched, listing)
        elif notice == Notice.REFUSED:
            listing = self._with_touched_pages(self._listing(command=command, now_s=now_s))
            others = [refusal for refusal in self.refusals if refusal.stack != stack]
            refusal = Refusal(bytes=value, stack=stack, listing=listing)
            self.refusals = [*others, refusal][-_MOST_REFUSALS:]
        elif notice == Notice.CLEARING:
            (cleared,) = self._memory.mappings(1)
            self.stack_depths.look(cleared)
        elif notice == Notice.EXIT:
            self.exit_status = value

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self._memory.close()

    def _listing(self, *, command: str, now_s: float) -> Listing:
        header = self._memory.header()
        self.high_water_bytes = header.high_water_bytes
        mappings = self._memory.mappings(header.count)
        # A handle may be freed and used for another file, but then not under the same tag.
        keys = {(mapping.file, mapping.comment) for mapping in mappings if mapping.file}
        self._paths = {key: self._paths.get(key) or self._path_of(key[0]) for key in keys}
        paths = {handle: path for (handle, _), path in self._paths.items()}
        return Listing(at_s=now_s, header=header, mappings=mappings, command=command, paths=paths)

    def _with_touched_pages(self, listing: Listing) -> Listing:
        affordable_pages = int(self._looking_left_s / 2 / self._page_s)
        pages = min(max(affordable_pages, _LEAST_PAGES), _MOST_PAGES)
        listing.touched = TouchedPages(listing.mappings, pages=pages, depths=self.stack_depths)
        self._look(listing.touched, listing)
        return listing

    def _look(self, touched: TouchedPages, listing: Listing) -> None:
        began_s = time.thread_time()
        pages = touched.look(self._memory.read, listing.mappings)
        pages += sum(map(self.stack_depths.look, filter(is_thread_stack, listing.mappings)))
        spent_s = time.thread_time() - began_s
        self._looking_left_s = max(self._looking_left_s - spent_s, 0)
        if pages >= _LEAST_PAGES and spent_s:
            self._page_s = spent_s / pages

    def _path_of(self, handle: int) -> str:
        """Returns the host's path of a mapped file, or "" if it has none, as in a tmpfs."""
        offsets = [self._uri_offset] if self._uri_offset else range(8, 8 * _HANDLE_WORDS, 8)
        for offset in offsets:
            with contextlib.suppress(OSError):
                pointer = int.from_bytes(self._memory.read(handle + offset, 8), "little")
                if self._memory.read(pointer, len(_URI_PREFIX)) == _URI_PREFIX:
                    self._uri_offset = offset
                    return storable(plain_path(self._text_at(pointer + len(_URI_PREFIX))))
        return ""

    def _text_at(self, address: int) -> str:
        text = b""
        while b"\0" not in text and len(text) < _MOST_PATH_BYTES:
            # An aligned piece never reaches into the next page, which may be absent.
            position = address + len(text)
            text += self._memory.read(position, _URI_PIECE_BYTES - position % _URI_PIECE_BYTES)
        return os.fsdecode(text.partition(b"\0")[0])
