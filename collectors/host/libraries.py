"""Finds shared libraries on this machine, as its dynamic linker would."""

import re
import subprocess
from pathlib import Path


def linked_by(binary: Path) -> dict[str, Path]:
    """Returns the libraries that a program or a library needs, by the names that it asks for."""
    listing = subprocess.run(["ldd", binary], capture_output=True, text=True).stdout
    return {name: Path(path) for name, path in re.findall(r"(\S+) => (/.*) \(0x", listing)}


def installed() -> dict[str, Path]:
    """Returns the libraries for x86-64 in the linker's cache, by names such as libz.so.1."""
    listing = subprocess.run(
        ["/sbin/ldconfig", "--print-cache"], capture_output=True, text=True, errors="replace"
    ).stdout
    paths: dict[str, Path] = {}
    for name, path in re.findall(r"(\S+) \(libc6,x86-64\) => (/.*)", listing):
        paths.setdefault(name, Path(path))  # The linker takes the first.
    return paths
