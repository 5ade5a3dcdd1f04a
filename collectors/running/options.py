"""What the user asks of a recording."""

import math
from dataclasses import dataclass
from pathlib import Path

from .server import Serving


@dataclass(frozen=True)
class Options:
    command: list[str]
    native: str | None = None
    passes: list[str] | None = None
    once: bool = False  # the best timed pass alone
    repeat: int | None = None
    prepare: str | None = None
    timeout_s: float | None = None
    scratch_mounts: bool = False
    yes: bool = False
    keep_arguments: bool = False  # the recording holds each command word for word
    debug_gramine: Path | None = None
    epc_bytes: int | None = None
    serving: Serving | None = None
    emulate: bool = False
    manifest: Path | None = None  # for a plain command's forecast
    only_copies: bool = False  # the user's own signed enclave never runs
    shows_output: bool = True
    deadline: float = math.inf  # on the monotonic clock; no run goes beyond it
