"""Finds the settings with which a program reserves less of its enclave, and does the same work.

An *economy* is such a setting. It is only a proposal: a run of a copy must show that it is enough.
None of them lowers a limit on the program's own data, such as the JVM's -Xmx. They are for a
run that has failed for want of memory. For one that succeeded, rules/unused_memory.py has advice.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ....core.units import KIB, manifest_size, power_of_two_above
from ....manifests.manifest import Manifest
from ...memory import reservations
from ...result import Memory, MemoryOwner
from .rules.languages import AMPLE_JVM_BYTES, advised_jvm_bytes

# A smaller share of the memory is seldom what decides between two powers of two.
_MIN_SHARE = 0.1
# These are Gramine's defaults of sys.stack.size and sys.brk.max_size.
_DEFAULT_STACK_BYTES = 256 * KIB
_DEFAULT_BRK_BYTES = 256 * KIB
# A smaller stack keeps this many times what was touched, since another input may need more.
_SPARE = 4
_SHARE_FOR_STACKS = 1 / 16  # of the enclave, before it is rounded up to a power of two
# The JVM reads both. With either, its command line still has the last word.
_JAVA_VARIABLES = ("JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS")


@dataclass(frozen=True, kw_only=True)
class Economy:
    owner: str  # what it shrinks, in words
    set: dict[str, Any]  # the new values of the manifest's keys
    price: str  # a sentence on its drawback


def combined(economies: Iterable[Economy]) -> dict[str, Any]:
    return {key: value for economy in economies for key, value in economy.set.items()}


def only_sizes_the_jvm(key: str, value: object) -> bool:
    """Says whether a setting passes the JVM nothing but the sizes that an economy gives it."""
    if key.removeprefix("loader.env.") not in _JAVA_VARIABLES or not isinstance(value, str):
        return False
    flags = [reservations.table()[name].flag for name in AMPLE_JVM_BYTES]
    return all(word.partition("=")[0] in flags for word in value.split())


def proposed(
    runs: Sequence[Memory], manifest: Manifest, *, host_variables: Collection[str] = ()
) -> list[Economy]:
    """Returns the economies that the runs suggest. The later a run, the further it has got.

    `host_variables` names the variables of the environment in which Gramine is started.
    """
    owners: dict[str, MemoryOwner] = {}
    large: set[str] = set()
    for memory in runs:
        for owner in memory.owners:
            if not owner.id:
                continue
            owners[owner.id] = owner
            if owner.bytes >= _MIN_SHARE * (memory.peak_bytes or 0):
                large.add(owner.id)

    found: list[Economy] = []
    if "malloc_arenas" in large and manifest.arena_limit != 1:
        found.append(
            Economy(
                owner="malloc's arenas",
                set={"loader.env.MALLOC_ARENA_MAX": "1"},
                price="With one arena, threads take turns in malloc.",
            )
        )
    if "thread_stacks" in large:
        found += _smaller_stacks(owners["thread_stacks"], manifest, runs=runs)
    if "openblas_buffers" in large and manifest.env("OPENBLAS_NUM_THREADS") != "1":
        found.append(
            Economy(
                owner="OpenBLAS's buffers",
                set={"loader.env.OPENBLAS_NUM_THREADS": "1"},
                price="OpenBLAS then computes on one thread.",
            )
        )
    if large & AMPLE_JVM_BYTES.keys():
        areas = [owners[name] for name in AMPLE_JVM_BYTES if name in owners]
        found += _smaller_jvm(areas, manifest, host_variables=host_variables)
    return [*found, *_smaller_brk(manifest)]


def _smaller_stacks(
    stacks: MemoryOwner, manifest: Manifest, *, runs: Sequence[Memory]
) -> Iterator[Economy]:
    """The setting holds for every thread of every process, so the deepest of all decides."""
    processes = [process for memory in runs for process in memory.processes or [memory]]
    most_touched_bytes = max(process.deepest_stack_bytes or 0 for process in processes)
    if not most_touched_bytes:
        return
    # A stack that overflows can do silent harm, so they stay as large as the enclave can afford.
    affordable_bytes = _SHARE_FOR_STACKS * manifest.enclave_bytes / max(stacks.count, 1)
    size_bytes = power_of_two_above(
        max(_SPARE * most_touched_bytes, affordable_bytes, _DEFAULT_STACK_BYTES)
    )
    if size_bytes < (manifest.size("sys.stack.size") or _DEFAULT_STACK_BYTES):
        yield Economy(
            owner="the threads' stacks",
            set={"sys.stack.size": manifest_size(size_bytes)},
            price=f"That is at least {_SPARE} times what any thread touched of its stack, "
            "but an input that makes the program recurse deeply may need more.",
        )


def _smaller_brk(manifest: Manifest) -> Iterator[Economy]:
    if (manifest.size("sys.brk.max_size") or 0) >= _MIN_SHARE * manifest.enclave_bytes:
        yield Economy(
            owner="the area of brk",
            set={"sys.brk.max_size": manifest_size(_DEFAULT_BRK_BYTES)},
            price="malloc does without brk, but a program that calls sbrk itself may not.",
        )


def _smaller_jvm(
    areas: list[MemoryOwner], manifest: Manifest, *, host_variables: Collection[str]
) -> Iterator[Economy]:
    """The user's own options must stay, and may be secret, so this takes a variable that is free."""
    passes_all = manifest.get("loader.insecure__use_host_env", False)
    free = [
        name
        for name in _JAVA_VARIABLES
        if manifest.find(f"loader.env.{name}") is None
        and not (passes_all and name in host_variables)
    ]
    if not free or manifest.find("loader.env_src_file"):
        return
    flags, names = [], []
    for area in areas:
        size_bytes = advised_jvm_bytes(area.id or "", used_bytes=area.touched_bytes or 0)
        if size_bytes < area.bytes:
            flags.append(f"{area.flag}={manifest_size(size_bytes)}")
            names.append(area.name.removeprefix("the JVM's "))
    if flags:
        yield Economy(
            owner=f"the JVM's {' and '.join(names)}",
            set={f"loader.env.{free[0]}": " ".join(flags)},
            price="A run that loads or compiles far more code needs larger values.",
        )
