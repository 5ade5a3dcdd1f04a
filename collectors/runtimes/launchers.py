"""The list of runtimes, and what is asked of them all."""

from collections.abc import Iterable
from dataclasses import replace

import psutil

from ...core.facts import Log
from ..host import enclaves
from ..running.enclave import RunningEnclave
from ..running.execution import RunResult
from ..running.lines import ParsedLog, read_plain
from ..running.passes import Launcher, Pass, Plan
from .gramine.launcher import GramineLauncher
from .occlum import OcclumLauncher
from .plain import Plain, keep_only_counts
from .sdk.launcher import RUNTIME, SdkLauncher

# The first that recognises a command has it.
LAUNCHERS: tuple[type[Launcher], ...] = (GramineLauncher, OcclumLauncher, SdkLauncher)


class Unknown(Plain):
    """A plain command may be a script that starts any of the runtimes."""

    modules = {name: owner for one in LAUNCHERS for name, owner in one.modules.items()}  # noqa: RUF012
    unset = tuple(name for one in LAUNCHERS for name in one.unset)

    @staticmethod
    def inspect(process: psutil.Process) -> RunningEnclave | None:
        known = filter(None, (one.inspect(process) for one in LAUNCHERS))
        found, mapped = next(known, None), enclaves.inspect(process)
        if found and mapped and not found.size_bytes:
            return replace(found, size_bytes=mapped.size_bytes)
        return found or mapped

    def settle(self, plan: Plan, first: RunResult) -> list[str]:
        if first.runtime != RUNTIME or plan.options.once:
            return super().settle(plan, first)
        keep_only_counts(first)
        first_pass = plan.offered[first.run.pass_name]
        plan.target, plan.assumed = SdkLauncher(self.command, RUNTIME), None
        plan.offered = {one.name: one for one in plan.target.passes(plan.options)}
        named = plan.options.passes
        usual = [
            name
            for name, one in plan.offered.items()
            if (name in named if named else one.usual(plan))
        ]
        plan.passes = usual if plan.opening else [first.run.pass_name, *usual]
        first.run.role = "instrumented"
        plan.offered[first.run.pass_name] = replace(first_pass, role="instrumented")
        plan.skipped = []
        return [
            "The program loads the runtime of Intel's SDK, which its first run did not look into."
        ]

    @staticmethod
    def read_log(lines: Iterable[str]) -> ParsedLog:
        readings = (one.read_log(lines) for one in LAUNCHERS)
        return next((one for one in readings if one.log != Log()), None) or read_plain(lines)


def recognise(command: list[str]) -> Launcher:
    known = filter(None, (one.recognise(command) for one in LAUNCHERS))
    return next(known, None) or Unknown.recognise(command)


def mentioned_in(command: str) -> str | None:
    """The runtime of a pasted command, if it runs an enclave."""
    found = (name for one in LAUNCHERS for word, name in one.mentions.items() if word in command)
    return next(found, None)


def all_passes() -> dict[str, Pass]:
    found: dict[str, Pass] = {}
    every: tuple[type[Launcher], ...] = (*LAUNCHERS, Unknown)
    for launcher in every:
        found |= {one.name: one for one in launcher.all_passes if one.name not in found}
    return found
