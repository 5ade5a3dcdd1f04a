"""`sgxprof record --prove`: runs the user's enclave with delays, to see what a cost really holds up.

The runs so far say which OCALLs and traps cost most. For each such *target*, the probe adds no delay,
half of an event's cost and all of it, in interleaved rounds. docs/prove.md has the method.
"""

from __future__ import annotations

import functools

from ...analyzers import explanation
from ...analyzers.priced import price
from ...analyzers.proofs import slope, targets
from ...collectors.running.passes import Plan
from ...collectors.runtimes.gramine import probe_passes
from ...core.delays import LEVELS, Delay, DelayedRun, DelaySeries, DelayTarget, ThreadWork
from ...core.errors import RunError
from ...core.facts import Run
from ...core.units import format_time
from . import run_checks
from .engine.experiment import Arm, Experiment, Measurement
from .engine.runner import Runner, raise_if_all_must_end
from .progress import say, step
from .recording_writer import RecordingWriter

# A target gets this many rounds at least and at most, and between those as many as fit this time.
_FEWEST_ROUNDS = 5
_MOST_ROUNDS = 15
_TIME_FOR_TARGET_S = 45
# The rounds end once the saving's interval reaches no further than the larger of these.
_SHARE_OF_SAVING = 0.05
_SHARE_OF_RUN = 0.015
# Reading the clock takes some tens of nanoseconds, so a shorter delay could not be spent exactly.
_SHORTEST_DELAY_S = 1e-6
# If the line bends, the target is tried once more with this share of the delays.
_NARROWING = 0.5
# Only so many threads of a run are stored. The others have less work, and cannot be the limit.
_MOST_THREADS = 16


def _delayed_run(run: Run, *, with_threads: bool) -> DelayedRun:
    assert run.probe and run.wall_s is not None
    counts = run.probe.whole
    delayed = DelayedRun(wall_s=run.wall_s, events=counts.delayed, spent_s=counts.delay_s)
    if run.load:
        on_sockets = (counts.calls[kind].bytes for kind in ("send", "recv") if kind in counts.calls)
        delayed.work = run.load.requests or sum(on_sockets) or None
    else:
        delayed.fixed_s = sum(run.log.load_times_s[:1])
        if run.teardown and len(run.log.load_times_s) == 1:
            delayed.fixed_s += run.teardown.waited_s
    if with_threads:
        threads = [
            ThreadWork(cpu_s=slot.ticks.total * run.probe.period_s, events=slot.delayed)
            for slot in run.probe.thread_slots
            if slot.slot and not slot.exitless and slot.ticks.total
        ]
        delayed.threads = sorted(threads, key=lambda thread: -thread.cpu_s)[:_MOST_THREADS]
    return delayed


