"""What a rule may ask about the program."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

from ..budget import culprits, support
from ..budget.stages import Budget
from ..observations.observed import Observations
from ..observations.samples import Samples, distinct_frames, is_python_interpreter
from ..observations.uses import Account, Charge, Weighted
from ..result import Cause, Culprit

Wanted = Account | str  # one account, or the id of a cause for all of its accounts
_LARGE_SHARE, _LARGE_S = 0.08, 0.25


def place(culprit: Culprit | None) -> str:
    useful = culprit and (
        culprit.module.endswith(".py") or not is_python_interpreter(culprit.module)
    )
    return f" in {culprits.describe(culprit)}" if culprit and useful else ""


def total(shares: Weighted) -> float:
    return sum(seconds for _, seconds in shares)


@dataclass(frozen=True)
class AdviceContext:
    observations: Observations
    budget: Budget
    causes: dict[str, Cause]

    @property
    def profiled(self) -> bool:
        """With samples at hand, a mere suspicion is no advice."""
        return bool(self.observations.stacks.time)

    @cached_property
    def languages(self) -> set[str]:
        frames = distinct_frames([*self.observations.stacks.time, *self.observations.stacks.calls])
        return {frame.language for frame in frames if frame.language}

    def seconds(self, *wanted: Wanted) -> float:
        """Of the causes that are listed."""
        return sum(
            seconds
            for cause in self.causes.values()
            for part, seconds in cause.parts.items()
            if any(one == cause.id or one[:2] == (cause.id, part) for one in wanted)
        )

    def is_large(self, seconds: float) -> bool:
        """Enough to be worth a word, where no saving can be promised."""
        run_s = (
            self.observations.wall.value if self.observations.wall else self.seconds(*self.causes)
        )
        return seconds >= max(_LARGE_SHARE * run_s, _LARGE_S)

    def charges(self, *wanted: Wanted) -> list[Charge]:
        return [c for c in self.budget.charges if c.account in wanted or c.account.cause in wanted]

    def stacks(self, *wanted: Wanted) -> list[Samples]:
        """Each once, though several charges may be for it."""
        return list({id(row): row for one in self.charges(*wanted) for row, _ in one.rows}.values())

    def shares(self, *wanted: Wanted) -> Weighted:
        """Their seconds, by stack."""
        found = self.budget.by_stack(self.charges(*wanted))
        whole_s = sum(self.budget.wall(charge).value for charge in self.charges(*wanted))
        scale = self.seconds(*wanted) / whole_s if whole_s else 0
        return [(row, seconds * scale) for row, seconds in found if scale]

    def by_function(self, *wanted: Wanted) -> dict[str, Weighted]:
        """By the one that the user can change, or else under the empty name. So is a function
        that was seen in one stack."""
        found: dict[str, list[tuple[Samples, float]]] = defaultdict(list)
        for row, seconds in (part for one in wanted for part in self.shares(one)):
            found[frame.function if (frame := row.changeable) else ""].append((row, seconds))
        for function in [name for name in found if name]:
            if support.rests_on_one_stack(found[function]):
                found[""].extend(found.pop(function))
        return dict(found)

    def culprit(self, *wanted: Wanted) -> Culprit | None:
        return next(iter(culprits.find(self.charges(*wanted))), None)

    def where(self, *wanted: Wanted) -> str:
        """` in append_log (log.c:41)`, or nothing."""
        return place(self.culprit(*wanted))

    def events(self, *wanted: Wanted) -> float:
        return sum(charge.count or 0 for charge in self.charges(*wanted))

    def because(self, *wanted: Wanted) -> str:
        charges = sorted(self.charges(*wanted), key=lambda charge: -charge.cpu.value)
        return next((charge.evidence for charge in charges if charge.evidence), "")
