"""Defines how a cause of overhead, such as start-up or paging, takes part in the budget.

The budget attributes seconds to accounts, each of which is one part of one cause. A cause gets its
seconds from the sampled stacks that it claims, and from the events that it counts.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from ..observations.observed import Observations
from ..observations.samples import Samples
from ..observations.uses import Account, Charge, Claims, Use
from ..result import Unjudged


@dataclass(frozen=True)
class CauseDefinition:
    """A cause's id and its functions. It has only the functions that it needs."""

    id: str
    # Returns the account of a stack that belongs to this cause, and None for any other stack. The
    # stack's time and its calls out of the enclave are charged to that account.
    claim: Callable[[Samples, Observations], Account | None] | None = None
    # Returns the events that the cause can count, which are then priced by their unit costs.
    uses: Callable[[Observations, Claims], Iterable[Use]] | None = None
    # Returns an `Unjudged` if the evidence cannot size the cause. Without this function, that is so
    # whenever there are no samples of time.
    unjudged: Callable[[Observations], Unjudged | None] | None = None
    # Takes the finished charges of all causes, and returns them with its corrections.
    adjust: Callable[[list[Charge], Observations], list[Charge]] | None = None

    def left_open(self, observations: Observations) -> Unjudged | None:
        """Return what to record in order to size this cause, or None if the evidence suffices."""
        # The runtime's model overrides the cause's own view.
        if self.id in observations.findings.verdicts:
            return observations.findings.verdicts[self.id]
        if self.unjudged:
            return self.unjudged(observations)
        return None if observations.stacks.time else observations.unjudged(self.id)
