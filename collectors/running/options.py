"""The options of `sgxprof record`, which `tune` shares. docs/record.md describes each flag."""

import math
from dataclasses import dataclass
from pathlib import Path

from ...core.units import GIB
from .server import Serving

DEFAULT_COPY_LIMIT_BYTES = GIB


@dataclass(frozen=True)
class Options:
    command: list[str]
    native: str | None = None  # a command that does the same work without an enclave
    passes: list[str] | None = None  # the ways of running the program, if the user has named them
    once: bool = False  # Only one timed run is to be made.
    repeat: int | None = None  # the number of timed runs
    prepare: str | None = None  # a shell command to run before each run
    timeout_s: float | None = None
    expected_status: int | None = None  # an exit status that is no failure, besides 0
    # A copy of the program gets empty folders in place of the sealed ones, which it cannot read.
    scratch_mounts: bool = False
    # The most that is copied of the user's files, for a copy of the program to write to.
    copy_limit_bytes: int = DEFAULT_COPY_LIMIT_BYTES
    yes: bool = False  # The program may run again, whatever it leaves behind.
    keep_arguments: bool = False  # The recording holds each command word for word.
    memory: bool = False  # A further run finds what fills the enclave.
    prove: bool = False  # Further runs, with delays, measure what the largest costs hold up.
    debug_gramine: Path | None = None  # where a debug build of Gramine is installed
    epc_bytes: int | None = None  # the memory that the CPU keeps for enclaves
    serving: Serving | None = None  # how to put the program to work, if it is a server
    emulate: bool = False  # The enclave runs on sgxprof's emulator of SGX hardware.
    manifest: Path | None = None  # the settings that a forecast of a native command assumes

    # These have no flag. `tune` and `sweep` set them.
    only_copies: bool = False  # The user's own signed enclave never runs.
    shows_output: bool = True  # The user sees the output of the first run.
    deadline: float = math.inf  # No run goes beyond this time on the monotonic clock.

    @property
    def requests_repeats(self) -> bool:
        """Says whether the user has asked for something that means several runs."""
        has_load = self.serving is not None and self.serving.load is not None
        asked = self.repeat or self.passes or self.prepare or has_load or self.yes
        return bool(asked or self.prove) and not self.once
