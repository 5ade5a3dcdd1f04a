"""The list of the enclave runtimes that sgxprof knows, and the questions that are put to them all.

Each runtime has a launcher: a class that recognises its command lines and offers its passes, which
are the ways in which `record` can run the program.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import psutil

from ...core.facts import Log
from ...core.runtimes import RUNTIMES
from ..host import enclaves
from ..running import proc_files
from ..running.enclave import RunningEnclave
from ..running.execution import RunResult
from ..running.lines import ParsedLog, read_plain
from ..running.outside_counters import OpenedEnclave
from ..running.passes import Launcher, Pass, Plan
from ..running.shortages import ShortageSearch
from .call_launcher import CallLauncher
from .gramine.launcher import GramineLauncher
from .occlum.launcher import OcclumLauncher
from .open_enclave.launcher import OpenEnclaveLauncher
from .plain import STARTS_GRAMINE, Plain, keep_only_counts
from .sdk.launcher import SdkLauncher

# A command belongs to the first of these that recognises it. A runtime comes before one whose
# libraries it loads, or whose messages it prints too.
LAUNCHERS: tuple[type[Launcher], ...] = (
    GramineLauncher,
    OcclumLauncher,
    OpenEnclaveLauncher,
    SdkLauncher,
)
MESSAGES = tuple(messages for launcher in LAUNCHERS for messages in launcher.messages)
SHORTAGES = ShortageSearch(MESSAGES)
_CALL_LAUNCHERS = {
    launcher.runtime_name: launcher for launcher in LAUNCHERS if issubclass(launcher, CallLauncher)
}


@dataclass(frozen=True)
class Unknown(Plain):
    """A command that no launcher recognises. It may be a script that starts any of the runtimes."""

    # If the command is a script that names Gramine, this says why it could not be followed there.
    why_unfollowed: str | None = None

    modules = {  # noqa: RUF012
        name: owner for launcher in LAUNCHERS for name, owner in launcher.modules.items()
    }
    messages = MESSAGES
    unset = tuple(name for launcher in LAUNCHERS for name in launcher.unset)

    @staticmethod
    def inspect(process: psutil.Process) -> RunningEnclave | None:
        """Asks each runtime, and looks at the process's mappings of the SGX device."""
        mapped = enclaves.inspect(process)
        for launcher in LAUNCHERS:
            if enclave := launcher.inspect(process):
                if mapped and not enclave.size_bytes:
                    return replace(enclave, size_bytes=mapped.size_bytes)
                return enclave
        return mapped

    def adjust_plan(self, plan: Plan, first: RunResult) -> list[str]:
        """Hands the plan to a runtime's launcher if the first run loaded one that has a probe."""
        if self.why_unfollowed and first.in_enclave:
            note = (
                "Only the host's evidence is recorded, since sgxprof cannot follow the script to "
                f"Gramine: {self.why_unfollowed}. For more, record `gramine-sgx APP ARGS` itself."
            )
            others = super().adjust_plan(plan, first)
            return [note, *(warning for warning in others if warning != STARTS_GRAMINE)]
        launcher = _CALL_LAUNCHERS.get(first.runtime or "")
        if not launcher or plan.options.once:
            return super().adjust_plan(plan, first)
        keep_only_counts(first)
        first_pass = plan.offered[first.run.pass_name]
        plan.target = launcher(self.command, launcher.runtime_name, is_simulated=first.is_simulated)
        plan.assumed_manifest = None
        plan.offered = {pass_.name: pass_ for pass_ in plan.target.passes(plan.options)}
        plan.passes = [name for name, pass_ in plan.offered.items() if plan.wants(pass_)]
        if not plan.opening:
            plan.passes.insert(0, first_pass.name)
        first.run.role = "instrumented"
        plan.offered[first_pass.name] = replace(first_pass, role="instrumented")
        plan.skipped = []
        title = RUNTIMES[launcher.runtime_name].title
        return [f"The program loads the runtime of {title}, which its first run did not look into."]

    @staticmethod
    def read_log(lines: Iterable[str]) -> ParsedLog:
        """Takes the reading of the first runtime that finds anything of its own in the log."""
        for launcher in LAUNCHERS:
            parsed = launcher.read_log(lines)
            if parsed.log != Log():
                return parsed
        return read_plain(lines)


def recognise(command: list[str]) -> Launcher:
    for launcher in LAUNCHERS:
        if recognised := launcher.recognise(command):
            return recognised
    unknown = Unknown.recognise(command)
    followed = GramineLauncher.behind_script(command)
    if isinstance(followed, str):
        return Unknown(command, unknown.runtime, why_unfollowed=followed)
    return followed or unknown


def open_for_monitoring(process: psutil.Process) -> OpenedEnclave | None:
    """Opens a process's enclave for monitoring, or returns None if it has none.

    Raises psutil.Error or OSError if the process has ended.
    """
    for launcher in LAUNCHERS:
        if opened := launcher.open_for_monitoring(process):
            return opened
    enclave = Unknown.inspect(process)
    if enclave is None:
        return None
    # This is the kernel's name for it. A program may write anything into its first argument.
    name = proc_files.read(process.pid, "comm").removesuffix(b"\n")
    return OpenedEnclave(
        runtime=enclave.runtime,
        program=name.decode(errors="replace"),
        size_bytes=enclave.size_bytes,
        counters="runtime",
    )


def mentioned_in(command: str) -> str | None:
    """Returns the name of the runtime that a pasted command runs, if it runs an enclave."""
    for launcher in LAUNCHERS:
        for word, runtime in launcher.mentions.items():
            if word in command:
                return runtime
    return None


def all_passes() -> dict[str, Pass]:
    """Returns the passes of all runtimes by name. Of two with one name, the first is taken."""
    passes: dict[str, Pass] = {}
    launchers: tuple[type[Launcher], ...] = (*LAUNCHERS, Unknown)
    for launcher in launchers:
        for pass_ in launcher.all_passes:
            passes.setdefault(pass_.name, pass_)
    return passes
