"""Follows whether the program that is being recorded has failed, and has the cause looked for."""

import signal

from ...analyzers.observations import outcome
from ...collectors.host import free_memory
from ...collectors.running.execution import RunResult
from ...collectors.runtimes.gramine import refusals
from ...core.facts import Run
from ...core.notes import failed_run
from . import diagnosis
from .engine.runner import Runner
from .plan import Plan
from .recording_writer import RecordingWriter
from .run_lengths import duration_s


class ProgramFailure:
    """It must be made before the first run, since it counts Linux's kills for memory from then."""

    def __init__(self, plan: Plan, writer: RecordingWriter) -> None:
        self._plan = plan
        self._writer = writer
        self._first: Run | None = None
        self._kills_before = free_memory.kill_count()
        self._was_killed_for_memory = False
        self._did_not_fit = False  # The enclave was too small for Gramine to load the program.

    def note_first_run(self, result: RunResult) -> None:
        run = self._first = result.run
        self._did_not_fit = refusals.may_be_too_small(result.log_text)
        status = run.server_failure.status if run.server_failure else run.status
        self._was_killed_for_memory = (
            status == 128 + signal.SIGKILL and free_memory.kill_count() > self._kills_before
        )

    @property
    def has_happened(self) -> bool:
        """Whether the runs so far show that the program does not do its job."""
        facts = self._writer.recording.facts
        expected = outcome.Expectation.of(facts)
        return any(outcome.of_run(run, expected) for run in outcome.own_runs(facts))

    @property
    def leaves_nothing_to_measure(self) -> bool:
        """Whether the first run ended so early that no other pass would have work to measure."""
        first = self._first
        if not first or not self.has_happened:
            return False
        if self._was_killed_for_memory or self._did_not_fit:
            return True
        if outcome.has_unfinished_load(first):
            # Unless it has said why, stacks show where it hangs.
            return outcome.shows_shortage(first)
        return first.server_failure is not None or first.status in refusals.NOT_STARTED

    def diagnose(self, runner: Runner) -> RunResult | None:
        """Puts the cause of a failure into the recording. Returns a run to keep, if one showed it."""
        facts, first = self._writer.recording.facts, self._first
        if not first or not self.has_happened:
            return None
        # A load may only be slow or endless, and no mend would then let a copy finish.
        if outcome.has_unfinished_load(first) and not outcome.shows_shortage(first):
            return None
        expected = outcome.Expectation.of(facts)
        if first.status and not first.server_failure and not expected.allows(first.status):
            self._writer.recording.warn(failed_run(first.status, self._plan.target.failure_hint))
        if self._was_killed_for_memory:
            facts.diagnosis = diagnosis.host_killed_it(in_enclave=self._plan.target.needs_sgx)
            return None
        findings = diagnosis.find_cause(
            self._plan, runner, expected=expected, run_s=duration_s(first)
        )
        facts.diagnosis = findings.diagnosis
        if not findings.post_mortem and findings.diagnosis and not findings.diagnosis.shortage:
            self._forget_harmless_refusals()
        return findings.post_mortem

    def _forget_harmless_refusals(self) -> None:
        """--memory takes any refusal in a failed run for its cause. The diagnosis knows better."""
        recording = self._writer.recording
        profile, run_index = recording.memory_profile(), recording.facts.memory
        if not profile or run_index is None:
            return
        for process in profile.processes:
            process.refused = None
        recording.add_memory_profile(profile, run_index)
