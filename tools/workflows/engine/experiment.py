"""Runs the arms of an experiment in turn, round after round, until the answer is settled.

An *arm* is one way to run a program, such as natively, or in an enclave with some setting changed.
A *round* is one run of each arm. The order rotates from round to round, so that a machine whose
speed drifts favours none of them.
"""

from __future__ import annotations

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from ....core.compare import TimeComparison, compare_times
from ....core.statistics import CONFIDENCE

T = TypeVar("T")

# The name of the timing that most arms give: how long the whole run took.
WALL = "wall"


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """What one run of an arm gave. A run that failed gives no timings."""

    # The seconds that were measured, by what was timed. One run can time several things, and each
    # of them several times.
    seconds: Mapping[str, Sequence[float]] = field(default_factory=dict)

    @classmethod
    def of_wall_time(cls, wall_s: float | None) -> Measurement:
        return cls() if wall_s is None else cls(seconds={WALL: [wall_s]})


@dataclass(frozen=True, kw_only=True, eq=False)
class Arm:
    name: str
    measure: Callable[[], Measurement]  # makes one run


class _ScheduledRun(NamedTuple):
    arm: Arm
    round_number: int | None  # counted from 1, and None for a run that belongs to no round


def rotating_rounds(items: Sequence[T], rounds: int) -> Iterator[list[T]]:
    """Yields the items once for each round, beginning one item later each time."""
    for number in range(rounds if items else 0):
        start = number % len(items)
        yield [*items[start:], *items[:start]]


class Experiment:
    """Holds the runs that are still to be made, and the measurements of those that were.

    While it runs, an arm or the test of being settled may change what is still to come.
    """

    def __init__(self, *, deadline: float = math.inf) -> None:
        """No run is begun after the `deadline`, which is on the monotonic clock."""
        self._deadline = deadline
        self._queue: list[_ScheduledRun] = []
        self._measurements: dict[Arm, list[Measurement]] = defaultdict(list)
        self.round_number = 0  # of the latest run that belonged to a round

    @property
    def pending(self) -> list[Arm]:
        """Lists the arm of each run that is still to be made, in order."""
        return [scheduled.arm for scheduled in self._queue]

    @property
    def next_round(self) -> int | None:
        """The number of the earliest round that still has a run to be made."""
        return next(filter(None, (scheduled.round_number for scheduled in self._queue)), None)

    def schedule_rounds(self, arms: Sequence[Arm], *, rounds: int) -> None:
        """Adds up to this many rounds. Fewer are run if the experiment is settled sooner."""
        for number, order in enumerate(rotating_rounds(arms, rounds), start=1):
            self._queue += [_ScheduledRun(arm=arm, round_number=number) for arm in order]

    def schedule_once(self, arms: Sequence[Arm], *, after_round: int | None = None) -> None:
        """Adds one run of each arm, which is made even if the experiment is settled before it.

        The runs come after the round of that number, which is 0 for next and None for last.
        """
        position = len(self._queue)
        if after_round is not None:
            numbers = [scheduled.round_number for scheduled in self._queue]
            position = sum(number is not None and number <= after_round for number in numbers)
        self._queue[position:position] = [_ScheduledRun(arm=arm, round_number=None) for arm in arms]

    def cancel(self, arm: Arm) -> None:
        """Cancels every run of an arm that is still to be made."""
        self._queue = [scheduled for scheduled in self._queue if scheduled.arm is not arm]

    def cancel_next_run(self, arm: Arm) -> None:
        """Cancels one run of an arm, in place of which an earlier run is to count."""
        del self._queue[self.pending.index(arm)]

    def cancel_rounds(self) -> None:
        self._queue = [scheduled for scheduled in self._queue if scheduled.round_number is None]

    def run_now(self, arm: Arm) -> Measurement:
        """Makes one run outside the schedule, and keeps its measurement like any other."""
        measurement = arm.measure()
        self._measurements[arm].append(measurement)
        return measurement

    def run(
        self,
        *,
        is_settled: Callable[[], bool] = lambda: False,
        before_each_run: Callable[[], object] = lambda: None,
    ) -> None:
        """Makes the scheduled runs. After each round, `is_settled` can spare the later rounds."""
        for _ in self.rounds(is_settled=is_settled, before_each_run=before_each_run):
            pass

    def rounds(
        self, *, is_settled: Callable[[], bool], before_each_run: Callable[[], object]
    ) -> Iterator[None]:
        """Does the same as `run`, but pauses after each round, so that others can take turns."""
        before_each_run()
        while self._queue and time.monotonic() < self._deadline:
            arm, round_number = self._queue.pop(0)
            self.round_number = round_number or self.round_number
            self.run_now(arm)
            round_goes_on = any(other.round_number == round_number for other in self._queue)
            ends_round = bool(round_number) and not round_goes_on
            if ends_round and is_settled():
                self.cancel_rounds()
            before_each_run()
            if ends_round:
                yield

    def timings(self, arm: Arm) -> dict[str, list[float]]:
        """Returns all the seconds that an arm has measured, by what was timed."""
        timings: dict[str, list[float]] = {}
        for measurement in self._measurements[arm]:
            for timed, seconds in measurement.seconds.items():
                timings.setdefault(timed, []).extend(seconds)
        return timings

    def seconds(self, arm: Arm, timed: str = WALL) -> list[float]:
        return self.timings(arm).get(timed, [])

    def compare(
        self, *, before: Arm, after: Arm, timed: str = WALL, confidence: float = CONFIDENCE
    ) -> TimeComparison:
        return compare_times(
            before=self.seconds(before, timed),
            after=self.seconds(after, timed),
            confidence=confidence,
        )
