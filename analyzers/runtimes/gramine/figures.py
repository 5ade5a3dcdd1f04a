"""What is known of Gramine, from figures.toml."""

import functools
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
import tomli

from ....core.facts import Gramine
from ....core.statistics import ZERO, Estimate
from ....core.trace import CHUNK_BYTES
from ....core.units import KIB, MIB
from ....manifests.keys import version_tuple

# A count that follows from Gramine's code, and one that also depends on timing or on layout.
FIRM, LOOSE = Estimate(0.9, 1, 1.1), Estimate(0.5, 1, 1.5)

# The PAL and the manifest, which the LibOS does not count.
GRAMINE_BYTES = 8 * MIB
# Mappings need holes of their own size, and the next input may be larger.
HEADROOM = 1.5
# ASLR puts the brk area up to this far behind the executable (libos_brk.c).
_MOST_BRK_OFFSET_BYTES = 32 * MIB


def room_for(peak_bytes: int, *, has_aslr: bool = True) -> float:
    """Return the address space in which a program with this peak finds room at every start.

    ASLR loads the program at a random place, which cuts the enclave in two, and the brk area cuts
    off a third piece. A mapping must fit into one piece, and all of the peak may be one mapping.
    """
    if not has_aslr:
        return HEADROOM * peak_bytes
    return 2 * peak_bytes + min(peak_bytes, _MOST_BRK_OFFSET_BYTES)


Step = Literal["start", "exec", "fork"]


class LibcFootprint(msgspec.Struct):
    mapped_kib: int
    file_kib: dict[str, Estimate]  # by build


class Cpuids(msgspec.Struct):
    traps: Estimate
    ocalls: Estimate


class Generation(msgspec.Struct):
    maps_trusted_files: bool  # when they are opened, so that reading them makes no OCALL
    start: Estimate
    exec: Estimate
    fork: Estimate
    empty_fork: Estimate
    thread: Estimate
    pipe: Estimate
    fork_page: float


class Boot(NamedTuple):
    ocalls: Estimate
    hashed_bytes: Estimate


class GramineFigures(msgspec.Struct):
    supported: set[str]
    optional: set[str]
    runtime_files: set[str]
    pseudo_folders: set[str]
    uncached_leaves: set[int]
    runtime: LibcFootprint
    linker_cpuids: Cpuids
    since_1_8: Generation
    before_1_8: Generation


def _expanded(value: object) -> object:
    """Three numbers become a range."""
    if isinstance(value, dict):
        return {key: _expanded(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return Estimate(*value)
    return value


@functools.cache
def gramine_figures() -> GramineFigures:
    table = tomli.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
    lists = {key: value.split() for key, value in table.items() if isinstance(value, str)}
    figures = {key: _expanded(value) for key, value in table.items() if isinstance(value, dict)}
    return msgspec.convert(table | lists | figures, GramineFigures)


def generation(gramine: Gramine) -> Generation:
    return (
        gramine_figures().before_1_8
        if version_tuple(gramine.version) < (1, 8)
        else gramine_figures().since_1_8
    )


def boot(step: Step, gramine: Gramine, dynamic: bool = True) -> Boot:
    """What Gramine and the C library do in that step, whatever the program."""
    runtime, known = gramine_figures().runtime, generation(gramine)
    mapped_kib, cpuids = Estimate.exact(runtime.mapped_kib), gramine_figures().linker_cpuids.ocalls
    ocalls, size_kib = {
        "start": (known.start + cpuids, mapped_kib + runtime.file_kib[gramine.build or "unknown"]),
        "exec": (known.exec + cpuids, mapped_kib),
        "fork": (known.fork, mapped_kib * 0.5),  # the child maps each segment once, not twice
    }[step]
    size_bytes = size_kib * (KIB * dynamic)
    chunks = ZERO if known.maps_trusted_files else size_bytes * (1 / CHUNK_BYTES)
    return Boot(ocalls + chunks, size_bytes)