class Prover:
    """Adds the delayed runs to a recording whose other runs have been made."""

    def __init__(
        self,
        plan: Plan,
        *,
        runner: Runner,
        writer: RecordingWriter,
        reference: Run,
        run_s: float,
        timeout_s: float,
    ) -> None:
        """Every run must end as the `reference` did. One without a delay takes about `run_s`."""
        self._plan = plan
        self._runner = runner
        self._writer = writer
        self._reference = reference
        self._run_s = run_s
        self._timeout_s = timeout_s
        if plan.options.repeat:
            self._fewest_rounds = self._most_rounds = max(plan.options.repeat, slope.FEWEST_ROUNDS)
        else:
            affordable = int(_TIME_FOR_TARGET_S / (len(LEVELS) * max(run_s, 1e-3)))
            self._fewest_rounds = _FEWEST_ROUNDS
            self._most_rounds = max(min(affordable, _MOST_ROUNDS), _FEWEST_ROUNDS)

    def prove(self) -> None:
        if reason := self._why_impossible():
            self._writer.warn(f"--prove measured nothing: {reason}.")
            return
        priced = price(self._writer.recording)
        chosen = targets.choose(priced, explanation.explain(priced).advice)
        if not chosen:
            self._writer.warn(
                "--prove measured nothing: it can delay only OCALLs and traps, and those cost "
                "too little of this run."
            )
            return
        least_s = len(chosen) * self._fewest_rounds * len(LEVELS) * self._run_s
        names = "; ".join(map(targets.describe, chosen))
        say(f"Delaying {names}. That takes at least {format_time(least_s)}.")
        for target in chosen:
            cost = targets.price_of(priced, target)
            assert cost
            try:
                self._prove_target(target, cost_s=cost.cpu.value)
            except RunError as error:
                self._writer.warn(
                    f"--prove gave up at a run with {targets.describe(target)} delayed: "
                    f"{error.reason}. {error.remedy}"
                )
                return

    def _why_impossible(self) -> str | None:
        if self._reference.stopped:
            return "the program did not finish, so it has no time that a delay could lengthen"
        return self._plan.probe_problem

    def _prove_target(self, target: DelayTarget, *, cost_s: float) -> None:
        all_series = self._writer.recording.facts.delays
        all_series.append(DelaySeries(target=target))
        self._run_series(all_series[-1], cost_s=cost_s, delay_s=cost_s)
        line = slope.fit(all_series[-1])
        if line and line.bends:
            narrowed = DelaySeries(target=target, was_narrowed=True)
            self._run_series(narrowed, cost_s=cost_s, delay_s=_NARROWING * cost_s)
            if slope.fit(narrowed):
                all_series[-1] = narrowed
        elif not line:
            self._writer.warn(
                f"--prove has no result for {targets.describe(target)}: too few of the further "
                "runs had such events."
            )

    def _run_series(self, series: DelaySeries, *, cost_s: float, delay_s: float) -> None:
        """Adds rounds to the series until its slope is firm. `delay_s` is the longest delay."""
        experiment = Experiment(deadline=self._plan.options.deadline)
        this_round: dict[float, DelayedRun] = {}

        def measure(level: float) -> Measurement:
            delay = Delay(target=series.target, seconds=level * max(delay_s, _SHORTEST_DELAY_S))
            added = f"+ {format_time(delay.seconds)}" if level else "without a delay"
            title = (
                f"[prove {experiment.round_number}/{self._most_rounds}] "
                f"{targets.describe(series.target)} {added}"
            )
            if run := self._run(delay, title=title):
                this_round[level] = _delayed_run(run, with_threads=not level)
            return Measurement.of_wall_time(run.wall_s if run else None)

        def end_round() -> bool:
            if len(this_round) == len(LEVELS):
                series.rounds.append([this_round[level] for level in LEVELS])
            this_round.clear()
            return self._is_settled(series, cost_s=cost_s)

        arms = [
            Arm(name=f"{level:g}", measure=functools.partial(measure, level)) for level in LEVELS
        ]
        experiment.schedule_rounds(arms, rounds=self._most_rounds)
        experiment.run(is_settled=end_round)

    def _is_settled(self, series: DelaySeries, *, cost_s: float) -> bool:
        if len(series.rounds) < self._fewest_rounds:
            return False
        line = slope.fit(series)
        if not line or line.bends:
            return True
        saving = line.critical_events * cost_s
        allowed_s = max(_SHARE_OF_SAVING * saving.value, _SHARE_OF_RUN * line.wall_s)
        return saving.high - saving.value <= allowed_s

    def _run(self, delay: Delay, *, title: str) -> Run | None:
        """Makes one run, and returns it unless its time is unknown. Raises if it did other work."""
        pass_ = probe_passes.with_delay(delay)
        with step(title):
            result = self._runner.run_pass(self._plan, pass_, timeout_s=self._timeout_s)
        raise_if_all_must_end(result)
        problem = run_checks.why_not_comparable(result, self._reference, self._plan, pass_=pass_)
        if problem:
            reason, remedy = problem
            raise RunError(reason=reason, remedy=remedy)
        if result.was_suspended or not result.run.probe or result.run.wall_s is None:
            return None
        return result.run
