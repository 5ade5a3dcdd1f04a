"""`sgxprof bench`: times standard benchmarks under several runners, and writes the results.

A *runner* is one way to run a program, such as natively or under Gramine. A *case* is one thing to
time, and a *group* is the cases of one program. Each group is an experiment whose arms are the runners.
It is repeated until the ratios between them have narrow intervals.
"""

from __future__ import annotations

import functools
import signal
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import psutil

from ....analyzers import bench as analysis
from ....collectors.host import machine
from ....collectors.running.process import Workspace
from ....core import results
from ....core.errors import SgxprofError, UsageError
from ....core.notes import Note
from ....core.recording import claim_folder, require_unused
from ....core.results import Row
from ....core.units import format_size
from ..engine.experiment import Arm, Experiment, Measurement
from ..engine.runner import Runner
from ..progress import say, step
from . import bowtie2, kernels, runners, servers
from .folder import (
    BenchmarkCase,
    BenchmarkFolder,
    BenchmarkGroup,
    CaseResult,
    MissingRequirement,
    NotStarted,
    Settings,
)
from .runners import BenchmarkRunner

# A suite is a list of functions, each of which prepares its programs and yields its groups.
GroupMaker = Callable[[Settings, BenchmarkFolder], Iterator[BenchmarkGroup]]
SUITES: dict[str, list[GroupMaker]] = {
    **{name: [functools.partial(kernels.suite, name)] for name in kernels.SUITES},
    "servers": [servers.lighttpd, servers.memcached, servers.redis],
    "bowtie2": [bowtie2.suite],
}
_FEWEST_ROUNDS = 5  # With fewer, an interval is too often narrow by luck.
_QUICK_ROUNDS = 8
_NARROW_SHARE = 0.05  # A ratio's interval is narrow if it reaches no further above its value.
_DECIMALS = 5  # Three could be taken for a group of thousands, once a spreadsheet has saved them.
_LONGEST_TITLE = 100


def _label(case: BenchmarkCase) -> str:
    return f"{case.module} {case.parameters}".strip()


def is_narrow(experiment: Experiment, arms: list[Arm], *, timed: str) -> bool:
    """Says whether each arm's ratio to the first is well known. A lone arm is held against itself."""
    measured = [arm for arm in arms if experiment.seconds(arm, timed)]
    return bool(measured) and all(
        experiment.compare(before=measured[0], after=arm, timed=timed).ratio_is_within(
            _NARROW_SHARE
        )
        for arm in measured[1:] or measured
    )


class _Session:
    """Runs groups, and keeps the rows of results.csv and the warnings."""

    def __init__(
        self, chosen: list[BenchmarkRunner], *, settings: Settings, folder: Path, were_named: bool
    ) -> None:
        """If the runners `were_named` by the user, one that cannot start makes `bench` fail."""
        self.rows: list[Row] = []
        self.warnings: list[str] = []
        self.emulated = False
        self.failed = False
        self._runners = list(chosen)
        self._settings = settings
        self._folder = folder
        self._were_named = were_named
        self._machine = machine.describe(settings.epc_bytes)

    def warn(self, text: str) -> None:
        if text not in self.warnings:
            say(text)
            self.warnings.append(text)

    def _runners_for(self, group: BenchmarkGroup) -> list[BenchmarkRunner]:
        """Leaves out the runners that cannot run a group, and adds the variants that it asks for."""
        usable = []
        for runner in self._runners:
            if runner.sdk and not group.is_portable:
                text = f"{runner.name} skips {group.suite}, which needs an operating system."
                if group.suite == "crypto":
                    text += " The suite mbedtls has its modules, and needs none."
                self.warn(text)
                continue
            if runner.sdk and runner.sdk.simulated:
                self.warn(
                    "sdk-sim shows what the SDK's simulation costs, which says nothing about SGX."
                )
            usable.append(runner)
        plain_gramine = [runner for runner in usable if runner.in_enclave and not runner.variant]
        present = {runner.variant for runner in usable}
        for variant in group.variants:
            if plain_gramine and variant not in present:
                usable.append(plain_gramine[0].varied(variant))
        return usable

    def run(self, group: BenchmarkGroup) -> None:
        experiment = Experiment()
        # A case is left out of later rounds once it has failed, or its intervals are narrow.
        open_cases = {runner: list(group.cases) for runner in self._runners_for(group)}

        def measure(runner: BenchmarkRunner) -> Measurement:
            try:
                return self._measure(group, runner, open_cases[runner], experiment.round_number)
            except NotStarted as reason:
                open_cases[runner].clear()
                self._note_failure_to_start(group, runner, reason=str(reason))
                return Measurement()

        arms = [
            Arm(name=runner.name, measure=functools.partial(measure, runner))
            for runner in open_cases
        ]

        def is_settled() -> bool:
            if experiment.round_number >= _FEWEST_ROUNDS:
                for case in set().union(*open_cases.values()):
                    if is_narrow(experiment, arms, timed=_label(case)):
                        for cases in open_cases.values():
                            cases[:] = [other for other in cases if other != case]
            return not any(open_cases.values())

        experiment.schedule_rounds(arms, rounds=self._settings.most_rounds)
        experiment.run(is_settled=is_settled)

    def _note_failure_to_start(
        self, group: BenchmarkGroup, runner: BenchmarkRunner, *, reason: str
    ) -> None:
        if any(row.runner == runner.name for row in self.rows):
            self.warn(f"Part of {group.suite} did not start under {runner.name}. {reason}")
            self.failed = True
            return
        self.warn(f"Without {runner.name}: {reason}")
        if self._were_named and runner in self._runners:
            self.failed = True
        if runner in self._runners[1:]:  # The baseline stays, since later groups may start.
            self._runners.remove(runner)

    def _measure(
        self,
        group: BenchmarkGroup,
        runner: BenchmarkRunner,
        cases: list[BenchmarkCase],
        round_number: int,
    ) -> Measurement:
        """Runs each of the cases once, and removes from them those that failed."""
        if not cases:
            return Measurement()
        modules = ", ".join(dict.fromkeys(case.module for case in cases))
        title = f"{group.suite}, round {round_number}, {runner.name}: {modules}"
        with step(title[:_LONGEST_TITLE]):
            outcomes = list(group.measure(runner, list(cases)))
        seconds = {}
        for outcome in outcomes:
            label = _label(outcome.case)
            if outcome.ops_per_s is None:
                self.warn(
                    f"In {group.suite}, {label} failed under {runner.name}: {outcome.failure}."
                )
                self.failed = True
                cases.remove(outcome.case)
            else:
                self.rows.append(self._row(group, runner, outcome))
                seconds[label] = [1 / outcome.ops_per_s]
        if outcomes and runner.needs_sgx and not self._machine.sgx_device:
            self.emulated = True
            self.warn(str(Note(kind="emulated_hardware")))
        results.write(self._folder, self.rows)
        return Measurement(seconds=seconds)

    def _row(self, group: BenchmarkGroup, runner: BenchmarkRunner, outcome: CaseResult) -> Row:
        install = runner.install
        return Row(
            suite=group.suite,
            module=outcome.case.module,
            parameters=outcome.case.parameters,
            runner=runner.name,
            threads=outcome.case.threads,
            ops_per_s=round(outcome.ops_per_s or 0, _DECIMALS),
            bytes_per_op=outcome.case.bytes_per_op,
            cpu=self._machine.cpu or "",
            microcode=self._machine.microcode or "",
            kernel=self._machine.kernel or "",
            gramine=f"{install.version} {install.build}" if install else "",
            record=outcome.record_command,
        )


