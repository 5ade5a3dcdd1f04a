"""Recognises the memory that well-known runtimes and libraries reserve, by reservations.toml."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from importlib import resources

import msgspec
import tomllib

from ...core.memory import Region, RegionKind
from ...core.stacks import GRAMINE_OWNERS, Frame
from ...core.units import MIB
from .stacks import Stacks

_C_LIBRARY = ("libc.so", "libc-", "libpthread", "ld-")


class Reservation(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """One row of reservations.toml, which explains the fields."""

    id: str
    name: str
    flag: str | None = None
    kind: RegionKind = "mapping"
    functions: tuple[str, ...] = ()
    modules: tuple[str, ...] = ()
    size_mib: tuple[float, float] | None = None
    largest_of: str | None = None
    after: tuple[str, ...] = ()


@functools.cache
def table() -> dict[str, Reservation]:
    """Returns the reservations by their ids, in the order in which they are tried."""
    text = resources.files(__package__).joinpath("reservations.toml").read_text(encoding="utf-8")
    rows = msgspec.convert(tomllib.loads(text)["reservation"], list[Reservation])
    return {row.id: row for row in rows}


def recognise(
    frames: Sequence[Frame], request_bytes: float, kind: RegionKind = "mapping"
) -> Reservation | None:
    """Returns what some memory is for, given the stack that asked and the size of one request."""
    rows = [row for row in table().values() if row.kind == kind]
    functions = "\n".join(frame.function for frame in frames)
    for row in rows:
        if any(function in functions for function in row.functions):
            return row
    caller = _caller(frames)
    for row in rows:
        if not row.modules:
            if not row.functions:
                return row
        elif caller and caller.module.startswith(row.modules):
            if row.size_mib is None:
                return row
            if not caller.named and row.size_mib[0] <= request_bytes / MIB <= row.size_mib[1]:
                return row
    return None


def of_regions(stacks: Stacks, regions: Sequence[Region]) -> list[Reservation | None]:
    """Returns what each of a process's regions is for, or None where that is not known."""
    found = [
        recognise(stacks.frames(region.frames), region.bytes / max(region.count, 1), region.kind)
        for region in regions
    ]
    ids = {row.id for row in found if row}
    for row in table().values():
        if row.largest_of not in ids or row.id in ids or not ids.issuperset(row.after):
            continue
        candidates = [
            position for position, other in enumerate(found) if other and other.id == row.largest_of
        ]
        largest = max(candidates, key=lambda position: regions[position].bytes)
        caller = _caller(stacks.frames(regions[largest].frames))
        if caller and not caller.named:
            found[largest] = row
    return found


def _caller(frames: Sequence[Frame]) -> Frame | None:
    """Returns the frame that called the C library."""
    for frame in reversed(frames):
        if frame.owner not in GRAMINE_OWNERS and not frame.module.startswith(_C_LIBRARY):
            return frame
    return None
