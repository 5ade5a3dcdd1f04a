"""Recognises the memory that well-known runtimes and libraries reserve, by reservations.toml."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from importlib import resources

import msgspec
import tomllib

from ...core.memory import RegionKind
from ...core.stacks import Frame
from ...core.units import MIB


class Reservation(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """One row of reservations.toml, which explains the fields."""

    id: str
    name: str
    flag: str | None = None
    kind: RegionKind = "mapping"
    functions: tuple[str, ...] = ()
    modules: tuple[str, ...] = ()
    size_mib: tuple[float, float] | None = None


@functools.cache
def table() -> dict[str, Reservation]:
    """Returns the reservations by their ids, in the order in which they are tried."""
    text = resources.files(__package__).joinpath("reservations.toml").read_text(encoding="utf-8")
    rows = msgspec.convert(tomllib.loads(text)["reservation"], list[Reservation])
    return {row.id: row for row in rows}


def recognise(frames: Sequence[Frame], request_bytes: float) -> Reservation | None:
    """Returns what an anonymous mapping is for, given its stack and the size of one request."""
    functions = "\n".join(frame.function for frame in frames)
    for row in table().values():
        if any(function in functions for function in row.functions):
            return row
    for row in table().values():
        if not any(frame.module.startswith(row.modules) for frame in frames):
            continue
        if row.size_mib is None or row.size_mib[0] <= request_bytes / MIB <= row.size_mib[1]:
            return row
    return None
