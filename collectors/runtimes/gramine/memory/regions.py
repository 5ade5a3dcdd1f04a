"""Sorts the mappings of one of Gramine's processes into the regions of a snapshot.

A mapping's kind follows from Gramine's own name for it, from its flags, and from the stack that
asked for it. A "request" is one call of mmap, whose mapping may since have been split.
"""

from __future__ import annotations

import mmap
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import PurePosixPath
from typing import NamedTuple

from .....core.memory import Region, RegionKind, Snapshot
from .....core.stacks import Frame
from .....core.units import MIB
from .board import VMA_INTERNAL, BoardHeader, ListedMapping
from .process_watch import Listing
from .stack_depths import MAP_STACK

_SYS_EXECVE = 59
# glibc gives an arena this many bytes at a time, at an address that is a multiple of the same.
_ARENA_BYTES = 64 * MIB
# Gramine keeps only the first 15 characters of a name, and spells this one in two ways.
_PAL = "pal internal memory"
# Gramine has these names for the mappings that it makes for the program.
_PROGRAMS_OWN: dict[str, tuple[RegionKind, str]] = {
    "heap": ("heap", "brk"),
    "stack": ("stack", "main"),
}
# These are the C library's functions, without the "__libc_" that some have in front.
_MALLOC = frozenset(
    [
        "malloc",
        "calloc",
        "realloc",
        "memalign",
        "posix_memalign",
        "aligned_alloc",
        "_mid_memalign",
        "_int_malloc",
        "sysmalloc",
        "tcache_init",
        "arena_get2",
        "malloc_impl",
    ]
)
_GROWS_ARENA = "sysmalloc"
_STARTS_THREAD = frozenset(["pthread_create", "__pthread_create"])
# The smallest regions beyond this many are added up by their kind.
MOST_REGIONS = 1000


class Caller(NamedTuple):
    """A stack that asked for memory."""

    frames: tuple[int, ...] = ()  # These are the program's own, with the outermost first.
    syscall: int = -1


class _Key(NamedTuple):
    kind: RegionKind
    name: str = ""
    frames: tuple[int, ...] = ()


class RegionSorter:
    """Makes snapshots. `caller_of` takes a tag's stack, and gives indexes into `frames`."""

    def __init__(self, *, frames: Sequence[Frame], caller_of: Callable[[int], Caller]) -> None:
        self._frames = frames
        self._caller_of = caller_of

    def _library_functions(self, caller: Caller) -> set[str]:
        """Returns the innermost functions, for as long as they are in one file."""
        frames = [self._frames[index] for index in reversed(caller.frames)]
        innermost = takewhile(lambda frame: frame.module == frames[0].module, frames)
        return {frame.function.removeprefix("__libc_") for frame in innermost}

    def caller_of_malloc(self, stack: int) -> tuple[int, ...]:
        """Returns the frames outside the C library if malloc made a request, and otherwise none."""
        caller = self._caller_of(stack)
        if self._library_functions(caller).isdisjoint(_MALLOC):
            return ()
        functions = [self._frames[index].function for index in caller.frames]
        names = [function.removeprefix("__libc_") for function in functions]
        return caller.frames[: next(depth for depth, name in enumerate(names) if name in _MALLOC)]

    def is_arena(self, stack: int, *, protection: int) -> bool:
        """Says whether a request was malloc's, for an arena. If it fails, malloc does without."""
        functions = self._library_functions(self._caller_of(stack))
        return not protection and not functions.isdisjoint(_MALLOC)

    def without_arenas_excess(self, listing: Listing) -> Listing:
        """Cuts each arena that a thread is still making down to the 64 MiB that it will keep."""
        requests: dict[str | int, list[int]] = defaultdict(list)
        for index, mapping in enumerate(listing.mappings):
            if _is_untagged_reservation(mapping, size=2 * _ARENA_BYTES):
                requests[index].append(index)
            elif mapping.stack and self.is_arena(mapping.stack, protection=mapping.protection):
                requests[mapping.comment].append(index)
        mappings = list(listing.mappings)
        for indexes in requests.values():
            if sum(mappings[index].size for index in indexes) <= _ARENA_BYTES:
                continue
            begin = mappings[indexes[0]].begin
            begin += -begin % _ARENA_BYTES
            end = begin + _ARENA_BYTES
            # A piece outside stays as an empty mapping, since touched pages are found by index.
            for index in indexes:
                piece = mappings[index]
                mappings[index] = piece._replace(
                    begin=min(max(piece.begin, begin), end), end=min(max(piece.end, begin), end)
                )
        excess = sum(
            old.size - new.size for old, new in zip(listing.mappings, mappings, strict=True)
        )
        header = BoardHeader.from_buffer_copy(listing.header)
        header.total_bytes -= excess
        return replace(listing, header=header, mappings=mappings)

    def _key_of(
        self, listing: Listing, index: int, *, arenas: dict[str, int], threads: dict[str, int]
    ) -> _Key:
        """`arenas` has the tag of each request that is shaped like one, and its number or 0."""
        mapping = listing.mappings[index]
        caller = self._caller_of(mapping.stack or 0)
        if mapping.file:
            return _Key("file", listing.paths[mapping.file], caller.frames)
        if mapping.comment in _PROGRAMS_OWN:
            return _Key(*_PROGRAMS_OWN[mapping.comment])
        if mapping.stack is None and (mapping.comment or mapping.flags & VMA_INTERNAL):
            is_pals = mapping.comment.lower().startswith("pal internal")
            return _Key("runtime", _PAL if is_pals else mapping.comment)
        if _is_untagged_reservation(mapping, size=_ARENA_BYTES):
            number = arenas[f"at {mapping.begin}"] = max(arenas.values(), default=0) + 1
            return _Key("arena", str(number))
        if file := _file_before(listing, index, caller=caller):
            return _Key("mapping", f"static data of {PurePosixPath(file).name}", caller.frames)
        functions = self._library_functions(caller)
        if mapping.flags & MAP_STACK or not functions.isdisjoint(_STARTS_THREAD):
            number = threads.setdefault(mapping.comment, len(threads) + 1)
            return _Key("stack", f"thread {number}", caller.frames)
        if functions.isdisjoint(_MALLOC):
            return _Key("mapping", frames=caller.frames)
        if mapping.comment not in arenas:
            return _Key("heap", frames=caller.frames)
        # An arena that is full gets a further 64 MiB, which fewer arenas would not save.
        if _GROWS_ARENA in functions:
            return _Key("heap", "full arenas", caller.frames)
        arenas[mapping.comment] = arenas[mapping.comment] or max(arenas.values()) + 1
        return _Key("arena", str(arenas[mapping.comment]), caller.frames)

    def snapshot(self, listing: Listing) -> Snapshot:
        arenas = dict.fromkeys(_shaped_like_arenas(listing.mappings), 0)
        threads: dict[str, int] = {}  # This numbers the stacks by the tags of their requests.
        groups: dict[_Key, list[int]] = defaultdict(list)
        for index in range(len(listing.mappings)):
            groups[self._key_of(listing, index, arenas=arenas, threads=threads)].append(index)

        def size_of(key: _Key) -> int:
            return sum(listing.mappings[index].size for index in groups[key])

        for key in sorted(groups, key=size_of, reverse=True)[MOST_REGIONS:]:
            indexes = groups.pop(key)
            groups[_Key(key.kind)] += indexes
        gaps = _gaps(listing)
        return Snapshot(
            at_s=round(listing.at_s, 4),
            total_bytes=listing.header.total_bytes,
            regions=[
                _region(listing, key, groups[key])
                for key in sorted(groups, key=size_of, reverse=True)
            ],
            largest_free_bytes=max(gaps),
            free_bytes=sum(gaps),
        )


