"""The search of `tune`: which changes to a Gramine manifest are tried, and in what order.

The program is recorded, and each piece of advice about the manifest becomes a *candidate*. A *trial*
runs a candidate against the best manifest so far. The recording may also suggest libraries, exitless
workers or pinning. Once a change is kept, the program is recorded again, since curing one cause can
uncover the next.
"""

from __future__ import annotations

import itertools
import time
from dataclasses import replace
from pathlib import Path

from ....analyzers import explain
from ....analyzers.result import Explanation
from ....analyzers.runtimes.gramine import suggestions, tuning
from ....analyzers.runtimes.gramine.adjustments import Adjustments
from ....analyzers.runtimes.gramine.suggestions import Equipment
from ....analyzers.runtimes.gramine.tuning import EXITLESS, SIZE, Candidate, Trial, Tuning
from ....collectors.runtimes.gramine import refusals
from ....core import notes
from ....core.compare import TimeComparison
from ....core.errors import SgxprofError
from ....core.statistics import typical
from ....core.units import MIB, manifest_size, parse_size
from ....manifests.keys import Version
from ....manifests.manifest import Manifest
from ..progress import say, step
from .evidence import record_best
from .trial import BestSoFar, TrialRun
from .variant import OutOfTime, TuningContext, Variant, learn_expectation

_SMALLEST_ENCLAVE_BYTES = 16 * MIB  # Gramine itself needs half of this.
_OUT_OF_TIME = "the time budget ran out"


