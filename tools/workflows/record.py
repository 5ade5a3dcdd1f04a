"""Runs the passes of a plan, and keeps what can be trusted."""

from __future__ import annotations

import shlex
import signal
import subprocess
from pathlib import Path

from ...collectors import epc, machine, perf_stat, refusals
from ...collectors.execution import Instrument, Job, Result
from ...collectors.gramine_profiler import GramineProfiler
from ...collectors.perf_record import PerfRecord
from ...collectors.process import Workspace
from ...collectors.strace import Strace
from ...core import storage
from ...core.errors import SgxprofError
from ...core.facts import FORMAT, Facts, Gramine, Run, Skipped
from ...core.recording import RUNS_FOLDER, Recording, claim_folder, require_unused
from ...core.units import format_time, printable
from ...manifests.manifest import Manifest
from . import calibrations
from .plan import (
    INSTRUMENTED,
    TIMED,
    Options,
    Plan,
    describe,
    expected_s,
    make_plan,
    out_of_proportion,
)
from .progress import confirm, say, step
from .runner import Copy, Runner, interleave

# Short programs are repeated for about this long. Two runs give a uselessly wide interval.
_REPEAT_FOR_S, _FEWEST_REPEATS, _MOST_REPEATS = 10, 3, 7
_SIGNING_S = 1.0
# An instrumented run that takes this much longer than expected is taken to hang.
_HANG_RATIO, _HANG_S = 10, 120
TIMEOUT_STATUS = 124  # as timeout(1) has it


def record(options: Options, output: Path | None) -> int:
    """Returns the status to exit with."""
    if output:
        require_unused(output)
    plan = make_plan(options)
    announce(plan)
    with Workspace() as workspace:
        recorder = Recorder(plan, Runner(workspace, options.prepare, replay_input=True), output)
        status = recorder.record()
    if path := recorder.recording.path:
        where = "" if path.parent == RUNS_FOLDER else f" {shlex.quote(str(path))}"
        say(f"Recorded in {path}. Next: sgxprof explain{where}")
    return status


def announce(plan: Plan) -> None:
    say(*describe(plan))
    runs_again = len(plan.passes) > 1 or plan.options.repeat != 1
    if plan.writable and runs_again and not plan.options.yes:
        confirm("The program will run several times. Go ahead?")


def repeats_for(wall_s: float) -> int:
    affordable = int(_REPEAT_FOR_S / max(wall_s, 1e-3))
    return min(affordable, _MOST_REPEATS) if affordable >= _FEWEST_REPEATS else 1


