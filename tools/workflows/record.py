"""Runs the passes of a plan, and keeps what can be trusted."""

from __future__ import annotations

import contextlib
import math
import os
import shlex
import shutil
import signal
import time
from pathlib import Path

from ...analyzers.observations import busy
from ...analyzers.runtimes.gramine.forecast import template
from ...collectors.host import machine, perf_stat
from ...collectors.host.passes import TRACED_CALL_S
from ...collectors.imports import safe_text
from ...collectors.running.execution import RunResult
from ...collectors.running.passes import Pass
from ...collectors.running.process import Workspace
from ...core import fingerprints, storage
from ...core.errors import RunError, SgxprofError, remedy_for
from ...core.facts import FORMAT, Facts, Run, Skipped, Source
from ...core.notes import Note, failed_run
from ...core.recording import RUNS_FOLDER, Recording, claim_folder, require_unused
from ...core.secrets import public_command
from ...core.trace import Trace
from ...core.units import printable
from . import calibrations, repeats, run_checks
from .further_runs import FurtherRuns
from .plan import Options, Plan, choose_passes, describe, make_plan, out_of_proportion
from .progress import ask, say, step
from .recorded_options import public_options
from .runner import Runner, interleave

_LONGEST_LABEL = 40
_NAMED_PATHS = 5
_LAST_LINES = 6  # of a failed run's output, which are shown and not stored
# An instrumented run that takes this much longer than expected is taken to hang.
_HANG_RATIO, _HANG_S = 10, 120
# A watched run gives no time if the watching may have added more than both of these.
_WATCHING_SHARE, _WATCHING_S = 0.05, 0.025
_SUSPENDED = "sgxprof was suspended during a run of {}, so that run's time is not known."
TIMEOUT_STATUS = 124  # as timeout(1) has it


def record(options: Options, output: Path | None) -> int:
    """Returns the status to exit with."""
    require_unused(output)
    plan = make_plan(options)
    say(*describe(plan))
    with Workspace() as workspace:
        recorder = Recorder(plan, Runner(workspace, options.prepare, replay_input=True), output)
        status = recorder.record()
    if path := recorder.recording.path:
        where = "" if path.parent == RUNS_FOLDER else f" {shlex.quote(str(path))}"
        say(f"Recorded in {path}. Next: sgxprof explain{where}")
    return status


def _duration_s(run: Run) -> float:
    return (run.wall_s or 0) + ((run.load.ready_s or 0) if run.load else 0)


