"""Reads a recording and prices its events, which is the first step of every explanation."""

from __future__ import annotations

from dataclasses import dataclass

from ..core.costs import Costs
from ..core.recording import Recording
from .budget.stages import Budget, build_budget
from .observations.observed import Observations
from .runtimes import models
from .runtimes.model import RuntimeModel


@dataclass(frozen=True, kw_only=True)
class PricedRecording:
    """A recording whose events have been counted and turned into seconds."""

    # The model knows how to read the recordings of one runtime, such as Gramine.
    model: RuntimeModel
    # The observations are the times, counts and stacks that the model found.
    observations: Observations
    # The budget holds the charges: the seconds that each kind of event cost, and their cause.
    budget: Budget


def price(
    recording: Recording, costs: Costs | None = None, *, beyond_load: bool = False
) -> PricedRecording:
    """Price a recording at these unit costs, or else at the best that are known for its machine.

    Of a server only the load is priced, unless `beyond_load` asks for its start and its end too.
    """
    model = models.read(recording, costs, beyond_load=beyond_load)
    observations = model.observe()
    budget = build_budget(observations, model.causes)
    return PricedRecording(model=model, observations=observations, budget=budget)