class Recorder:
    def __init__(self, plan: Plan, runner: Runner, output: Path | None) -> None:
        self._plan, self._runner, self._output = plan, runner, output
        self._target = target = plan.target
        this_machine = machine.describe(plan.options.epc_bytes)
        gramine = target.install.summary if target.install else Gramine()
        self.recording = Recording(
            Facts(
                format=FORMAT,
                created=storage.timestamp(),
                runtime=target.runtime,
                command=list(map(printable, target.command)),
                native_command=list(map(printable, plan.native)),
                machine=this_machine,
                gramine=gramine,
                manifest=target.manifest.redacted() if target.manifest else None,
                calibration=calibrations.find(this_machine, gramine),
                skipped=list(plan.skipped),
            )
        )
        self._reclaimer = epc.find_reclaimer()
        self._copies: dict[tuple[str, bool], Copy] = {}
        self._reference: Run | None = None  # the first run, which the others must resemble
        self._queue: list[str] = []
        self._done = 0

    def record(self) -> int:
        plan = self._plan
        if plan.perf_problem:
            self._warn(
                f"{plan.perf_problem}, so CPU time comes from the kernel's rusage, which leaves "
                f"out child enclaves. {perf_stat.REMEDY}"
            )
        try:
            first = self._run_pass(plan.passes[0])
            self._queue = self._schedule(first)
            while self._queue:
                self._run_pass(self._queue.pop(0))
        except KeyboardInterrupt:
            for name in dict.fromkeys(self._queue):
                if not self.recording.runs_of(name):
                    self._skip(
                        Skipped(name, "the recording was interrupted", "Record again."), True
                    )
            say("Interrupted.")
            return 128 + signal.SIGINT
        finally:
            if self.recording.path:
                self.recording.save()
        assert self._reference
        return TIMEOUT_STATUS if self._reference.stopped else self._reference.status or 0

    def _schedule(self, first: Run | None) -> list[str]:
        passes = self._plan.passes
        timed = [name for name in passes if name in TIMED]
        natural = repeats_for(first.wall_s or 0) if first and not first.stopped else 1
        queue = list(interleave(timed, self._plan.options.repeat or natural))
        return [*queue, *(name for name in passes if name not in TIMED)][1:]

    @property
    def _wall_s(self) -> float:
        return (self._reference.wall_s or 0) if self._reference else 0

    @property
    def _ocalls(self) -> int:
        profile = self.recording.profile("ocall_outer")
        return profile.samples if profile else 0

    def _expected_s(self, name: str) -> float:
        if earlier := self.recording.runs_of(name):
            return earlier[-1].wall_s or 0
        signing_s = _SIGNING_S if name in INSTRUMENTED else 0
        return expected_s(name, self._wall_s, self._ocalls) + signing_s

    def _run_pass(self, name: str) -> Run | None:
        if skip := out_of_proportion(name, self._plan, self._wall_s, self._ocalls):
            self._skip(skip)
            return None
        self._done += 1
        first = self._reference is None
        title = f"[1] {name}" if first else f"[{self._done}/{self._done + len(self._queue)}] {name}"
        left_s = None if first else sum(map(self._expected_s, [name, *self._queue]))
        with step(title, left_s, shares_terminal=first):
            result = self._execute(name)
        if first:
            self._accept_start(result)
        elif problem := self._distrust(result):
            self._skip(Skipped(name, *problem))
            self.recording.add_raw(f"{name}-failed.log", result.log_text)
            return None
        self._keep(result)
        if result.run.stopped == "interrupted":
            raise KeyboardInterrupt
        return result.run

    def _execute(self, name: str, may_be_live: bool = True) -> Result:
        plan, target = self._plan, self._target
        workspace = self._runner.workspace
        live = may_be_live and not plan.live_problem and name in ("aex", "ocall_inner")
        is_native = name.startswith("native") or target.runtime == "native"
        argv = plan.native if name.startswith("native") and plan.native else target.command
        copy = None
        if name in INSTRUMENTED:
            assert plan.debug
            copy = self._instrumented(name, live)
            argv = target.running(plan.debug.launcher, copy.prefix)
        elif name == "direct" or (
            plan.sealed and target.runtime == "gramine-direct" and not is_native
        ):
            assert target.install and target.manifest
            copy = self._copies.get(("direct", False)) or self._runner.copy(target.manifest, None)
            self._copies["direct", False] = copy
            argv = target.running(target.install.tool("gramine-direct"), copy.prefix)

        instruments: list[Instrument] = []
        if name in INSTRUMENTED:
            instruments.append(GramineProfiler(name, live))
        elif name == "syscalls":
            instruments.append(Strace(workspace))
        elif name == "native_profile":
            baseline = self.recording.runs_of("native") or self.recording.runs_of("timing")
            instruments.append(PerfRecord(workspace, (baseline[0].cpu_s or 0) if baseline else 1))
        elif not plan.perf_problem:
            instruments.append(perf_stat.PerfStat(workspace))
        if name == "timing" and self._reclaimer:
            instruments.append(epc.Reclaimer(self._reclaimer))
        if name == "ocall_outer" and (function := epc.find_reload_function()):
            instruments.append(epc.ReloadCounter(function))

        own_log = target.manifest.get("loader.log_file", "") if target.manifest else ""
        job = Job(
            name,
            argv,
            instruments,
            stdout=subprocess.DEVNULL if self._reference else None,
            log_file=Path(own_log) if own_log and not is_native else None,
            timeout_s=plan.options.timeout_s or self._patience_s(name),
            in_enclave=not is_native,
        )
        result = self._runner.run(job, copy)
        if name in ("aex", "ocall_inner") and result.profile:
            if live and not result.profile.live and not result.run.stopped:
                plan.live_problem = "the loader has no debug info, or its memory may not be read"
                return self._execute(name, may_be_live=False)
            if not live:
                result.warnings.append(
                    f"Stacks could not be read from the running enclave ({plan.live_problem}), so "
                    "those of system calls stop at the C library."
                )
        return result

    def _patience_s(self, name: str) -> float | None:
        if name in TIMED or not self._reference or self._plan.forced(name):
            return None
        return _HANG_S + _HANG_RATIO * self._expected_s(name)

    def _instrumented(self, mode: str, live: bool) -> Copy:
        manifest, debug = self._target.manifest, self._plan.debug
        assert manifest and debug
        changes = dict(Manifest.overlay(mode).items())
        if live:
            changes["sgx.profile.with_stack"] = False
        if debug != self._target.install:
            manifest = debug.adopt(manifest)
        return self._runner.copy(manifest.changed(changes), debug)

    def _accept_start(self, result: Result) -> None:
        """Only a program that really ran gets a recording."""
        run, facts = result.run, self.recording.facts
        if run.stopped == "disk":
            raise SgxprofError("The run was stopped before it filled the disk. Free some space.")
        if not run.stopped and (remedy := refusals.diagnose(result.log_text, run.status)):
            raise SgxprofError(f"The program did not start, so nothing was recorded. {remedy}")
        self._reference = run
        self.recording.path = claim_folder(self._output, self._target.label)
        if facts.runtime == "native" and "starting" in run.log.messages:
            facts.runtime = "sgx"
            run.system_s = run.max_rss_bytes = None
            self._plan.passes = [name for name in self._plan.passes if name != "native_profile"]
            self._warn(
                "The command starts Gramine by itself, so its manifest is out of reach. For the "
                "instrumented passes, record `gramine-sgx APP` directly."
            )
        if facts.runtime in ("gramine-sgx", "sgx") and not facts.machine.sgx_device:
            self.recording.warn(
                "Made on emulated hardware, since the machine had no SGX device: the times say "
                "nothing about real SGX."
            )
        if self._plan.sealed and self._plan.options.scratch_mounts:
            self.recording.warn(
                "All but the program's own enclave ran with empty sealed mounts, so they may have "
                "done other work than the timed runs."
            )
        if run.status and not run.stopped:
            self._warn(f"The program exited with status {run.status}, so this is a failed run.")

    def _distrust(self, result: Result) -> tuple[str, str] | None:
        """Why a later run is not a measurement of the same work, and the remedy."""
        run, reference = result.run, self._reference
        assert reference
        if run.stopped == "disk":
            return "it was stopped before it filled the disk", "Free some space, and record again."
        if run.stopped == "interrupted" and not (result.profile and reference.stopped):
            self._queue.insert(0, run.pass_name)
            raise KeyboardInterrupt
        if run.stopped and not reference.stopped:
            took = format_time(run.wall_s or 0)
            return f"it was still running after {took}", "Give it a longer --timeout."
        if not run.stopped and (remedy := refusals.diagnose(result.log_text, run.status)):
            return "it did not start", remedy
        # After 2 GiB of profile, Gramine exits with 1 whatever the program's status was.
        overflowed = run.status == 1 and "profile_overflow" in run.log.messages
        if run.status != reference.status and not (run.stopped or reference.stopped or overflowed):
            return (
                f"it exited with status {run.status}, and the first run with {reference.status}",
                "If each run needs fresh files, restore them with --prepare 'CMD'.",
            )
        if run.pass_name == "native_profile" and not (result.profile and result.profile.stacks):
            return "perf took no sample", "Give the program more work."
        return None

    def _keep(self, result: Result) -> None:
        run, recording = result.run, self.recording
        recording.facts.runs.append(run)
        stem = f"{run.pass_name}-{len(recording.runs_of(run.pass_name))}"
        # Gramine keeps stderr to itself. A native program's is the user's own, and stays out.
        if run.system_s is None:
            recording.add_raw(f"{stem}.log", result.log_text)
        for name, text in result.raw.items():
            recording.add_raw(f"{stem}.{name}", text)
        if result.profile:
            recording.add_profile(run.pass_name, result.profile)
        for warning in result.warnings:
            self._warn(warning)
        recording.save()

    def _skip(self, skip: Skipped, quietly: bool = False) -> None:
        self._queue = [name for name in self._queue if name != skip.pass_name]
        if self.recording.runs_of(skip.pass_name):
            self._warn(f"A repeat of {skip.pass_name} is left out: {skip.reason}. {skip.remedy}")
            return
        self.recording.facts.skipped.append(skip)
        if not quietly:
            say(f"Without {skip.pass_name}: {skip.reason}. {skip.remedy}")

    def _warn(self, text: str) -> None:
        if text not in self.recording.facts.warnings:
            say(f"Note: {text}")
        self.recording.warn(text)
