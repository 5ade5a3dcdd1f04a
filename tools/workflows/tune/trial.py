"""One trial of `tune`: a changed manifest runs in turn with the best one so far, until one wins.

A *variant* is the user's manifest with some keys changed, and an *attempt* is one run of a variant.
"""

from __future__ import annotations

from ....analyzers.runtimes.gramine import tuning
from ....analyzers.runtimes.gramine.tuning import Trial
from ....core.compare import TimeComparison
from ..engine.experiment import Arm, Experiment, Measurement
from .variant import Attempt, TuningContext, Variant

# A run is taken to hang after this many times as long as a good one took, and so long more.
_HANG_RATIO = 3
_HANG_S = 3
# A manifest counts as broken after this many failures in a row. A single one may be chance.
_FAILURES_OF_A_BROKEN_MANIFEST = 2


def _hang_limit_s(good: Attempt) -> float:
    return _HANG_RATIO * good.whole_s + _HANG_S


class BestSoFar:
    """The best manifest that has been found, and how its latest runs went."""

    def __init__(self, context: TuningContext, variant: Variant) -> None:
        self._context = context
        self.variant = variant
        self.latest = Attempt(wall_s=0, whole_s=0)
        self._failures_in_a_row = 0

    @property
    def is_broken(self) -> bool:
        return self._failures_in_a_row >= _FAILURES_OF_A_BROKEN_MANIFEST

    @property
    def rival_timeout_s(self) -> float:
        """After this long, a run of another manifest is cut off."""
        return self._context.timeout_s if self.latest.failure else _hang_limit_s(self.latest)

    def run(self, timeout_s: float) -> Attempt:
        self.note(self.variant.run(timeout_s))
        return self.latest

    def note(self, attempt: Attempt) -> None:
        """Takes a run of this manifest. If it succeeded, its outputs are right by definition."""
        self.latest = attempt
        if attempt.failure:
            self._failures_in_a_row += 1
        else:
            self._failures_in_a_row = 0
            self._context.expected_outputs.learn(attempt.digests)


class TrialRun:
    """Runs a trial, and fills in its outcome, its reason and its number of runs."""

    def __init__(
        self, trial: Trial, *, challenger: Variant, best: BestSoFar, context: TuningContext
    ) -> None:
        self._trial = trial
        self._challenger = challenger
        self._best = best
        self._context = context
        self._experiment = Experiment()
        self._challenger_arm = Arm(name="challenger", measure=self._measure_challenger)
        self._best_arm = Arm(name="best", measure=self._measure_best)
        self.attempts: list[Attempt] = []  # of the challenger
        self.challenger_failed = False
        self.is_rescue = False  # The challenger works, and the best manifest does not.

    def run(self) -> None:
        arms = [self._challenger_arm, self._best_arm]
        self._experiment.schedule_rounds(arms, rounds=tuning.MOST_ROUNDS)
        self._experiment.run(is_settled=self._is_decided)

    @property
    def comparison(self) -> TimeComparison:
        """The challenger's times so far, against those of the best manifest."""
        return self._experiment.compare(before=self._best_arm, after=self._challenger_arm)

    def _measure_challenger(self) -> Measurement:
        attempt = self._challenger.run(self._best.rival_timeout_s)
        self.attempts.append(attempt)
        self._trial.runs += 1
        if failure := attempt.failure or self._changed_output(attempt):
            self._trial.reason = failure
            self.challenger_failed = True
            self._experiment.cancel_rounds()
            return Measurement()
        return Measurement.of_wall_time(attempt.wall_s)

    def _changed_output(self, attempt: Attempt) -> str | None:
        expected = self._context.expected_outputs
        if expected.first_difference(attempt.digests) and not self._best.latest.failure:
            # Output that holds the time of day can look steady at first, so the best runs again.
            self._best.run(self._context.timeout_s)
        name = expected.first_difference(attempt.digests)
        return f"it changed {name}" if name else None

    def _measure_best(self) -> Measurement:
        if self._best.is_broken:
            return Measurement()
        if self._best.latest.hung:  # It has had the full time once, and need not have it again.
            attempt = self._best.run(_hang_limit_s(self.attempts[-1]))
        else:
            attempt = self._best.run(self._context.timeout_s)
        return Measurement.of_wall_time(None if attempt.failure else attempt.wall_s)

    def _is_decided(self) -> bool:
        trial = self._trial
        if self.challenger_failed:
            return True
        if self._best.is_broken and len(self.attempts) >= tuning.FEWEST_ROUNDS:
            ending = "hung" if self._best.latest.hung else self._best.latest.failure
            trial.outcome = "kept"
            trial.reason = f"it works, where the program {ending}"
            self.is_rescue = True
            return True
        decision = tuning.decide(
            before=self._experiment.seconds(self._best_arm),
            after=self._experiment.seconds(self._challenger_arm),
        )
        if decision:
            trial.outcome, trial.reason = decision
        return decision is not None
