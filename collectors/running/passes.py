"""The types that describe how `sgxprof record` will run a program.

A recording is made in *passes*. A pass is one way to run the program so as to get one kind of
evidence: the `probe` pass times the user's own enclave, for example, and the `stacks` pass samples
a debug copy of it. The four main types refer to each other, so they share this module:

- A `Pass` says what one pass runs, what it gives and when it may be used.
- A `Launcher` is the user's command line as one runtime, such as Gramine, understands it. It offers
  the passes that this runtime has.
- A `Plan` holds the options, the launcher and the passes that were chosen for one recording.
- A `RunContext` is what a pass is given to build the `Job` (command and instruments) of one run.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Literal

import psutil

from ...core.facts import EvidenceKind, Facts, Role, Run, Skipped
from ...core.stacks import Owner
from .command_line import split_command
from .effects import Effects
from .enclave import RunningEnclave
from .execution import Instrument, Job, Prepare, RunResult
from .lines import ParsedLog, read_plain
from .options import Options
from .outside_counters import OpenedEnclave
from .process import Workspace
from .runtime_messages import RuntimeMessages
from .server import ServerDriver
from .shortages import ShortageSearch

# Why something cannot be done, and a sentence that tells the user what would allow it.
Problem = tuple[str, str]

# What a pass runs: the user's command as it was given, a copy of it that sgxprof may have signed
# again, or the same work without an enclave. That is the --native command, where one was given.
Subject = Literal["original", "copy", "native"]


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Decides whether a pass is part of a plan."""

    # Says whether the pass runs when the user has not named any with --passes.
    is_default: Callable[[Plan], bool] = lambda plan: True
    # If this is set, the pass never runs unless --passes names it.
    only_by_name: bool = False
    # Says which of the user's other options rules the pass out.
    conflict: Callable[[Plan], Problem | None] = lambda plan: None
    # Says what the pass needs and this machine lacks.
    obstacle: Callable[[Plan], Problem | None] = lambda plan: None
    # Says why the runs so far show that the pass would have nothing to measure.
    why_needless: Callable[[Plan, list[Run]], str | None] = lambda plan, runs: None
    # The user is told this on naming the pass for a runtime that does not offer it.
    if_not_offered: Problem = ("this command's runtime does not have it", "Leave it out.")
    # The title of the check in `sgxprof doctor` that must succeed for the pass to work.
    doctor_check: str = ""


@dataclass(frozen=True, kw_only=True)
class Overhead:
    """What a run of a pass needs beyond a plain run. An OCALL is a call out of the enclave."""

    setup_s: float = 0
    each_ocall_s: float = 0
    # False if the pass may take many times as long as a plain run, and nothing tells how many.
    is_known: bool = True
    # Gives the disk space that the pass needs for a number of OCALLs.
    disk_bytes: Callable[[int], int] = lambda ocalls: 0

    def expected_s(self, *, plain_run_s: float, ocalls: int) -> float:
        """Returns how long the program will probably run, without the setup."""
        return plain_run_s + ocalls * self.each_ocall_s


@dataclass(frozen=True, kw_only=True)
class FailureHandling:
    """What helps when a run of a pass ends otherwise than the first run did."""

    # Keep the end of the program's output, to show it. Timed passes cannot afford the writes.
    keeps_last_output: bool = False
    # The name of a tool that runs in front of the program, and may be what failed.
    tool: str = ""
    # A sentence for the user on the likely cause.
    hint: str = ""
    # A less intrusive pass to try in place of this one.
    fallback: Pass | None = None


@dataclass(frozen=True, kw_only=True)
class Pass:
    """One way to run the program. Its name is for people, and code goes by its other fields."""

    name: str
    purpose: str  # what the pass gives, in words for the user
    job: Callable[[RunContext], Job]
    # What the times of its runs stand for. Those of an "instrumented" run stand for nothing.
    role: Role = "instrumented"
    subject: Subject = "copy"
    gives: tuple[EvidenceKind, ...] = ()  # the kinds of stack profile that a run yields
    # Its times are close enough to the program's own to be used when no timed pass has run.
    can_stand_in_for_timed: bool = False
    selection: Selection = Selection()
    overhead: Overhead = Overhead()
    on_failure: FailureHandling = FailureHandling()

    @property
    def is_timed(self) -> bool:
        """Says whether the pass is run for its time, and so is worth repeating."""
        return self.role in ("timed", "direct", "native", "ssbd")

    def selected(self, **changes: Any) -> Pass:
        """Returns the same pass with some fields of its `Selection` changed."""
        return replace(self, selection=replace(self.selection, **changes))


