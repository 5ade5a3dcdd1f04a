"""Passes, and the launcher with which a runtime offers them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import psutil

from ...core.facts import EvidenceKind, Facts, Role, Run, Skipped
from ...core.stacks import Owner
from .command_line import split_command
from .effects import Effects
from .enclave import RunningEnclave
from .execution import Instrument, Job, Prepare, RunResult
from .lines import ParsedLog, read_plain
from .options import Options
from .process import Workspace
from .server import ServerDriver

Problem = tuple[str, str]  # a reason, and its remedy


@dataclass(frozen=True)
class Pass:
    """One way to run the program. Its name is for people: code asks for its other fields."""

    name: str
    purpose: str
    job: Callable[[RunContext], Job]
    role: Role = "instrumented"
    gives: tuple[EvidenceKind, ...] = ()  # a profile of each
    # It runs the user's own signed enclave. Any other pass is put to the launcher's `danger`.
    own_enclave: bool = False
    times_alone: bool = False  # its times are the program's own if no other pass has any
    baseline: bool = False  # it runs --native, where that was given

    usual: Callable[[Plan], bool] = lambda _: True  # whether it runs without being named
    on_request: bool = False  # it never does
    aliases: tuple[str, ...] = ()  # other names for --passes
    unsuited: Callable[[Plan], Problem | None] = lambda _: None  # to the other options
    obstacle: Callable[[Plan], Problem | None] = lambda _: None  # what it lacks here
    elsewhere: Problem = ("this command's runtime does not have it", "Leave it out.")
    needless: Callable[[Plan, list[Run]], str | None] = lambda *_: None  # after those runs
    requires: str = ""  # a row of `doctor`

    setup_s: float = 0
    each_ocall_s: float = 0
    disk_bytes: Callable[[Plan, int], int] = lambda *_: 0  # for so many OCALLs

    keeps_last_output: bool = False  # writing to a file would add to the time of a timed run
    tool: str = ""  # in front of the program, which gives evidence however that ends
    hint: str = ""  # for when it ends otherwise than the first run
    simpler: Pass | None = None  # takes its place if its run cannot be trusted

    @property
    def is_timed(self) -> bool:
        return self.role in ("timed", "direct", "native")

    def expected_s(self, wall_s: float, ocalls: int) -> float:
        return wall_s + ocalls * self.each_ocall_s


@dataclass(frozen=True)
class Launcher:
    """A command line, as its runtime will run it. The defaults leave all as the user gave it."""

    command: list[str]
    runtime: str
    wrapper: list[str] = field(default_factory=list)

    all_passes: ClassVar[Sequence[Pass]] = ()  # in the order in which they run
    mentions: ClassVar[Mapping[str, str]] = {}  # the runtime that a word in a pasted command shows
    modules: ClassVar[Mapping[str, Owner]] = {}  # its own files, for stacks.owners
    unset: ClassVar[Sequence[str]] = ()  # variables that would change how it starts
    keeps_log: ClassVar[bool] = False  # whether its known messages go into raw/

    @classmethod
    def recognise(cls, command: list[str]) -> Launcher | None:
        return None

    @staticmethod
    def inspect(process: psutil.Process) -> RunningEnclave | None:
        """If the process runs an enclave of this runtime."""
        return None

    @staticmethod
    def read_log(lines: Iterable[str]) -> ParsedLog:
        return read_plain(lines)

    def configured(self, options: Options) -> Launcher:
        return self

    def passes(self, options: Options) -> Sequence[Pass]:
        return self.all_passes

    def check(self, plan: Plan) -> None:
        """Raises if nothing may run with these options."""

    def danger(self, plan: Plan, what: Pass) -> Problem | None:
        """Why a pass that is not the user's own enclave could destroy their data."""
        return None

    def runs_copy(self, plan: Plan, what: Pass) -> bool:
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
        """The recorded command, with whatever else this runtime has to watch."""
        return context.job(self.command, instruments)

    def describe(self, facts: Facts) -> None:
        """Adds what is known before any run."""

    def settle(self, plan: Plan, first: RunResult) -> list[str]:
        """Changes the plan by what the first run showed. Returns warnings."""
        return []

    @property
    def label(self) -> str:
        return Path(self.command[0]).name

    @property
    def is_plain(self) -> bool:
        return self.runtime == "native"

    @property
    def needs_sgx(self) -> bool:
        return not self.is_plain

    @property
    def sealed(self) -> list[str]:
        return []

    @property
    def writable(self) -> list[str]:
        return []

    @property
    def failure_hint(self) -> str:
        return ""

    def baseline(self, text: str) -> list[str]:
        """The user's native command, behind the same wrappers, so that both are pinned alike."""
        argv = split_command(text, "--native")
        return argv if argv[:1] == self.wrapper[:1] else [*self.wrapper, *argv]


@dataclass
class Plan:
    options: Options
    target: Launcher
    native: list[str]
    perf_problem: str | None
    probe_problem: str | None = None  # why the runtime cannot be watched from within
    assumed: tuple[Path, dict[str, Any]] | None = None  # the settings that a forecast goes by
    native_cpu_s: float = 1.0  # of the latest timed run without an enclave
    passes: list[str] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    opening: Pass | None = None  # runs before the passes, to see whether they are harmless
    first_effects: Effects | None = None  # what the user's own run left behind, once that is known
    may_repeat_effects: bool = False  # the user has allowed further runs, whatever they do
    offered: dict[str, Pass] = field(init=False)

    def __post_init__(self) -> None:
        self.offered = {one.name: one for one in self.target.passes(self.options)}
        self.may_repeat_effects |= self.options.requests_repeats

    @property
    def chosen(self) -> list[Pass]:
        return [self.offered[name] for name in self.passes]

    def role_of(self, what: Pass) -> Role:
        if what.times_alone and not any(one.role in ("timed", "emulated") for one in self.chosen):
            return "emulated" if self.options.emulate else "timed"
        return what.role

    def forced(self, name: str) -> bool:
        return name in (self.options.passes or ())

    def is_baseline(self, what: Pass) -> bool:
        return what.baseline and bool(self.native)


@dataclass(frozen=True)
class RunContext:
    """A run that is about to be made."""

    what: Pass
    plan: Plan
    workspace: Workspace
    first: bool
    timeout_s: float | None
    stdout: int
    watches_effects: bool = False  # a native run is to show what it leaves behind

    @property
    def windowed(self) -> bool:
        return self.plan.options.serving is not None

    def job(
        self,
        argv: list[str],
        instruments: list[Instrument],
        *,
        in_enclave: bool = True,
    ) -> Job:
        options, target = self.plan.options, self.plan.target
        shown = self.first and options.shows_output
        job = Job(
            self.what.name,
            argv,
            instruments,
            stdout=None if shown else self.stdout,
            keeps_last_output=self.what.keeps_last_output and not shown,
            read_log=target.read_log,
            unset=target.unset,
            timeout_s=self.timeout_s,
            in_enclave=in_enclave,
        )
        if options.serving:
            job.driver = ServerDriver(options.serving, self.workspace, shown=shown)
        return job
