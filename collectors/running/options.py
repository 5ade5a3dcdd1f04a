"""What the user asks of a recording."""

import math
from dataclasses import dataclass
from pathlib import Path

from ...core.units import GIB
from .server import Serving

DEFAULT_COPY_LIMIT_BYTES = GIB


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
    copy_limit_bytes: int = DEFAULT_COPY_LIMIT_BYTES  # of the files that a copy may write
    yes: bool = False  # the program may run again, whatever it leaves behind
    keep_arguments: bool = False  # the recording holds each command word for word
    debug_gramine: Path | None = None
    epc_bytes: int | None = None
    serving: Serving | None = None
    emulate: bool = False
    manifest: Path | None = None  # for a plain command's forecast
    only_copies: bool = False  # the user's own signed enclave never runs
    shows_output: bool = True
    deadline: float = math.inf  # on the monotonic clock; no run goes beyond it

    @property
    def requests_repeats(self) -> bool:
        """Says whether the user has asked for something that means several runs."""
        has_load = self.serving is not None and self.serving.load is not None
        asked = self.repeat or self.passes or self.prepare or has_load or self.yes
        return bool(asked) and not self.once