class Recorder:
    def __init__(self, plan: Plan, runner: Runner, output: Path | None) -> None:
        self._plan, self._runner, self._output = plan, runner, output
        self._target = target = plan.target
        facts = Facts(
            format=FORMAT,
            created=storage.timestamp(),
            runtime=target.runtime,
            window="load" if plan.options.serving else "whole",
            command=public_command(target.command, keep_arguments=plan.options.keep_arguments),
            options=public_options(plan.options),
            machine=machine.describe(plan.options.epc_bytes),
            emulated=plan.options.emulate,
            forecast=plan.options.emulate,
            skipped=list(plan.skipped),
        )
        self.recording = Recording(facts)
        self._describe()
        self._reference: Run | None = None  # the first run, which the others must resemble
        self._queue: list[str] = []
        self._further_runs = FurtherRuns(plan)
        self._has_asked = False
        self._done = 0
        self._said_busy = False
        self.interrupted = False

    def record(self) -> int:
        plan = self._plan
        if plan.perf_problem:
            self.recording.warn(
                f"{plan.perf_problem}, so CPU time and page faults are read from /proc, which "
                f"misses the end of each child enclave. {perf_stat.remedy(plan.perf_problem)}"
            )
        try:
            if plan.opening:
                self._run_opening(plan.opening)
            if first := self._run_first():
                self._queue = self._schedule(first)
            while self._drop_refused_runs() and time.monotonic() < plan.options.deadline:
                self._run_pass(self._queue.pop(0))
                if not plan.options.repeat and repeats.are_enough(self.recording.facts.runs):
                    self._queue = [name for name in self._queue if not plan.offered[name].is_timed]
        except KeyboardInterrupt:
            for name in dict.fromkeys(self._queue):
                if not self.recording.runs_of(name):
                    self._skip(
                        Skipped(
                            pass_name=name,
                            reason="the recording was interrupted",
                            remedy="Record again.",
                        ),
                        True,
                    )
            say("Interrupted.")
            self.interrupted = True
            return 128 + signal.SIGINT
        finally:
            if self.recording.facts.runs:
                with contextlib.suppress(OSError):  # each run was saved as it was kept
                    self.recording.save()
        assert self._reference
        return TIMEOUT_STATUS if self._reference.stopped else self._reference.status or 0

    def _run_opening(self, opening: Pass) -> None:
        """Makes the user's own run, and leaves in the plan only the passes that may follow it."""
        self._run_pass(opening.name, instead=opening)
        self._queue = list(self._plan.passes)
        self._plan.passes, self._queue = self._drop_refused_runs(), []

    def _run_first(self) -> Run | None:
        """Runs the first of the plan's passes that gives a run."""
        needless = None
        for what in self._plan.chosen:
            if run := self._run_pass(what.name):
                return run
            needless = what.needless(self._plan, [])
            self._plan.passes.remove(what.name)
        if self._reference:
            return None
        raise SgxprofError(needless)

    def _drop_refused_runs(self) -> list[str]:
        """Takes the runs that could do harm out of the queue, and returns what is left."""
        plan, recording = self._plan, self.recording
        objections = {
            name: objection
            for name in self._queue
            if (objection := self._further_runs.objection(plan.offered[name]))
        }
        lost = [name for name in objections if not self._has_given_all(name)]
        if lost and not self._has_asked:
            self._has_asked = True
            if paths := self._further_runs.written_paths:
                others = f", and {len(paths) - _NAMED_PATHS} more" if paths[_NAMED_PATHS:] else ""
                say(f"Opened for writing, or changed: {', '.join(paths[:_NAMED_PATHS])}{others}")
            gains = "; ".join(plan.offered[name].purpose for name in lost)
            if ask(f"Note: {objections[lost[0]][0]}.\nFurther runs give {gains}. Make them?"):
                plan.may_repeat_effects = True
                return self._queue
        self._queue = [name for name in self._queue if name not in objections]
        for reason, remedy in dict.fromkeys(objections.values()):
            if names := [name for name in lost if objections[name][0] == reason]:
                recording.facts.skipped += [
                    Skipped(pass_name=name, reason=reason, remedy=remedy) for name in names
                ]
                say(f"Without {', '.join(names)}: {reason}. {remedy}")
            elif any(plan.offered[name].is_timed for name in objections):
                self._warn(f"The timed runs were not repeated: {reason}. {remedy}")
        if objections and not any(plan.offered[name].role == "timed" for name in self._queue):
            # Repeats of a baseline alone would narrow nothing.
            timed = [name for name in self._queue if plan.offered[name].is_timed]
            needed = [name for name in dict.fromkeys(timed) if not self._has_given_all(name)]
            self._queue = needed + [name for name in self._queue if name not in timed]
        return self._queue

    def _has_given_all(self, name: str) -> bool:
        """Says whether another run of a pass would only be a repeat."""
        runs = self.recording.runs_of(name)
        if self._plan.offered[name].is_timed:
            return any(run.role != "instrumented" for run in runs)
        return bool(runs)

    def _schedule(self, first: Run) -> list[str]:
        passes = self._plan.passes
        timed = [one.name for one in self._plan.chosen if one.is_timed]
        natural = 1 if first.stopped or first.wall_s is None else repeats.most(_duration_s(first))
        queue = list(interleave(timed, self._plan.options.repeat or natural))
        # The other passes go in between, so that a busy spell is less likely to cover all rounds.
        rounds = self._plan.options.repeat or min(natural, repeats.FIRST_LOOK)
        middle = (rounds + 1) // 2 * len(timed)
        queue[middle:middle] = [name for name in passes if name not in timed]
        if self._has_given_all(passes[0]):
            queue.remove(passes[0])
        return queue

    @property
    def _wall_s(self) -> float:
        runs = self.recording.runs_as("timed") or self.recording.facts.runs
        return _duration_s(runs[0]) if runs else 0

    @property
    def _ocalls(self) -> int:
        if self._reference and self._reference.probe:
            return self._reference.probe.whole.ocalls
        profiles = map(self.recording.profile, self.recording.names_of("call_kinds"))
        return next((profile.samples for profile in profiles if profile), 0)

    def _expected_s(self, name: str) -> float:
        if earlier := self.recording.runs_of(name):
            return _duration_s(earlier[-1])
        what = self._plan.offered[name]
        return what.expected_s(self._wall_s, self._ocalls) + what.setup_s

    def _run_pass(self, name: str, *, instead: Pass | None = None) -> Run | None:
        if skip := out_of_proportion(name, self._plan, self._wall_s, self._ocalls):
            self._skip(skip)
            return None
        what = instead or self._plan.offered[name]
        if what.needless(self._plan, self.recording.facts.runs) or self._further_runs.objection(
            what
        ):
            return None
        self._done += 1
        first = self._reference is None
        title = f"[1] {name}" if first else f"[{self._done}/{self._done + len(self._queue)}] {name}"
        left_s = None if first else sum(map(self._expected_s, [name, *self._queue]))
        try:
            with step(title, left_s, shares_terminal=first) as show:
                result = self._runner.run_pass(
                    self._plan,
                    name,
                    first,
                    self._timeout_s(name),
                    show=show,
                    what=what,
                    watches_effects=self._further_runs.needs_watching(what, queue=self._queue),
                )
        except RunError as error:
            if first:
                raise
            self._skip(
                Skipped(pass_name=name, reason=error.reason, remedy=error.remedy), said=error.said
            )
            return None
        run = result.run
        self._further_runs.note(what, result.effects)
        self._discount_watching(result)
        if not self._reference:
            self._accept_start(result)
        elif run.stopped == "interrupted" and not (result.profiles and self._reference.stopped):
            self._queue.insert(0, name)
            raise KeyboardInterrupt
        elif result.was_suspended:
            self._warn(_SUSPENDED.format(name))
            return None if self.recording.runs_of(name) else self._run_pass(name)
        elif problem := run_checks.distrust(result, self._reference, self._plan):
            if what.simpler:
                self._warn(f"The {name} is made again, of {what.simpler.purpose}: {problem[0]}.")
                self._plan.offered[name] = what.simpler
                return self._run_pass(name)
            self._skip(
                Skipped(pass_name=name, reason=problem[0], remedy=problem[1]),
                said=result.last_output or result.log_text,
            )
            self._keep_texts(f"{name}-failed", result)
            return None
        self._keep(result)
        if run.stopped == "interrupted":
            raise KeyboardInterrupt
        return run

    def _discount_watching(self, result: RunResult) -> None:
        """A run that strace has slowed noticeably gives no time, so it is made again if it may be."""
        run = result.run
        allowed_s = max(_WATCHING_SHARE * (run.wall_s or 0), _WATCHING_S)
        if result.watched_calls * TRACED_CALL_S > allowed_s:
            run.role = "instrumented"
            if self._reference and run.pass_name not in self._queue:
                self._queue.append(run.pass_name)

    def _timeout_s(self, name: str) -> float:
        options = self._plan.options
        left_s = options.deadline - time.monotonic()
        return min(options.timeout_s or self._patience_s(name), left_s)

    def _patience_s(self, name: str) -> float:
        if self._plan.offered[name].is_timed or not self._reference or self._plan.forced(name):
            return math.inf
        return _HANG_S + _HANG_RATIO * self._expected_s(name)

    def _accept_start(self, result: RunResult) -> None:
        run, facts = result.run, self.recording.facts
        run_checks.require_started(result, self._plan)
        self._note_busy([] if run.role == "instrumented" else [run])
        say(*(f"Note: {text}" for text in facts.warnings))
        self._reference = run
        if result.was_suspended:
            self._warn(_SUSPENDED.format(run.pass_name))
            run.wall_s = run.busy_s = None
        for warning in self._target.settle(self._plan, result):
            self._warn(warning)
        self._target = self._plan.target
        if result.blind:
            self._fall_back(result)
        self._describe()
        fingerprints.add_to_facts(facts, "command", self._target.command, stored=facts.command)
        facts.enclave_bytes = result.enclave_bytes
        if facts.forecast:
            self.recording.warn(Note(kind="emulator"))
        elif self._plan.target.needs_sgx and not facts.machine.sgx_device:
            facts.emulated = True
            self.recording.warn(Note(kind="emulated_hardware"))
        self.recording.path = claim_folder(self._output, self._target.label)
        self._runner.workspace.tell_guard("recording", folder=str(self.recording.path))
        if self._target.sealed and self._plan.options.scratch_mounts:
            self.recording.warn(
                "All but the program's own enclave ran with empty sealed mounts, so they may have "
                "done other work than the timed runs."
            )
        if run.stopped == "timeout":
            say("The program had not finished in time, and was stopped.")
        if run.status and not run.stopped:
            self._warn(f"{failed_run(run.status)} {self._target.failure_hint}".strip())

    def _fall_back(self, first: RunResult) -> None:
        """The run still gives a time. Passes that were named are kept, and each says what it lacks."""
        self._warn(f"The first run gave only its time: {first.blind}.")
        if not (self._plan.options.passes or self._plan.options.once):
            choose_passes(self._plan)
            self.recording.facts.skipped = list(self._plan.skipped)
            say(*describe(self._plan))

    def _note_busy(self, runs: list[Run]) -> None:
        if not self._said_busy and (text := busy.warning(runs)):
            self._said_busy = True
            say(text)

    def _describe(self) -> None:
        plan, facts = self._plan, self.recording.facts
        facts.runtime = plan.target.runtime
        facts.native_command = public_command(
            plan.native, keep_arguments=plan.options.keep_arguments
        )
        facts.manifest = plan.assumed[1] if plan.assumed else None
        plan.target.describe(facts)
        facts.calibration = calibrations.for_recording(facts)

    def _keep(self, result: RunResult) -> None:
        """recording.json is replaced last, so it never lists a file that is not there."""
        run, recording = result.run, self.recording
        name, facts = run.pass_name, recording.facts
        stem, profiles = f"{name}-{len(recording.runs_of(name)) + 1}", dict(facts.profiles)
        index, trace = len(facts.runs), facts.trace
        what = self._plan.offered[name]
        if run.probe and recording.runs_of(name):
            run.probe = run.probe.condensed()
        facts.runs.append(run)
        self._note_busy(recording.runs_of(name) if what.is_timed else [])
        for warning in result.warnings:
            self._warn(warning)
        try:
            for kind, profile in result.profiles.items():
                file = name if what.gives == (kind,) else f"{name}-{kind}"
                recording.add_profile(file, profile, Source(kind=kind, run=index))
            if result.timeline:
                recording.add_timeline(result.timeline, index)
            if result.trace:
                recording.add_trace(result.trace, index)
                self._write_template(result.trace)
            recording.save()
        except OSError as error:
            facts.runs.pop()
            facts.profiles, facts.trace = profiles, trace
            facts.timelines = [one for one in facts.timelines if one != index]
            reason = f"its results could not be saved ({error.strerror})"
            remedy = remedy_for(error, otherwise=run_checks.NO_SPACE)
            if not facts.runs:
                raise SgxprofError(f"The program ran, but {reason}. {remedy}") from None
            self._skip(Skipped(pass_name=name, reason=reason, remedy=remedy))
        else:
            self._keep_texts(stem, result)

    def _write_template(self, trace: Trace) -> None:
        folder, command = self.recording.path, self.recording.facts.command
        assert folder
        first = self._target.command[0]
        program = os.path.abspath(shutil.which(first) or first)  # noqa: PTH100  a link stays one
        name = printable(f"{self._target.label[:_LONGEST_LABEL]}.manifest.template")
        text = template.render(trace, program, command, self._plan.options.serving is not None)
        storage.write_whole(folder / name, text.encode())
        self.recording.facts.template = name

    def _keep_texts(self, stem: str, result: RunResult) -> None:
        """Nothing is explained from these, so a recording can do without them."""
        log = {"log": result.log_text} if result.in_enclave and self._target.keeps_log else {}
        try:
            for name, text in (log | result.raw).items():
                self.recording.add_raw(f"{stem}.{name}", safe_text.keep(text))
        except OSError as error:
            self._warn(f"Some of the tools' output could not be saved in raw/ ({error.strerror}).")

    def _skip(self, skip: Skipped, quietly: bool = False, said: str = "") -> None:
        self._queue = [name for name in self._queue if name != skip.pass_name]
        if self.recording.runs_of(skip.pass_name):
            self._warn(f"A repeat of {skip.pass_name} is left out: {skip.reason}. {skip.remedy}")
        else:
            self.recording.facts.skipped.append(skip)
            if not quietly:
                say(f"Without {skip.pass_name}: {skip.reason}. {skip.remedy}")
        if lines := [line for line in said.splitlines() if line.strip()][-_LAST_LINES:]:
            say("  Its last words, which are not stored:", *(f"  | {line}" for line in lines))

    def _warn(self, text: str) -> None:
        if text not in self.recording.facts.warnings:
            say(f"Note: {text}")
        self.recording.warn(text)
