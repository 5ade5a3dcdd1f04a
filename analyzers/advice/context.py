"""Gives the rules that make advice one place to ask what a program's overhead is, and where.

The overhead of running in an enclave is split into causes, such as start-up, and each cause into
accounts, such as building the enclave. A charge is an amount of time that is booked to an account,
and the budget holds all charges. A row (`Samples`) is one distinct call stack with the number of
times it was sampled. A culprit is a function that a large share of some time is traced to.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import msgspec

from ..budget import culprits, support
from ..budget.stages import Budget
from ..observations.observed import Observations
from ..observations.samples import Samples, distinct_frames, is_python_interpreter
from ..observations.uses import Account, Charge, Weighted
from ..result import Cause, Culprit

# This selects a part of the overhead: one account, or by a cause's id all the accounts of a cause.
Selector = Account | str

# Advice that promises no saving is given only about a time that reaches both of these. They are a
# judgement of what deserves the reader's attention, and do not depend on the machine.
_MIN_LARGE_SHARE = 0.08
_MIN_LARGE_S = 0.25

_Context = TypeVar("_Context", bound="AdviceContext")


def location_of(culprit: Culprit | None) -> str:
    """Returns words to put into a sentence, such as " in append_log (log.c:41)", or else ""."""
    if culprit is None:
        return ""
    # A C function of Python's interpreter does not tell the user which line to change.
    if is_python_interpreter(culprit.module) and not culprit.module.endswith(".py"):
        return ""
    return f" in {culprits.describe(culprit)}"


def main_culprit_of(seconds_by_stack: Weighted) -> Culprit | None:
    """Returns the function that most of these seconds are traced to, if any can be named."""
    return next(iter(culprits.of(seconds_by_stack)), None)


def total_seconds(seconds_by_stack: Weighted) -> float:
    return sum(seconds for _, seconds in seconds_by_stack)


@dataclass(frozen=True)
class AdviceContext:
    """All that a rule knows about a program. Its methods sum over the selectors they are given."""

    observations: Observations
    budget: Budget
    # These are the causes that are large enough for the report to list, by their ids.
    causes: dict[str, Cause]

    @property
    def has_time_samples(self) -> bool:
        """Whether the enclave's time was sampled. If so, a rule does not advise on suspicion."""
        return bool(self.observations.stacks.time)

    @cached_property
    def languages(self) -> set[str]:
        """The languages, such as "python", "java" or "go", that frames in the stacks belong to."""
        stacks = self.observations.stacks
        frames = distinct_frames([*stacks.time, *stacks.calls])
        return {frame.language for frame in frames if frame.language}

    def seconds(self, *selectors: Selector) -> float:
        """Returns the wall time that is lost. A cause that the report does not list counts as 0."""
        cause_ids = {selector for selector in selectors if isinstance(selector, str)}
        parts = {
            (selector.cause, selector.part)
            for selector in selectors
            if isinstance(selector, Account)
        }
        return sum(
            seconds
            for cause in self.causes.values()
            for part, seconds in cause.parts.items()
            if cause.id in cause_ids or (cause.id, part) in parts
        )

    def without(self: _Context, is_left_out: Callable[[Samples], bool]) -> _Context:
        """Returns the context as it would be if some stacks had cost nothing."""
        charges = []
        all_s: dict[tuple[str, str], float] = defaultdict(float)
        kept_s: dict[tuple[str, str], float] = defaultdict(float)
        for charge in self.budget.charges:
            rows = [(row, weight) for row, weight in charge.rows if not is_left_out(row)]
            weight = total_seconds(charge.rows)
            share = total_seconds(rows) / weight if weight else 1
            seconds = self.budget.wall(charge).value
            all_s[charge.account.cause, charge.account.part] += seconds
            kept_s[charge.account.cause, charge.account.part] += share * seconds
            if share:
                count = None if charge.count is None else share * charge.count
                charges.append(replace(charge, cpu=charge.cpu * share, rows=rows, count=count))
        causes = {}
        for cause in self.causes.values():
            parts = dict(cause.parts)
            for part in parts:
                if all_s[cause.id, part]:
                    parts[part] *= kept_s[cause.id, part] / all_s[cause.id, part]
            causes[cause.id] = msgspec.structs.replace(cause, parts=parts)
        return replace(self, budget=replace(self.budget, charges=charges), causes=causes)

    def is_large(self, seconds: float) -> bool:
        """Says whether a time is worth mentioning, even if no saving can be promised."""
        wall = self.observations.wall
        run_s = wall.value if wall else self.seconds(*self.causes)
        return seconds >= max(_MIN_LARGE_SHARE * run_s, _MIN_LARGE_S)

    def charges(self, *selectors: Selector) -> list[Charge]:
        return [
            charge
            for charge in self.budget.charges
            if charge.account in selectors or charge.account.cause in selectors
        ]

    def rows(self, *selectors: Selector) -> list[Samples]:
        """Returns the stacks that are charged, each once even if it has several charges."""
        rows = (row for charge in self.charges(*selectors) for row, _ in charge.rows)
        return list(dict.fromkeys(rows))

    def seconds_by_stack(self, *selectors: Selector) -> Weighted:
        """Shares out `seconds` among the stacks, and returns each stack with its part."""
        charges = self.charges(*selectors)
        charged_s = sum(self.budget.wall(charge).value for charge in charges)
        listed_s = self.seconds(*selectors)
        if not charged_s or not listed_s:
            return []
        scale = listed_s / charged_s
        return [(row, seconds * scale) for row, seconds in self.budget.by_stack(charges)]

    def seconds_by_function(self, *selectors: Selector) -> dict[str, Weighted]:
        """Groups `seconds_by_stack` by the function in each stack that the user can change.

        The name "" collects the stacks that have no such function. It also takes those of a
        function that was sampled only once, which is too little evidence to name it.
        """
        groups: dict[str, list[tuple[Samples, float]]] = defaultdict(list)
        for selector in selectors:
            for row, seconds in self.seconds_by_stack(selector):
                frame = row.changeable
                groups[frame.function if frame else ""].append((row, seconds))
        for function in list(groups):
            if function and support.rests_on_one_stack(groups[function]):
                groups[""].extend(groups.pop(function))
        return dict(groups)

    def main_culprit(self, *selectors: Selector) -> Culprit | None:
        """Returns the function that most of the time is traced to, if any can be named."""
        return next(iter(culprits.find(self.charges(*selectors))), None)

    def location(self, *selectors: Selector) -> str:
        """Names the main culprit in words such as " in append_log (log.c:41)", or returns ""."""
        return location_of(self.main_culprit(*selectors))

    def event_count(self, *selectors: Selector) -> float:
        """Returns how many events, such as calls or page faults, the time was charged for."""
        return sum(charge.count or 0 for charge in self.charges(*selectors))

    def evidence(self, *selectors: Selector) -> str:
        """Returns the words that justify the largest charge which has any, or else ""."""
        charges = sorted(self.charges(*selectors), key=lambda charge: -charge.cpu.value)
        return next((charge.evidence for charge in charges if charge.evidence), "")
