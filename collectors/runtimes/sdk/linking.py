"""Finds out how a host program is linked with the SDK's untrusted runtime, and for which mode.

The SDK has one such runtime for hardware, and one for simulation mode, which needs no SGX.
"""

from __future__ import annotations

import contextlib
from typing import NamedTuple

from ...stacks.languages.reading import GARBAGE, Binary
from .. import host_programs
from .runtime import LIBRARY

SIMULATION_LIBRARY = f"{LIBRARY}_sim"
# Each runtime has a C++ class of its own that creates enclaves. These are their mangled names, which
# the type information keeps even in a stripped file.
_CLASS_FOR_SIMULATION = b"17EnclaveCreatorSim\0"
_CLASS_FOR_HARDWARE = b"16EnclaveCreatorHW\0"


class Linking(NamedTuple):
    is_static: bool
    is_simulated: bool


def built_into(path: str) -> Linking | None:
    """Describe the runtime that is linked statically into this very file, if one is."""
    if host_programs.has_constant(path, _CLASS_FOR_SIMULATION):
        return Linking(is_static=True, is_simulated=True)
    if host_programs.has_constant(path, _CLASS_FOR_HARDWARE):
        return Linking(is_static=True, is_simulated=False)
    return None


def _needed_by(path: str) -> Linking | None:
    """Describe the shared runtime that this very file needs, whether or not that can be found."""
    with contextlib.suppress(*GARBAGE):
        binary = Binary(path)
        if binary.find(".dynstr", f"{LIBRARY}.so".encode()) >= 0:
            return Linking(is_static=False, is_simulated=False)
        if binary.find(".dynstr", f"{SIMULATION_LIBRARY}.so".encode()) >= 0:
            return Linking(is_static=False, is_simulated=True)
    return None


def _of_file(path: str) -> Linking | None:
    return _needed_by(path) or built_into(path)


def of_program(program: str) -> Linking | None:
    """Describe the runtime of a program or of one of its libraries, if it has one."""
    file = host_programs.first_file(program, lambda path: _of_file(path) is not None)
    return _of_file(file) if file else None