@dataclass(frozen=True)
class Launcher:
    """The user's command line, as a runtime will run it. Each runtime has a subclass.

    The methods here are the defaults, which run the command exactly as the user gave it.
    """

    command: list[str]
    runtime: str
    # The words in front of the runtime's own program, such as `taskset -c 0`.
    wrapper: list[str] = field(default_factory=list)

    # Every pass that the runtime has, in the order in which they run.
    all_passes: ClassVar[Sequence[Pass]] = ()
    # Maps each word that betrays this runtime in a pasted command to the runtime's name.
    mentions: ClassVar[Mapping[str, str]] = {}
    # What the runtime prints. A framework that is built on it comes first.
    messages: ClassVar[Sequence[RuntimeMessages]] = ()
    # Maps the file names of the runtime's own binaries to the part of it that each is.
    modules: ClassVar[Mapping[str, Owner]] = {}
    # These environment variables would change how the runtime starts, so runs do not get them.
    unset: ClassVar[Sequence[str]] = ()
    # Whether the known messages of the runtime's log are stored in the recording.
    keeps_log: ClassVar[bool] = False

    @classmethod
    def recognise(cls, command: list[str]) -> Launcher | None:
        """Returns the launcher of a command that uses this runtime, and None for any other."""
        return None

    @staticmethod
    def inspect(process: psutil.Process) -> RunningEnclave | None:
        """Describes the process's enclave, if it runs one of this runtime."""
        return None

    @staticmethod
    def open_for_monitoring(process: psutil.Process) -> OpenedEnclave | None:
        """Opens the process's enclave for monitoring, if this runtime runs it and has counters."""
        return None

    @staticmethod
    def read_log(lines: Iterable[str]) -> ParsedLog:
        """Parses what a run wrote to its standard error and to the runtime's log."""
        return read_plain(lines)

    def configured(self, options: Options) -> Launcher:
        """Returns this launcher with whatever it has to take from the user's options."""
        return self

    def passes(self, options: Options) -> Sequence[Pass]:
        """Returns the passes that this command can have under these options."""
        return self.all_passes

    def check(self, plan: Plan) -> None:
        """Raises if nothing may run under the plan's options, and notes if the probe cannot."""

    def danger(self, plan: Plan, pass_: Pass) -> Problem | None:
        """Says why a pass that does not run the original command could harm the user's data."""
        return None

    def runs_copy(self, plan: Plan, pass_: Pass) -> bool:
        """Says whether a pass runs a copy of the program, which writes only to throwaway files."""
        return False

    def set_up_files(self, context: RunContext, job: Job, prepare: Prepare) -> None:
        """Brings the files that a run will use to the state in which it must find them."""
        prepare(None)

    def arrange_first_run(self, plan: Plan) -> None:
        """Changes the passes so that the first run gives what it can, since it may be the only one.

        It is called only where the user has asked neither for repeats nor for a single timed run.
        """

    def job(self, context: RunContext, instruments: list[Instrument]) -> Job:
        """Returns the job that runs the command under these instruments and the runtime's own."""
        return context.job(self.command, instruments)

    def describe(self, facts: Facts) -> None:
        """Adds to a recording's facts what is known without a run, such as the settings."""

    def adjust_plan(self, plan: Plan, first: RunResult) -> list[str]:
        """Changes the plan by what the first run showed, and returns warnings for the user."""
        return []

    @property
    def label(self) -> str:
        """The program's short name, which goes into the names of files and folders."""
        return Path(self.command[0]).name

    @property
    def is_plain(self) -> bool:
        """Says whether the command is an ordinary program, which is not known to run an enclave."""
        return self.runtime == "native"

    @property
    def needs_sgx(self) -> bool:
        return not self.is_plain

    @property
    def sealed(self) -> list[str]:
        """Lists the host paths whose files only the user's own signed enclave can decrypt."""
        return []

    @property
    def writable(self) -> list[str]:
        """Lists the host paths to which the runtime's settings let the program write."""
        return []

    @property
    def failure_hint(self) -> str:
        """A sentence to add to the news that the program failed, or nothing."""
        return ""

    def baseline(self, text: str) -> list[str]:
        """Splits the --native command, and puts the wrapper in front, so both are pinned alike."""
        argv = split_command(text, "--native")
        if argv[:1] == self.wrapper[:1]:
            return argv
        return [*self.wrapper, *argv]