def _require_known_suite(name: str) -> None:
    if name in SUITES:
        return
    for suite, (_, modules) in kernels.SUITES.items():
        if any(module.name == name for module in modules):
            raise UsageError(f"There is no suite {name!r}. It is a module of {suite}.")
    raise UsageError(f"There is no suite {name!r}. Choose from {', '.join(SUITES)}, or all.")


def _require_enough_memory(suites: list[str], settings: Settings) -> None:
    thread_bytes = max(settings.sweep or [0])
    if "files" in suites:
        thread_bytes += kernels.file_memory(settings)
    needed_bytes = thread_bytes * max(settings.threads or [1])
    if needed_bytes > psutil.virtual_memory().available // 2:
        raise UsageError(
            f"That sweep needs {format_size(needed_bytes)}, over half the free memory. Use smaller "
            "values."
        )


def bench(
    *,
    suites: list[str],
    runner_options: list[str],
    modules: list[Path],
    settings: Settings,
    output: Path | None,
) -> tuple[analysis.Summary, int]:
    """Returns the result, and the status to exit with. `modules` are the user's own C files."""
    suites = list(SUITES) if suites == ["all"] else list(dict.fromkeys(suites))
    for name in suites:
        _require_known_suite(name)
    if absent := [path for path in modules if not path.is_file()]:
        raise SgxprofError(f"There is no file {absent[0]}. Give --module a C source.")
    _require_enough_memory(suites, settings)
    require_unused(output)
    chosen = runners.choose(runner_options)
    settings = replace(settings, epc_bytes=settings.epc_bytes or machine.epc_bytes())
    if not suites and not modules:
        suites = list(kernels.SUITES)
        most_rounds = min(settings.most_rounds, _QUICK_ROUNDS)
        settings = replace(settings, quick=True, most_rounds=most_rounds)
    status = 0
    with Workspace() as workspace:
        built = kernels.build_modules(modules, workspace.folder)
        folder = claim_folder(output, "bench")
        session = _Session(
            chosen, settings=settings, folder=folder, were_named=bool(runner_options)
        )
        work = BenchmarkFolder(folder.resolve() / "work", Runner(workspace))
        if not runner_options and len(chosen) == 1:
            session.warn(
                "Gramine is not on PATH, so everything runs natively, with nothing to compare."
            )
        makers = [(name, make_groups) for name in suites for make_groups in SUITES[name]]
        makers.append(("module", functools.partial(kernels.own_modules, built)))
        try:
            for name, make_groups in makers:
                try:
                    for group in make_groups(settings, work):
                        session.run(group)
                except MissingRequirement as reason:
                    session.warn(f"Skipped in {name}: {reason}")
        except KeyboardInterrupt:
            session.warn("Interrupted, so some results are missing or have few runs.")
            status = 128 + signal.SIGINT
    if not session.rows:
        raise SgxprofError("Nothing was measured. The messages above say why.")
    summary = analysis.summarize(
        session.rows,
        baseline=chosen[0].name,
        folder=str(folder),
        warnings=session.warnings,
        emulated=session.emulated,
    )
    return summary, status or int(session.failed)