class Search:
    def __init__(
        self,
        context: TuningContext,
        result: Tuning,
        *,
        version: Version,
        allow_insecure: bool,
        equipment: Equipment,
    ) -> None:
        """Fills in `result` as it goes. `version` is that of Gramine."""
        self._context = context
        self._result = result
        self._version = version
        self._allow_insecure = allow_insecure
        self._equipment = equipment
        self._best = BestSoFar(context, Variant(context, Adjustments()))
        self._original = self.best_manifest
        self._queue: list[Candidate] = []
        self._inconclusive: list[tuple[Candidate, Trial]] = []
        self._given_second_trial: list[list[str]] = []
        self._recording_numbers = itertools.count(1)

    @property
    def best_manifest(self) -> Manifest:
        return self._best.variant.manifest

    @property
    def _kept(self) -> Adjustments:
        return self._best.variant.adjustments

    def start(self) -> None:
        """Runs the unchanged manifest once, and raises unless it can be worked on."""
        with step("Running the manifest as it is"):
            try:
                attempt = self._best.run(self._context.timeout_s)
                may_be_normal = attempt.failure and not (attempt.hung or attempt.failed_check)
                if may_be_normal and learn_expectation(self._context):
                    attempt = self._best.run(self._context.timeout_s)
            except OutOfTime:
                message = "The first run outlasted the time budget. Raise --budget."
                raise SgxprofError(message) from None
        if not attempt.failure:
            self._result.before_s = self._result.after_s = attempt.wall_s
        elif attempt.failed_check:
            raise SgxprofError(
                f"{attempt.failure} on the unchanged manifest. Make it pass there first."
            )
        elif not attempt.hung and (remedy := refusals.diagnose(attempt.log_text, None)):
            raise SgxprofError(f"The program did not start, so nothing was tuned. {remedy}")

    def run(self, first_recording: Path) -> None:
        """Tries candidates until none is left or the time is up."""
        try:
            self._plan_trials(first_recording)
            while self._queue:
                was_kept = self._consider(self._queue[0])
                self._queue.pop(0)
                if was_kept:
                    self._plan_trials(None)
            self._result.complete = True
        except OutOfTime:
            self._skip_the_rest(_OUT_OF_TIME)
        except KeyboardInterrupt:
            self._skip_the_rest("interrupted")
            raise

    def _skip_the_rest(self, reason: str) -> None:
        self._result.warnings.append(f"The search is not complete: {reason}.")
        for candidate in filter(self._is_new, self._queue):
            self._add_trial(candidate.as_trial(outcome="skipped", reason=reason))

    def _record(self, folder: Path | None) -> Explanation:
        """Records and explains the best manifest. Without a folder, the recording is not kept."""
        scratch = (
            self._context.runner.workspace.folder / f"recording{next(self._recording_numbers)}"
        )
        recording = record_best(
            self._best, context=self._context, folder=folder or scratch, is_for_user=bool(folder)
        )
        if folder:
            self._result.warnings += notes.of_kind(recording.facts.warnings, "emulated_hardware")
        return explain(recording)

    def _plan_trials(self, folder: Path | None) -> None:
        """Fills the queue from a new recording. Older advice is still tried, with no estimate."""
        if time.monotonic() > self._context.deadline:
            raise OutOfTime
        manifest = self.best_manifest
        program_fails = bool(self._best.latest.failure)
        fresh: list[Candidate] = []
        try:
            self._explanation = self._record(folder)
            fresh += tuning.advised(self._explanation)
        except SgxprofError:
            # A server that is never ready in time cannot be recorded, and may yet be rescued.
            if not program_fails:
                raise
        if program_fails:
            failed = self._explanation.failed if self._explanation else None
            if failed:
                self._result.failed = failed
            if failed and failed.confirmed and (failed.add or not failed.set):
                # Which files an enclave trusts, and which calls it mocks, is the user's to decide.
                self._queue = []
                return
            if failed and failed.shortage and not failed.set:
                # The host ran out, or the program leaks. A larger enclave would make either worse.
                self._queue = []
                return
            fresh += tuning.rescues(manifest, self._version)
            self._set_queue([replace(candidate, predicted_s=None) for candidate in fresh])
            return
        # The peak may be unknown or too high, and some programs take what memory they find. So a
        # smaller size is tried even if none is advised.
        is_size_advised = any(SIZE in candidate.changes for candidate in fresh)
        if not is_size_advised and self._does_size_cost_time():
            # The size is searched for later.
            fresh.append(Candidate(id="enclave_size", changes={}))
        fresh += tuning.general_suggestions(manifest)
        fresh += suggestions.suggest(self._explanation, manifest, self._equipment)
        superseded = {"enclave_size", *(candidate.id for candidate in fresh)}
        older = [
            replace(candidate, predicted_s=None)
            for candidate in self._queue
            if candidate.id not in superseded
        ]
        self._set_queue([*fresh, *older])

    def _does_size_cost_time(self) -> bool:
        """A server's time has no start in it, so there only the forks under its load count."""
        if self.best_manifest.edmm:
            return False
        has_forks = any(cause.id == "fork" for cause in self._explanation.causes)
        return has_forks or not self._context.plan.options.serving

    def _set_queue(self, candidates: list[Candidate]) -> None:
        """Changes with smaller drawbacks go first, so a larger is taken only for a further gain."""
        manifest = self.best_manifest
        self._queue = sorted(candidates, key=lambda candidate: tuning.price(candidate, manifest))

    def _is_new(self, candidate: Candidate) -> bool:
        """Says that a change is untried, not in force, and does not undo one that was kept."""
        changes, kept = candidate.changes, self._kept.changes
        undoes = any(
            isinstance(value, bool) and kept.get(key) is (not value)
            for key, value in changes.items()
        )
        if kept.get(EXITLESS) and changes.get(EXITLESS) == 0:
            undoes = True
        differs = any(self.best_manifest.find(key) != value for key, value in changes.items())
        if candidate.preload or candidate.cpus:
            differs = self._kept.plus(candidate) != self._kept
        was_tried = any(trial.lines == candidate.lines for trial in self._result.trials)
        return differs and (candidate.is_second_trial or not was_tried) and not undoes

    def _consider(self, candidate: Candidate) -> bool:
        """Gives a candidate its trial if it may have one, and returns whether it was kept."""
        if candidate.id == "enclave_size" and not candidate.changes:
            candidate = self._search_for_size()
        if not self._is_new(candidate):
            return False
        mistake = self._mistake(candidate)
        objection = tuning.objection(
            candidate, self.best_manifest, allow_insecure=self._allow_insecure
        )
        if reason := mistake or objection:
            trial = candidate.as_trial(outcome="skipped", reason=reason)
        else:
            with step(f"Trying {', '.join(candidate.lines)}"):
                trial = self._run_trial(candidate)
        self._add_trial(trial)
        self._inconclusive = [
            (other, its_trial)
            for other, its_trial in self._inconclusive
            if other.lines != candidate.lines
        ]
        if trial.inconclusive:
            self._inconclusive.append((candidate, trial))
        did_no_harm = trial.reason in (tuning.NO_GAIN, tuning.INCONCLUSIVE)
        was_harmful = mistake or (trial.outcome == "rejected" and not did_no_harm)
        if was_harmful and candidate.preload:
            self._try_in_original_size(candidate)
        elif was_harmful and candidate.changes.keys() == {SIZE}:
            self._try_next_size_after(candidate)
        return trial.outcome == "kept"

    def _try_next_size_after(self, too_small: Candidate) -> None:
        size_bytes = 2 * parse_size(too_small.changes[SIZE])
        if size_bytes < self.best_manifest.enclave_bytes:
            self._queue.insert(1, tuning.resized(self._explanation, self.best_manifest, size_bytes))

    def _try_in_original_size(self, candidate: Candidate) -> None:
        """A library may have done badly only because the enclave was shrunk to fit without it."""
        size_bytes = self._original.enclave_bytes
        if not candidate.changes and self.best_manifest.enclave_bytes < size_bytes:
            self._queue.insert(1, replace(candidate, changes={SIZE: manifest_size(size_bytes)}))

    def _mistake(self, candidate: Candidate) -> str | None:
        return tuning.new_mistake(candidate, self.best_manifest, self._version)

    def _add_trial(self, trial: Trial) -> None:
        self._result.trials.append(trial)
        self._result.inconclusive = bool(tuning.unsettled(self._result.trials))
        say(f"  {trial.id} {trial.label}: {trial.reason}")

    def _search_for_size(self) -> Candidate:
        """Bisects the powers of two for the smallest enclave that works, and doubles that."""
        manifest = self.best_manifest
        failing_power = _SMALLEST_ENCLAVE_BYTES.bit_length() - 2
        working_power = manifest.enclave_bytes.bit_length() - 1
        while working_power - failing_power > 1:
            middle = (failing_power + working_power) // 2
            if self._runs_in(manifest_size(2**middle)):
                working_power = middle
            else:
                failing_power = middle
        size_bytes = min(2 * 2**working_power, manifest.enclave_bytes)
        return tuning.resized(self._explanation, manifest, size_bytes)

    def _runs_in(self, size: str) -> bool:
        candidate = Candidate(id="enclave_size", changes={SIZE: size})
        if self._mistake(candidate):
            return False
        with step(f"Checking whether it runs in {size}"):
            variant = Variant(self._context, self._kept.plus(candidate))
            attempt = variant.run(self._best.rival_timeout_s)
        changed_output = self._context.expected_outputs.first_difference(attempt.digests)
        return not attempt.failure and not changed_output

    def _run_trial(self, candidate: Candidate) -> Trial:
        challenger = Variant(self._context, self._kept.plus(candidate))
        trial = candidate.as_trial(outcome="rejected", reason=tuning.INCONCLUSIVE)
        trial_run = TrialRun(trial, challenger=challenger, best=self._best, context=self._context)
        try:
            trial_run.run()
        except OutOfTime:
            trial.outcome = "skipped"
            trial.reason = _OUT_OF_TIME
            self._note_gain(
                trial, trial_run.comparison
            )  # What was measured is still worth showing.
            self._add_trial(trial)
            raise
        comparison = trial_run.comparison
        if trial_run.challenger_failed:
            return trial
        trial.inconclusive = trial.reason == tuning.INCONCLUSIVE
        if self._kept == Adjustments():
            has_time = comparison.before and not trial_run.is_rescue
            self._result.before_s = typical(comparison.before) if has_time else None
        if trial_run.is_rescue:
            trial.predicted_s = None
        else:
            self._note_gain(trial, comparison)
        if trial.outcome == "kept":
            self._defer_to_cheaper_rival(candidate, trial)
        if trial.outcome == "kept":
            self._best = BestSoFar(self._context, challenger)
            for attempt in trial_run.attempts:
                self._best.note(attempt)
            self._result.set = self._kept.new_values(self._original)
            self._result.add = self._kept.new_entries(self._original)
            self._result.cpus = list(self._kept.cpus)
            self._result.after_s = typical(comparison.after)
        return trial

    def _note_gain(self, trial: Trial, comparison: TimeComparison) -> None:
        if ratio := comparison.ratio:
            best_s = self._result.after_s = typical(comparison.before)
            trial.measured_s = best_s * (1 - ratio.value)
            trial.low_s = best_s * (1 - ratio.high)
            trial.high_s = best_s * (1 - ratio.low)

    def _defer_to_cheaper_rival(self, candidate: Candidate, trial: Trial) -> None:
        """Rejects a faster change while one with smaller drawbacks may be as good.

        Both then get a second trial.
        """
        rival = tuning.cheaper_rival(candidate, trial, self._inconclusive, self.best_manifest)
        if not rival:
            return
        trial.outcome = "rejected"
        trial.reason = f"faster, but {rival.id} measured about as well, and has a smaller price"
        if rival.lines not in self._given_second_trial:
            self._given_second_trial.append(rival.lines)
            self._queue[1:1] = [replace(both, is_second_trial=True) for both in (rival, candidate)]