@dataclass(kw_only=True)
class Plan:
    """What one recording will run. The first run can still change it."""

    options: Options
    target: Launcher  # the command that is being recorded
    native: list[str] = field(default_factory=list)  # the --native command, if there is one
    passes: list[str] = field(default_factory=list)  # the names of the chosen passes, in order
    skipped: list[Skipped] = field(default_factory=list)  # those that were wanted and cannot run
    # A pass that runs before the chosen ones, to see whether running the program is harmless.
    opening: Pass | None = None

    # Why perf cannot be used here, and why the probe (sgxprof's preloaded library) cannot.
    perf_problem: str | None = None
    probe_problem: str | None = None
    # For a command without an enclave: the manifest file that the forecast assumes, and its keys.
    assumed_manifest: tuple[Path, dict[str, Any]] | None = None
    # The size of a thread's stack under that manifest. Without one it is 0, for the native size.
    assumed_stack_bytes: int = 0
    # The CPU time of the latest timed run without an enclave, from which a sampling rate is chosen.
    native_cpu_s: float = 1.0
    # The native program seems slower with speculative store bypass disabled (SSBD).
    is_slowed_by_ssbd: bool = False

    # What the user's own run changed in the world, once that is known.
    first_effects: Effects | None = None
    # The user has allowed further runs, even if they repeat those changes.
    may_repeat_effects: bool = False

    # All passes that the target offers, by name.
    offered: dict[str, Pass] = field(init=False)

    def __post_init__(self) -> None:
        self.offered = {pass_.name: pass_ for pass_ in self.target.passes(self.options)}
        self.may_repeat_effects |= self.options.requests_repeats

    @property
    def chosen(self) -> list[Pass]:
        return [self.offered[name] for name in self.passes]

    def role_of(self, pass_: Pass) -> Role:
        """Says what the times of this pass's runs stand for in this plan."""
        has_timed_pass = any(other.role in ("timed", "emulated") for other in self.chosen)
        if has_timed_pass or not pass_.can_stand_in_for_timed:
            return pass_.role
        return "emulated" if self.options.emulate else "timed"

    def was_named(self, name: str) -> bool:
        """Says whether the user asked for this pass with --passes."""
        return name in (self.options.passes or ())

    def wants(self, pass_: Pass) -> bool:
        """Says whether a pass was named, or is a default one where none was."""
        if self.options.passes:
            return self.was_named(pass_.name)
        return not pass_.selection.only_by_name and pass_.selection.is_default(self)

    def is_baseline(self, pass_: Pass) -> bool:
        """Says whether a pass runs the --native command rather than the recorded one."""
        return pass_.subject == "native" and bool(self.native)


@dataclass(frozen=True, kw_only=True)
class RunContext:
    """All that is known about a run that is about to be made."""

    pass_: Pass
    plan: Plan
    workspace: Workspace  # sgxprof's temporary folder
    is_first: bool  # the user sees the output of the first run only
    timeout_s: float | None
    stdout: int  # the descriptor for output that is not shown
    # A run without an enclave is also to be watched for what it changes in the world.
    watches_effects: bool = False

    @property
    def windowed(self) -> bool:
        """Says whether only a window of the run is measured, such as the load on a server."""
        return self.plan.options.serving is not None

    def job(
        self, argv: list[str], instruments: list[Instrument], *, in_enclave: bool = True
    ) -> Job:
        """Returns the job that runs `argv` under these instruments, as the options demand."""
        options = self.plan.options
        shows_output = self.is_first and options.shows_output
        job = Job(
            pass_name=self.pass_.name,
            argv=argv,
            instruments=instruments,
            stdout=None if shows_output else self.stdout,
            keeps_last_output=self.pass_.on_failure.keeps_last_output and not shows_output,
            read_log=self.plan.target.read_log,
            shortages=ShortageSearch(self.plan.target.messages),
            unset=self.plan.target.unset,
            timeout_s=self.timeout_s,
            in_enclave=in_enclave,
        )
        if options.serving:
            job.driver = ServerDriver(options.serving, self.workspace, shown=shows_output)
        return job
