"""Recognises and reads the settings file of an enclave runtime other than Gramine.

There are two: Enclave.config.xml of Intel's SGX SDK, and Occlum.json of Occlum.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

from ..core.costs import SDK
from ..core.errors import SgxprofError
from ..core.units import MIB, printable
from . import enclave_config, occlum_json

# Both limits are far above any real file.
MAX_CHARACTERS = 16 * MIB
MAX_KEYS = 1000
_READER_BY_RUNTIME = {SDK: enclave_config, "occlum": occlum_json}


class RuntimeSettings(NamedTuple):
    """The name of a runtime, and the settings that were read from its file."""

    runtime: str
    settings: dict[str, Any]


def read(text: str, path: Path) -> RuntimeSettings | None:
    """Returns the settings in a text, or None if it has neither file. `path` is for errors."""
    for runtime, reader in _READER_BY_RUNTIME.items():
        if not reader.is_recognised(text):
            continue
        if len(text) <= MAX_CHARACTERS:
            settings = reader.parse(text, path)
            if len(settings) <= MAX_KEYS:
                return RuntimeSettings(runtime=runtime, settings=settings)
        raise SgxprofError(
            f"{printable(str(path))} has over 16 MiB or {MAX_KEYS:,} settings. Give them alone."
        )
    return None
