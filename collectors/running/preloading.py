"""Puts sgxprof's C libraries, the probes and the emulator, into a program's LD_PRELOAD."""

import re
from importlib.util import find_spec
from pathlib import Path

from ...core.errors import SgxprofError

# The dynamic loader splits LD_PRELOAD at these characters, and has no way to quote them.
_SEPARATORS = re.compile(r"[\s:]")


def library(name: str) -> Path:
    """Return the path of a library that was built with sgxprof, such as "_probe"."""
    spec = find_spec(f"sgxprof.collectors.{name}")
    assert spec and spec.origin
    return Path(spec.origin)


def listed(variables: dict[str, str]) -> list[str]:
    """Return the libraries that an environment preloads already."""
    return [path for path in _SEPARATORS.split(variables.get("LD_PRELOAD", "")) if path]


def put(variables: dict[str, str], paths: list[str], ours: Path) -> None:
    """Set LD_PRELOAD to `paths`. `ours` is the one that sgxprof adds, whose path is checked."""
    if _SEPARATORS.search(str(ours)):
        raise SgxprofError(
            f"LD_PRELOAD cannot name {ours}. Set TMPDIR to a folder without spaces or colons."
        )
    variables["LD_PRELOAD"] = ":".join(paths)
