"""What a cause of overhead consists of. It has only the parts that it needs."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from ..observations.observed import Observations
from ..observations.samples import Samples
from ..observations.uses import Account, Charge, Claims, Use
from ..result import Unjudged


@dataclass(frozen=True)
class CauseDefinition:
    id: str
    # The account that a stack belongs to. Its OCALLs and its samples are charged to that.
    claim: Callable[[Samples, Observations], Account | None] | None = None
    # What it can size by counting.
    uses: Callable[[Observations, Claims], Iterable[Use]] | None = None
    # Whether the evidence leaves it open. By default it does where there are no samples of time.
    unjudged: Callable[[Observations], Unjudged | None] | None = None
    # All the charges again, with those that it has to correct replaced.
    adjust: Callable[[list[Charge], Observations], list[Charge]] | None = None

    def left_open(self, seen: Observations) -> Unjudged | None:
        if self.id in seen.findings.verdicts:
            return seen.findings.verdicts[self.id]
        if self.unjudged:
            return self.unjudged(seen)
        return None if seen.stacks.time else seen.unjudged(self.id)
