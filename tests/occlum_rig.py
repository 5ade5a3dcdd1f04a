"""Builds instances of Occlum, for its simulation mode."""

import json
import os
import shutil
import subprocess
from pathlib import Path

from .builders import PROGRAMS

PREFIX = Path(os.environ.get("SGXPROF_OCCLUM") or "/opt/occlum")
OCCLUM = PREFIX / "build/bin/occlum"
_COMPILER = PREFIX / "toolchains/gcc/bin/occlum-gcc"
# The simulation takes seconds for each GiB that it builds.
SMALL = {
    "resource_limits": {"user_space_size": "64MB", "max_num_of_threads": 12},
    "process": {"default_heap_size": "8MB", "default_stack_size": "1MB"},
}


def missing():
    if OCCLUM.is_file() and _COMPILER.is_file():
        return None
    return f"needs Occlum with its toolchain for musl in {PREFIX}, or in SGXPROF_OCCLUM"


def _check(*command, cwd=None):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=300)
    assert not done.returncode, done.stdout + done.stderr


def new(folder, settings):
    """Makes an instance that is yet to be built. `settings` has changes by their section."""
    _check(OCCLUM, "new", folder)
    path = folder / "Occlum.json"
    template = json.loads(path.read_text())
    for section, changes in settings.items():
        template[section] |= changes
    path.write_text(json.dumps(template))
    return folder


def build(folder):
    _check(OCCLUM, "build", "--sgx-mode", "SIM", cwd=folder)
    return folder


def with_calls(folder):
    """Makes an instance whose /bin/calls is programs/occlum_calls.c."""
    new(folder, SMALL)
    flags = ("-O1", "-Wall", "-Wextra", "-Werror")
    _check(_COMPILER, *flags, "-o", folder / "image/bin/calls", PROGRAMS / "occlum_calls.c")
    return build(folder)


def copy(instance, folder):
    return shutil.copytree(instance, folder, symlinks=True)


def strip(instance):
    """Removes the symbols of the instance's PAL, as a package's build does."""
    _check("strip", (instance / "build/lib/libocclum-pal.so").resolve())
