"""`sgxprof record`: runs the passes of a plan, and keeps the runs that can be trusted.

A *pass* is one way to run the program for one kind of evidence. Each becomes an arm of an experiment.
The first run is the user's own, and the reference that every later run must resemble. The timed
passes are then repeated in rounds until their interval is narrow, and the others run once.
"""

from __future__ import annotations

import contextlib
import functools
import shlex
import signal
from collections.abc import Generator
from pathlib import Path

from ...analyzers import failed_runs
from ...analyzers.observations import outcome
from ...collectors.host import perf_stat
from ...collectors.host.passes import SSBD, TRACED_CALL_S
from ...collectors.running.execution import RunResult
from ...collectors.running.passes import Pass, Problem
from ...collectors.running.process import Workspace
from ...core.errors import RunError, SgxprofError
from ...core.facts import Run, Skipped
from ...core.recording import RUNS_FOLDER, Recording, require_unused
from . import repeats, run_checks, ssbd_trial
from .engine.experiment import Arm, Experiment, Measurement
from .engine.runner import Runner
from .plan import Options, Plan, choose_passes, make_plan, out_of_proportion
from .plan_text import describe
from .program_failure import ProgramFailure
from .progress import say, step
from .prove import Prover
from .recording_writer import RecordingWriter
from .refused_runs import RefusedRuns
from .run_lengths import RunLengths, duration_s, hang_s

TIMEOUT_STATUS = 124  # as timeout(1) has it
FAILED_STATUS = 1  # for a run that failed, though the program's own status does not say so
# A run that was watched with strace gives no time if that may have added more than both of these.
_WATCHING_SHARE = 0.05
_WATCHING_S = 0.025
_SUSPENDED = "sgxprof was suspended during a run of {}, so that run's time is not known."


def record(options: Options, output: Path | None) -> int:
    """Makes a recording, and returns the status to exit with."""
    require_unused(output)
    plan = make_plan(options)
    say(*describe(plan))
    with Workspace() as workspace:
        runner = Runner(workspace, prepare=options.prepare, replay_input=True)
        recorder = Recorder(plan, runner, output)
        status = recorder.record()
    facts = recorder.recording.facts
    if facts.runs and (symptom := outcome.of_recording(facts)):
        say(failed_runs.describe(facts, symptom).reason)
    if path := recorder.recording.path:
        argument = "" if path.parent == RUNS_FOLDER else f" {shlex.quote(str(path))}"
        say(f"Recorded in {path}. Next: sgxprof explain{argument}")
    return status


