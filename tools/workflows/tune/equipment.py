"""Looks up what this machine has for `tune` to try: libraries to preload, and CPUs to pin to."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from ....analyzers.runtimes.gramine.suggestions import Equipment
from ....collectors.host import cpu_setup, libraries
from ....collectors.runtimes.gramine.command import GramineCommand
from ....core import machine_checks
from ....manifests import preloading
from ....manifests.install import Install
from ....manifests.preloading import Preload

# The names of each allocator's files. The minimal tcmalloc is the one without a heap profiler.
_ALLOCATORS = {
    "tcmalloc": r"libtcmalloc_minimal\.so\.\d+",
    "mimalloc": r"libmimalloc\.so\.\d+",
}


def _allocators() -> Iterator[Preload]:
    installed = libraries.installed()
    for allocator, pattern in _ALLOCATORS.items():
        paths = [path for name, path in installed.items() if re.fullmatch(pattern, name)]
        if paths:
            needed = tuple(libraries.linked_by(paths[0]).values())
            yield Preload(name=allocator, role="malloc", path=paths[0], dependencies=needed)


def _patched_libgomp(install: Install) -> Iterator[Preload]:
    """Gramine has it beside its glibc, if it was built with -Dlibgomp=enabled."""
    path = install.loader.parent.parent / "runtime" / "glibc" / "libgomp.so.1"
    if path.exists():
        yield Preload(name="patched_libgomp", role="openmp", path=path)


def available_to(command: GramineCommand) -> Equipment:
    """Leaves out what the user has chosen already: an allocator, an OpenMP library, or the CPUs."""
    preloads: list[Preload] = []
    if preloading.is_possible(command.manifest):
        preloaded = command.manifest.env("LD_PRELOAD") or ""
        if "malloc" not in preloaded:
            preloads += _allocators()
        if not re.search(r"lib[gi]?omp", preloaded):
            preloads += _patched_libgomp(command.install)
    return Equipment(
        preloads=preloads,
        nodes=cpu_setup.cores_by_node(os.sched_getaffinity(0)),
        may_pin=not machine_checks.places_itself([*command.wrapper, *command.command]),
    )