def _is_untagged_reservation(mapping: ListedMapping, *, size: int) -> bool:
    """A mapping has no tag while its thread is held, so only its shape can show it as an arena."""
    is_programs = not mapping.file and not mapping.flags & VMA_INTERNAL
    return is_programs and not mapping.comment and not mapping.protection and mapping.size == size


def _shaped_like_arenas(mappings: Sequence[ListedMapping]) -> list[str]:
    """Returns the tags of the requests that have the size and the alignment of an arena.

    An arena that is being made is larger, since malloc reserves twice the size and trims that.
    """
    sizes: Counter[str] = Counter()
    for mapping in mappings:
        sizes[mapping.comment] += mapping.size
    aligned = (mapping.comment for mapping in mappings if mapping.begin % _ARENA_BYTES == 0)
    being_made = [
        mapping.comment
        for mapping in mappings
        if not mapping.protection and _ARENA_BYTES <= mapping.size <= 2 * _ARENA_BYTES
    ]
    return [tag for tag in aligned if sizes[tag] == _ARENA_BYTES] + being_made


def _file_before(listing: Listing, index: int, *, caller: Caller) -> str:
    """Returns the file whose zeroed variables an anonymous mapping holds, or "" if it holds none.

    The dynamic linker puts them into the file's own reservation. Gramine maps those of the program
    itself, as it starts or in an exec.
    """
    mapping, before = listing.mappings[index], listing.mappings[index - 1]
    if not before.file or before.end != mapping.begin or not mapping.protection & mmap.PROT_WRITE:
        return ""
    is_by_loader = bool(mapping.stack) and (caller.syscall == _SYS_EXECVE or not caller.frames)
    return listing.paths[before.file] if before.comment == mapping.comment or is_by_loader else ""


def _region(listing: Listing, key: _Key, indexes: list[int]) -> Region:
    mappings = [listing.mappings[index] for index in indexes]
    size = sum(mapping.size for mapping in mappings)
    touched_bytes = None
    if listing.touched and key.kind not in ("file", "runtime"):
        touched_bytes = min(sum(listing.touched.bytes_of(index) or 0 for index in indexes), size)
    return Region(
        kind=key.kind,
        name=key.name,
        frames=key.frames,
        bytes=size,
        touched_bytes=touched_bytes,
        count=_count_requests(mappings) if key.kind != "runtime" else len(mappings),
    )


def _count_requests(mappings: list[ListedMapping]) -> int:
    return len({mapping.comment for mapping in mappings})


def _gaps(listing: Listing) -> list[int]:
    """Returns the size of each free range. Memory that is shared with the host lies elsewhere."""
    bottom, top = listing.header.bottom, listing.header.top
    inside = [
        mapping for mapping in listing.mappings if bottom < mapping.end and mapping.begin < top
    ]
    begins = [*(mapping.begin for mapping in inside), top]
    ends = [bottom, *(mapping.end for mapping in inside)]
    return [max(begin - end, 0) for begin, end in zip(begins, ends, strict=True)]