class Recorder:
    def __init__(self, plan: Plan, runner: Runner, output: Path | None) -> None:
        self._plan = plan
        self._runner = runner
        self._output = output
        self._writer = RecordingWriter(plan)
        self.interrupted = False
        self._experiment = Experiment(deadline=plan.options.deadline)
        self._arms: dict[str, Arm] = {}  # by the name of their pass
        self._refused_runs = RefusedRuns(plan, guard=runner.guard, writer=self._writer)
        self._reference: Run | None = None
        self._runs_begun = 0
        self._lengths = RunLengths(plan, self._writer)
        self._failure = ProgramFailure(plan, self._writer)

    @property
    def recording(self) -> Recording:
        return self._writer.recording

    def record(self) -> int:
        """Makes all the runs, and returns the status to exit with."""
        try:
            for _ in self.rounds():
                pass
        except KeyboardInterrupt:
            return 128 + signal.SIGINT
        assert self._reference
        if self._reference.stopped:
            return TIMEOUT_STATUS
        return self._reference.status or (FAILED_STATUS if self._failure.has_happened else 0)

    def rounds(self) -> Generator[None, None, None]:
        """Makes all the runs, and pauses after each round of the timed ones."""
        plan = self._plan
        if plan.perf_problem:
            self.recording.warn(
                f"{plan.perf_problem}, so CPU time and page faults are read from /proc, which "
                f"misses the end of each child enclave. {perf_stat.remedy(plan.perf_problem)}"
            )
        try:
            if plan.opening:
                self._run_pass(plan.opening)
                refused = self._refused_runs.among(plan.passes)
                plan.passes = [name for name in plan.passes if name not in refused]
            if not self._failure.leaves_nothing_to_measure and (first := self._run_first_pass()):
                self._schedule_after(first)
                self._cancel_refused_runs()
                if self._experiment.next_round not in (None, 1):  # The first run was a whole round.
                    yield
            yield from self._experiment.rounds(
                is_settled=self._times_are_settled, before_each_run=self._cancel_refused_runs
            )
            if not self._failure.has_happened:
                profiles = ssbd_trial.missing_profiles(plan, self.recording)
                self._experiment.schedule_once([self._arm(name) for name in profiles])
            self._experiment.run(before_each_run=self._cancel_refused_runs)
            if post_mortem := self._failure.diagnose(self._runner):
                self._keep(plan.offered[post_mortem.run.pass_name], post_mortem)
            self.recording.facts.is_unfinished = False
            if plan.options.prove and not self._failure.has_happened:
                self._prove()
        except KeyboardInterrupt:
            self._note_interruption()
            raise
        finally:
            if self.recording.facts.runs:
                with contextlib.suppress(OSError):  # Only the latest notes are lost if this fails.
                    self.recording.save()

    def _prove(self) -> None:
        assert self._reference
        # The recording is whole without the delayed runs, whatever becomes of those.
        with contextlib.suppress(OSError):
            self.recording.save()
        plain_run_s = self._lengths.plain_run_s
        prover = Prover(
            self._plan,
            runner=self._runner,
            writer=self._writer,
            reference=self._reference,
            run_s=plain_run_s,
            timeout_s=self._plan.options.timeout_s or hang_s(plain_run_s),
        )
        prover.prove()

    def _cancel_runs_of_failed_program(self) -> None:
        """Its time is of no use. One native run shows if it fails there too, and stacks show where."""
        if not self._failure.has_happened:
            return
        pending = [self._plan.offered[name] for name in dict.fromkeys(self._pending_names)]
        awaits_native = not self.recording.runs_as("native") and any(
            pass_.role == "native" for pass_ in pending
        )
        for pass_ in pending:
            if self._failure.leaves_nothing_to_measure or (pass_.is_timed and not awaits_native):
                self._experiment.cancel(self._arm(pass_.name))

    def _arm(self, name: str) -> Arm:
        if name not in self._arms:
            self._arms[name] = Arm(name=name, measure=functools.partial(self._measure, name))
        return self._arms[name]

    def _measure(self, name: str) -> Measurement:
        run = self._run_pass(self._plan.offered[name])
        if self.recording.runs_as("ssbd"):
            self._plan.is_slowed_by_ssbd = ssbd_trial.seems_slower(self.recording)
        if run is None or run.role == "instrumented":
            return Measurement()
        return Measurement.of_wall_time(run.wall_s)

    @property
    def _pending_names(self) -> list[str]:
        return [arm.name for arm in self._experiment.pending]

    def _run_first_pass(self) -> Run | None:
        """Tries the plan's passes in order until one gives a run, and drops those before it."""
        runs, why_needless = self.recording.facts.runs, None
        earlier_count = len(runs)
        for pass_ in self._plan.chosen:
            self._experiment.run_now(self._arm(pass_.name))
            if len(runs) > earlier_count:
                return runs[-1]
            why_needless = pass_.selection.why_needless(self._plan, [])
            self._plan.passes.remove(pass_.name)
        if not self._reference:
            raise SgxprofError(why_needless)
        return None

    def _schedule_after(self, first: Run) -> None:
        plan, experiment = self._plan, self._experiment
        if plan.options.repeat:
            rounds = sure_rounds = plan.options.repeat
        else:
            has_time = first.wall_s is not None and not first.stopped
            rounds = repeats.most_rounds(duration_s(first)) if has_time else 1
            sure_rounds = min(rounds, repeats.FIRST_ROUND_THAT_MAY_BE_LAST)
        timed = [self._arm(pass_.name) for pass_ in plan.chosen if pass_.is_timed]
        others = [self._arm(pass_.name) for pass_ in plan.chosen if not pass_.is_timed]
        experiment.schedule_rounds(timed, rounds=rounds)
        # The others go in the middle, so that a busy spell is less likely to cover all rounds.
        experiment.schedule_once(others, after_round=(sure_rounds + 1) // 2)
        if self._refused_runs.would_only_repeat(plan.passes[0]):
            experiment.cancel_next_run(self._arm(plan.passes[0]))

    def _times_are_settled(self) -> bool:
        if self._plan.options.repeat:
            return False
        if SSBD.name in self._pending_names:
            if ssbd_trial.is_settled(self.recording):
                self._experiment.cancel(self._arm(SSBD.name))
            elif self._plan.is_slowed_by_ssbd:
                return False
        seconds_by_role = {
            pass_.role: self._experiment.seconds(self._arm(pass_.name))
            for pass_ in self._plan.chosen
        }
        baseline_s = seconds_by_role.get("native") or seconds_by_role.get("direct", [])
        return repeats.are_enough(seconds_by_role.get("timed", []), baseline_s=baseline_s)

    def _cancel_refused_runs(self) -> None:
        """Cancels the runs that could harm the user's data, and those that a failure makes useless."""
        self._cancel_runs_of_failed_program()
        refused = self._refused_runs.among(self._pending_names)
        for name in refused:
            self._experiment.cancel(self._arm(name))
        pending = [self._plan.offered[name] for name in dict.fromkeys(self._pending_names)]
        if not refused or any(pass_.role == "timed" for pass_ in pending):
            return
        # Repeats of a baseline alone would narrow nothing, so it keeps at most one run.
        baselines = [pass_.name for pass_ in pending if pass_.is_timed]
        for name in baselines:
            self._experiment.cancel(self._arm(name))
        needed = [name for name in baselines if not self._refused_runs.would_only_repeat(name)]
        self._experiment.schedule_once([self._arm(name) for name in needed], after_round=0)

    def _note_interruption(self) -> None:
        self.interrupted = True
        for name in dict.fromkeys(self._pending_names):
            if not self.recording.runs_of(name):
                skip = Skipped(pass_name=name, reason=outcome.INTERRUPTED, remedy="Record again.")
                self.recording.facts.skipped.append(skip)
        say("Interrupted.")

    def _run_pass(self, pass_: Pass) -> Run | None:
        """Makes one run of a pass, and returns it if it went into the recording."""
        plan = self._plan
        if skip := out_of_proportion(
            plan, pass_.name, plain_run_s=self._lengths.plain_run_s, ocalls=self._lengths.ocalls
        ):
            self._give_up(pass_, (skip.reason, skip.remedy))
            return None
        if pass_.role == "ssbd" and (problem := ssbd_trial.why_too_long(plan, self.recording)):
            self._give_up(pass_, problem)
            return None
        if pass_.selection.why_needless(plan, self.recording.facts.runs):
            return None
        try:
            result = self._run_with_progress(pass_)
        except RunError as error:
            if not self._reference:
                raise
            self._give_up(pass_, (error.reason, error.remedy), last_output=error.said)
            return None
        self._discard_time_if_watching_slowed_it(result)
        if not self._reference:
            self._accept_first_run(result)
            return self._keep(pass_, result)
        return self._judge_later_run(pass_, result, reference=self._reference)

    def _run_with_progress(self, pass_: Pass) -> RunResult:
        plan, pending = self._plan, self._pending_names
        self._runs_begun += 1
        is_first = self._reference is None
        title, expected_s, later_s = f"[1] {pass_.name}", None, 0.0
        if not is_first:
            title = f"[{self._runs_begun}/{self._runs_begun + len(pending)}] {pass_.name}"
            if all(map(self._lengths.is_known, [pass_.name, *pending])):
                expected_s = self._lengths.expected_s(pass_.name)
                later_s = sum(map(self._lengths.expected_s, pending))
        later_passes = [plan.offered[name] for name in pending]
        watches_effects = self._runner.guard.needs_watching(plan, pass_, later_passes=later_passes)
        with step(
            title, expected_s=expected_s, later_s=later_s, shares_terminal=is_first
        ) as show_status:
            return self._runner.run_pass(
                plan,
                pass_,
                timeout_s=self._lengths.timeout_s(pass_),
                is_first=is_first,
                show_status=show_status,
                watches_effects=watches_effects,
            )

    def _discard_time_if_watching_slowed_it(self, result: RunResult) -> None:
        """Such a run is made again for its time, if the watching showed that to be harmless."""
        run = result.run
        allowed_s = max(_WATCHING_SHARE * (run.wall_s or 0), _WATCHING_S)
        if result.watched_calls * TRACED_CALL_S > allowed_s:
            run.role = "instrumented"
            if self._reference and run.pass_name not in self._pending_names:
                self._experiment.schedule_once([self._arm(run.pass_name)])

    def _accept_first_run(self, result: RunResult) -> None:
        plan, writer, run = self._plan, self._writer, result.run
        run_checks.require_started(result, plan)
        self._reference = run
        self._lengths.note_first_run(run)
        self._failure.note_first_run(result)
        if run.role != "instrumented":
            writer.say_if_busy([run])
        for warning in self.recording.facts.warnings:
            say(f"Note: {warning}")
        if result.was_suspended:
            writer.warn(_SUSPENDED.format(run.pass_name))
            run.wall_s = run.busy_s = None
        for warning in plan.target.adjust_plan(plan, result):
            writer.warn(warning)
        if result.blind:
            writer.warn(f"The first run gave only its time: {result.blind}.")
        if result.blind and not (plan.options.passes or plan.options.once):
            choose_passes(plan)  # This time it takes those that do without the probe.
            self.recording.facts.skipped = list(plan.skipped)
            say(*describe(plan))
        folder = writer.begin(result, output=self._output)
        self._runner.workspace.tell_guard("recording", folder=str(folder))

    def _judge_later_run(self, pass_: Pass, result: RunResult, *, reference: Run) -> Run | None:
        # Where the first run was stopped too, the stacks of an interrupted run show where it hangs.
        if result.run.stopped == "interrupted" and not (result.profiles and reference.stopped):
            self._experiment.schedule_once([self._arm(pass_.name)], after_round=0)
            raise KeyboardInterrupt
        if result.was_suspended:
            self._writer.warn(_SUSPENDED.format(pass_.name))
            return None if self.recording.runs_of(pass_.name) else self._run_pass(pass_)
        problem = run_checks.why_not_comparable(result, reference, self._plan)
        if not problem:
            return self._keep(pass_, result)
        if self._plan.is_baseline(pass_) and pass_.role == "native" and not result.run.stopped:
            self.recording.facts.native_status = result.run.status
        if fallback := pass_.on_failure.fallback:
            reason, _ = problem
            self._writer.warn(f"The {pass_.name} is made again, of {fallback.purpose}: {reason}.")
            self._plan.offered[pass_.name] = fallback
            return self._run_pass(fallback)
        self._give_up(pass_, problem, last_output=result.last_output or result.log_text)
        self._writer.add_tool_output(result, stem=f"{pass_.name}-failed")
        return None

    def _keep(self, pass_: Pass, result: RunResult) -> Run | None:
        kept: Run | None = result.run
        try:
            self._writer.add_run(result)
        except RunError as error:
            if not self.recording.facts.runs:
                raise SgxprofError(f"The program ran, but {error.reason}. {error.remedy}") from None
            self._give_up(pass_, (error.reason, error.remedy))
            kept = None
        if result.run.stopped == "interrupted":
            raise KeyboardInterrupt
        return kept

    def _give_up(self, pass_: Pass, problem: Problem, *, last_output: str = "") -> None:
        """Makes no more runs of a pass, and notes why."""
        reason, remedy = problem
        self._experiment.cancel(self._arm(pass_.name))
        skip = Skipped(pass_name=pass_.name, reason=reason, remedy=remedy)
        self._writer.skip(skip, last_output=last_output)
