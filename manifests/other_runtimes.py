"""Tells the settings of Intel's SDK and of Occlum from a manifest."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

from ..core.costs import SDK
from ..core.errors import SgxprofError
from ..core.units import MIB, printable
from . import enclave_config, occlum_json

MAX_CHARACTERS, MAX_KEYS = 16 * MIB, 1000


class Configured(NamedTuple):
    runtime: str
    settings: dict[str, Any]


def read(text: str, path: Path) -> Configured | None:
    for runtime, module in ((SDK, enclave_config), ("occlum", occlum_json)):
        if not module.is_recognised(text):
            continue
        if len(text) > MAX_CHARACTERS or len(settings := module.parse(text, path)) > MAX_KEYS:
            raise SgxprofError(
                f"{printable(str(path))} has over 16 MiB or {MAX_KEYS:,} settings. Give them alone."
            )
        return Configured(runtime, settings)
    return None
