"""Gives the figures about Gramine itself that hold for any program, for forecasts and advice.

Most are counts of OCALLs, the calls out of the enclave, for steps such as a start or a fork. They are
read from figures.toml, which gives the source of each.
"""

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

# Factors that give a forecast count its range. FIRM is for a count that follows from Gramine's code,
# and LOOSE for one that also depends on timing or on the layout of memory.
FIRM = Estimate(0.9, 1, 1.1)
LOOSE = Estimate(0.5, 1, 1.5)

# The memory allowed for the manifest and for Gramine's lower layer, the PAL. The peak use that Gramine
# reports leaves both out.
GRAMINE_BYTES = 8 * MIB
# Each of sgx.max_threads takes memory that the measured peak leaves out. By Gramine's
# pal_linux_defs.h that is 320 KiB of stacks, 32 KiB for saved registers, and a few more pages.
_THREAD_SLOT_BYTES = 384 * KIB
# The factor by which an enclave should exceed the peak use. Mappings need holes of their own size, and
# the next input may be larger.
HEADROOM = 1.5
# ASLR puts the brk area up to this far behind the executable (libos_brk.c).
_MOST_BRK_OFFSET_BYTES = 32 * MIB


def uncounted_bytes(max_threads: int) -> int:
    """Return the part of an enclave that the peak use which Gramine reports leaves out."""
    return max_threads * _THREAD_SLOT_BYTES + GRAMINE_BYTES


def room_for(peak_bytes: int, *, has_aslr: bool = True, largest_bytes: int | None = None) -> float:
    """Return the address space in which a program with this peak finds room at every start.

    ASLR loads the program at a random place, which cuts the enclave in two, and the brk area cuts
    off a third piece. A mapping must fit into one piece, so each may be left with almost the
    `largest_bytes` of a mapping unused. If that is unknown, all of the peak may be one mapping.
    """
    if not has_aslr:
        return HEADROOM * peak_bytes
    block_bytes = peak_bytes if largest_bytes is None else largest_bytes
    return peak_bytes + block_bytes + min(block_bytes, _MOST_BRK_OFFSET_BYTES)


Step = Literal["start", "exec", "fork"]


class LibcFootprint(msgspec.Struct, kw_only=True):
    """The size of the dynamic linker and the C library together, which every start hashes."""

    # What is read in order to map them.
    mapped_kib: int
    # The size of their files, by Gramine's build type.
    file_kib: dict[str, Estimate]


class LinkerCpuids(msgspec.Struct, kw_only=True):
    """The dynamic linker's CPUID instructions at a start. Each traps, and some also make an OCALL."""

    traps: Estimate
    ocalls: Estimate


class Generation(msgspec.Struct, kw_only=True):
    """The number of OCALLs that each step makes, in one range of Gramine's versions."""

    # Whether a trusted file is mapped when it is opened, so that reading it makes no OCALL.
    maps_trusted_files: bool
    start: Estimate
    exec: Estimate
    # A fork without the copying of its memory.
    fork: Estimate
    # The whole fork of an empty program, as `sgxprof calibrate` makes it.
    empty_fork: Estimate
    thread: Estimate
    pipe: Estimate
    # The OCALLs for each page that a fork copies.
    fork_page: float


class Boot(NamedTuple):
    """The work of bringing a process up, before the program's own code runs."""

    ocalls: Estimate
    hashed_bytes: Estimate


class GramineFigures(msgspec.Struct, kw_only=True):
    """The contents of figures.toml."""

    # The system calls that Gramine implements.
    supported: set[str]
    # The unsupported system calls that the C library manages without.
    optional: set[str]
    # Those that programs do without, whoever makes them.
    shrugged_off: set[str]
    # Those without which a program fails.
    needed: set[str]
    # The names of the programs that fail without a call, with spaces between them.
    needed_by: dict[str, str]
    # The files of which Gramine brings its own build, or which its linker does not read.
    runtime_files: set[str]
    # The folders, such as /proc, that Gramine serves without the host.
    pseudo_folders: set[str]
    # The CPUID leaves for which Gramine asks the host each time.
    uncached_leaves: set[int]
    runtime: LibcFootprint
    linker_cpuids: LinkerCpuids
    since_1_8: Generation
    before_1_8: Generation


def _with_estimates(value: object) -> object:
    """Turn each list of three numbers in a TOML table into an `Estimate`."""
    if isinstance(value, dict):
        return {key: _with_estimates(inner) for key, inner in value.items()}
    if isinstance(value, list):
        fewest, usual, most = value
        return Estimate(fewest, usual, most)
    return value


@functools.cache
def gramine_figures() -> GramineFigures:
    """Read figures.toml, in which a string is a list of words."""
    table = tomli.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
    word_lists = {key: value.split() for key, value in table.items() if isinstance(value, str)}
    tables = {
        key: _with_estimates(value) for key, value in table.items() if isinstance(value, dict)
    }
    return msgspec.convert(table | word_lists | tables, GramineFigures)


def generation(gramine: Gramine) -> Generation:
    """Return the counts for this version of Gramine."""
    figures = gramine_figures()
    return figures.before_1_8 if version_tuple(gramine.version) < (1, 8) else figures.since_1_8


def boot(step: Step, gramine: Gramine, dynamic: bool = True) -> Boot:
    """Return what Gramine and the C library do in this step, whatever the program.

    `dynamic` tells whether the program is linked dynamically, and so loads the C library.
    """
    libc = gramine_figures().runtime
    counts = generation(gramine)
    mapped_kib = Estimate.exact(libc.mapped_kib)
    cpuid_ocalls = gramine_figures().linker_cpuids.ocalls
    if step == "start":
        ocalls = counts.start + cpuid_ocalls
        hashed_kib = mapped_kib + libc.file_kib[gramine.build or "unknown"]
    elif step == "exec":
        ocalls = counts.exec + cpuid_ocalls
        hashed_kib = mapped_kib
    else:
        ocalls = counts.fork
        # The child maps each segment once, where the linker maps it twice.
        hashed_kib = mapped_kib * 0.5
    hashed_bytes = hashed_kib * KIB if dynamic else ZERO
    if not counts.maps_trusted_files:
        # Each chunk that is hashed is first read by an OCALL.
        ocalls += hashed_bytes * (1 / CHUNK_BYTES)
    return Boot(ocalls=ocalls, hashed_bytes=hashed_bytes)
