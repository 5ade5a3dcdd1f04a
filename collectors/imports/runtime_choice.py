"""Decides which enclave runtime the imported files are about, from all the signs in them."""

from __future__ import annotations

from dataclasses import dataclass, field

from ...core.errors import SgxprofError
from . import runtime_signs
from .pasted_runs import PastedRun
from .runtime_signs import BUILT_ON, GRAMINE, UNKNOWN


def started_by(runs: list[PastedRun]) -> set[str]:
    """Returns the runtimes that the commands of some runs start."""
    commands = [pasted.command.text for pasted in runs if pasted.command]
    return {runtime for runtime in map(runtime_signs.in_command, commands) if runtime}


def require_one(runtimes: set[str]) -> None:
    """Raises if there are several runtimes, since a recording is of one."""
    if len(runtimes) > 1:
        names = " and ".join(sorted(runtimes))
        raise SgxprofError(f"There are runs of {names}. Import each by itself.")


@dataclass(kw_only=True)
class RuntimeEvidence:
    """The signs of runtimes that are outside the runs, each as a runtime's name."""

    configured: list[str] = field(default_factory=list)  # Their settings or peaks were read.
    in_output: str | None = None
    in_prose: str | None = None

    def add_text(self, text: str) -> None:
        self.in_output = self.in_output or runtime_signs.in_output(text)
        self.in_prose = self.in_prose or runtime_signs.in_prose(text)

    def choose(self, runs: list[PastedRun], *, shows_gramine: bool) -> str | None:
        """Returns the runtime, or None if nothing shows one. Raises if runs of several are there.

        `shows_gramine` says whether the files have Gramine's manifest, log or functions.
        """
        started = started_by(runs)
        if any(pasted.run.app_syscalls for pasted in runs):
            started.add("occlum")
        require_one(started)
        signs = list(started)
        if shows_gramine:
            signs.append(GRAMINE)
        signs += filter(None, [self.in_output, *self.configured, self.in_prose])
        if not signs:
            return UNKNOWN if any(pasted.command for pasted in runs) else None
        # A runtime shows the signs of the one below it too: `occlum build` prints the SDK's settings.
        return next((sign for sign in signs if BUILT_ON.get(sign) == signs[0]), signs[0])
