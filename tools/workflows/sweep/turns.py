"""Lets the points of a sweep take turns, so that a slow spell of the machine falls on all of them.

Each point is an arm of one experiment. In its *turn* it makes one round of its own timed runs, such
as one in the enclave and one native. A last turn makes whatever runs remain.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import time
from collections.abc import Sequence

from ....analyzers.observations import outcome
from ....collectors.running.passes import Plan
from ....core.errors import RunError, SgxprofError
from ....core.statistics import average
from ..engine.experiment import Arm, Experiment, Measurement
from ..progress import say, step, without_repeats
from .folder import SweepFolder
from .grid import GridPoint
from .plans import PointPlanner
from .point_recorder import PointRecorder

_SHOWN_LINES = 3  # from the end of a failed point's standard error
# Gramine lists a manifest's insecure settings between two rows of dashes.
_END_OF_BANNER = "-" * 100 + "\n"


def reason_of(error: SgxprofError) -> str:
    """Returns an error's text without a tool's own message, which may quote a secret."""
    if isinstance(error, RunError):
        return f"A run could not be made: {error.reason}. {error.remedy}"
    return str(error)


class PointInTurn:
    def __init__(self, point: GridPoint, *, plan: Plan, recorder: PointRecorder) -> None:
        self.point = point
        self.plan = plan
        self.recorder = recorder
        self.rounds = recorder.rounds()


class Turns:
    def __init__(
        self, points: Sequence[PointInTurn], *, planner: PointPlanner, folder: SweepFolder
    ) -> None:
        self._planner = planner
        self._folder = folder
        self._experiment = Experiment()
        self._arms = {
            item: Arm(name=item.point.title, measure=functools.partial(self._take_turn, item))
            for item in points
        }
        # The total stays the same. When a point ends early, the counter skips its remaining turns.
        self._all_turns = 0
        self._notes: set[str] = set()  # Most notes hold for every point, and are shown once.

    def run(self, *, rounds: int) -> None:
        self._experiment.schedule_rounds(list(self._arms.values()), rounds=rounds)
        for item, arm in self._arms.items():
            # A point that was interrupted needs a last turn, however many rounds it has had.
            for _ in range(min(item.recorder.earlier_rounds, rounds - 1)):
                self._experiment.cancel_next_run(arm)
        self._all_turns = len(self._experiment.pending)
        with contextlib.ExitStack() as stack:
            for item in self._arms:
                stack.callback(item.rounds.close)
            stack.callback(self._folder.save)
            self._experiment.run()

    def _expected_s(self) -> dict[Arm, float]:
        """Estimates each point's turn by its earlier ones, or else by those of the other points."""
        known = {
            arm: average(seconds)
            for arm in self._arms.values()
            if (seconds := self._experiment.seconds(arm))
        }
        if not known:
            return {}
        return dict.fromkeys(self._arms.values(), average(list(known.values()))) | known

    def _take_turn(self, item: PointInTurn) -> Measurement:
        arm, pending = self._arms[item], self._experiment.pending
        expected_s = self._expected_s()
        title = f"[{self._all_turns - len(pending)}/{self._all_turns}] {arm.name}"
        later_s = sum(expected_s.get(other, 0) for other in pending)
        started = time.monotonic()
        self._planner.turn_to(item.plan)
        try:
            with (
                step(title, expected_s=expected_s.get(arm), later_s=later_s),
                without_repeats(self._notes),
            ):
                has_ended = self._advance(item, to_the_end=arm not in pending)
        except SgxprofError as error:
            has_ended = True
            self._folder.state.failures[item.point.number] = reason_of(error)
            self._say_failure(item, str(error))
        else:
            facts = item.recorder.recording.facts
            if has_ended and (symptom := outcome.of_recording(facts)):
                self._say_failure(item, symptom.text)
        if has_ended:
            self._experiment.cancel(arm)
        self._folder.save()
        return Measurement.of_wall_time(time.monotonic() - started)

    @staticmethod
    def _advance(item: PointInTurn, *, to_the_end: bool) -> bool:
        """Makes the point's next round, or all that remain. Says whether its recording is done."""
        rounds = item.rounds if to_the_end else itertools.islice(item.rounds, 1)
        has_paused = bool(list(rounds))
        return to_the_end or not has_paused

    @staticmethod
    def _say_failure(item: PointInTurn, reason: str) -> None:
        say(f"{item.point.title} failed. {reason}")
        after_banner = item.recorder.first_errors.rpartition(_END_OF_BANNER)[2]
        lines = [line for line in after_banner.splitlines() if line.strip()]
        if lines:
            say("  Its last words, which are not stored:")
            say(*(f"  | {line}" for line in lines[-_SHOWN_LINES:]))
