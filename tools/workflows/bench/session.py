"""Repeats each experiment, interleaving its runners, until its intervals are tight."""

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
from ..progress import say, step
from ..runner import Runner, interleave
from . import bowtie2, kernels, runners, servers
from .folder import BenchmarkCase, BenchmarkFolder, BenchmarkGroup, Missing, NotStarted, Settings
from .runners import BenchmarkRunner

Part = Callable[[Settings, BenchmarkFolder], Iterator[BenchmarkGroup]]
SUITES: dict[str, list[Part]] = {
    **{name: [functools.partial(kernels.suite, name)] for name in kernels.SUITES},
    "servers": [servers.lighttpd, servers.memcached, servers.redis],
    "bowtie2": [bowtie2.suite],
}
_FEWEST_ROUNDS = 5  # with fewer, an interval is too often tight by luck
_QUICK_ROUNDS = 8
_DECIMALS = 5  # three could be taken for a group of thousands, once a spreadsheet has saved them


class _Session:
    def __init__(self, ways: list[BenchmarkRunner], settings: Settings, folder: Path) -> None:
        self.rows: list[Row] = []
        self.warnings: list[str] = []
        self.failed = False
        self._ways, self._settings, self._folder = ways, settings, folder
        self._machine = machine.describe(settings.epc_bytes)

    def warn(self, text: str) -> None:
        if text not in self.warnings:
            say(text)
            self.warnings.append(text)

    def _with_variants(self, experiment: BenchmarkGroup) -> list[BenchmarkRunner]:
        plain = [way for way in self._ways if way.in_enclave and not way.variant][:1]
        named = {way.variant for way in self._ways}
        missing = [variant for variant in experiment.variants if variant not in named]
        return [*self._ways, *(way.varied(variant) for way in plain for variant in missing)]

    def run(self, experiment: BenchmarkGroup, named: bool) -> None:
        """With `named`, the user asked for these runners, and one that cannot start is a failure."""
        ways, most = self._with_variants(experiment), self._settings.most_rounds
        for way in [way for way in ways if way.sdk and not experiment.is_portable]:
            self.warn(f"{way.name} skips {experiment.suite}, which needs an operating system.")
            ways.remove(way)
        if not ways:
            return
        if any(way.sdk and way.sdk.simulated for way in ways):
            self.warn(
                "sdk-sim shows what the SDK's simulation costs, which says nothing about SGX."
            )
        pending = {way: list(experiment.cases) for way in ways}
        for turn, way in enumerate(interleave(ways, most)):
            done, place = divmod(turn, len(ways))
            if not place and done >= _FEWEST_ROUNDS:
                self._drop_settled(experiment, pending)
            if not pending[way]:
                continue
            try:
                self._measure(experiment, way, pending[way], done + 1)
            except NotStarted as reason:
                pending[way] = []
                if any(row.runner == way.name for row in self.rows):
                    self.warn(
                        f"Part of {experiment.suite} did not start under {way.name}. {reason}"
                    )
                    self.failed = True
                else:
                    self.warn(f"Without {way.name}: {reason}")
                    self.failed |= named and way in self._ways
                    self._ways[1:] = [one for one in self._ways[1:] if one != way]

    def _drop_settled(
        self, experiment: BenchmarkGroup, pending: dict[BenchmarkRunner, list[BenchmarkCase]]
    ) -> None:
        times = results.times(self.rows)
        for case in {case for cases in pending.values() for case in cases}:
            by_runner = times.get((experiment.suite, case.module, case.parameters, case.threads))
            if by_runner and analysis.is_tight(by_runner, self._ways[0].name):
                for cases in pending.values():
                    cases[:] = [other for other in cases if other != case]

    def _measure(
        self,
        experiment: BenchmarkGroup,
        way: BenchmarkRunner,
        cases: list[BenchmarkCase],
        number: int,
    ) -> None:
        modules = ", ".join(dict.fromkeys(case.module for case in cases))
        gramine = way.install and f"{way.install.version} {way.install.build}"
        this = self._machine
        with step(f"{experiment.suite}, round {number}, {way.name}: {modules}"[:100], None):
            found = list(experiment.measure(way, list(cases)))
        for case, ops_per_s, note in found:
            if ops_per_s is None:
                name = " ".join(filter(None, (case.module, case.parameters)))
                self.warn(f"In {experiment.suite}, {name} failed under {way.name}: {note}.")
                self.failed = True
                cases.remove(case)
                continue
            self.rows.append(
                Row(
                    suite=experiment.suite,
                    module=case.module,
                    parameters=case.parameters,
                    runner=way.name,
                    threads=case.threads,
                    ops_per_s=round(ops_per_s, _DECIMALS),
                    bytes_per_op=case.bytes_per_op,
                    cpu=this.cpu or "",
                    microcode=this.microcode or "",
                    kernel=this.kernel or "",
                    gramine=gramine or "",
                    record=note,
                )
            )
        if found and way.in_enclave and not this.sgx_device:
            self.warn(str(Note(kind="emulated_hardware")))
        results.write(self._folder, self.rows)


def bench(
    suites: list[str],
    named: list[str],
    modules: list[Path],
    settings: Settings,
    output: Path | None,
) -> tuple[analysis.Summary, int]:
    """Returns the result, and the status to exit with."""
    suites = list(SUITES) if suites == ["all"] else list(dict.fromkeys(suites))
    if unknown := [name for name in suites if name not in SUITES]:
        homes = [s for s, (_, own) in kernels.SUITES.items() if unknown[0] in (m.name for m in own)]
        hint = (
            f"It is a module of {homes[0]}" if homes else f"Choose from {', '.join(SUITES)}, or all"
        )
        raise UsageError(f"There is no suite {unknown[0]!r}. {hint}.")
    if absent := [path for path in modules if not path.is_file()]:
        raise SgxprofError(f"There is no file {absent[0]}. Give --module a C source.")
    needed, free = (
        max(settings.sweep or [0]) * max(settings.threads or [1]),
        psutil.virtual_memory().available,
    )
    if needed > free // 2:
        raise UsageError(
            f"That sweep needs {format_size(needed)}, over half the free memory. Use smaller values."
        )
    require_unused(output)
    ways, status = runners.choose(named), 0
    settings = replace(settings, epc_bytes=settings.epc_bytes or machine.epc_bytes())
    if not suites and not modules:
        suites = list(kernels.SUITES)
        settings = replace(
            settings, quick=True, most_rounds=min(settings.most_rounds, _QUICK_ROUNDS)
        )
    with Workspace() as workspace:
        built = kernels.build_modules(modules, workspace.folder)
        folder = claim_folder(output, "bench")
        session, lab = (
            _Session(ways, settings, folder),
            BenchmarkFolder(folder.resolve() / "work", Runner(workspace)),
        )
        if not named and len(ways) == 1:
            session.warn(
                "Gramine is not on PATH, so everything runs natively, with nothing to compare."
            )
        parts = [(name, part) for name in suites for part in SUITES[name]]
        parts.append(("module", functools.partial(kernels.own_modules, built)))
        try:
            for name, part in parts:
                try:
                    for experiment in part(settings, lab):
                        session.run(experiment, bool(named))
                except Missing as reason:
                    session.warn(f"Skipped in {name}: {reason}")
        except KeyboardInterrupt:
            session.warn("Interrupted, so some results are missing or have few runs.")
            status = 128 + signal.SIGINT
    if not session.rows:
        raise SgxprofError("Nothing was measured. The messages above say why.")
    summary = analysis.summarize(session.rows, ways[0].name, str(folder), session.warnings)
    return summary, status or int(session.failed)
