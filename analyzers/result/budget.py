"""The causes of the overhead, the functions that they go back to, and the advice against them."""

from __future__ import annotations

from typing import Any

from msgspec import UNSET, Struct, UnsetType

from ...core.costs import Basis


class ShareInterval(Struct, frozen=True, kw_only=True):
    """The 95% interval of a share, and the number of stacks that were read in its function."""

    low: float
    high: float
    stacks: int


class Culprit(Struct, frozen=True, kw_only=True):
    """A function that a cause can be traced to."""

    function: str
    module: str
    # The share of the cause's time, from 0 to 1, that goes back to this function.
    share: float
    file: str | None = None
    line: int | None = None
    # If the function is a library's, this names the application's function that called it.
    caller: str | None = None
    # The installed package to which the function belongs.
    package: str | None = None
    # The interval is left out if the recording does not say how many stacks were read.
    interval: ShareInterval | UnsetType = UNSET


class Cause(Struct, frozen=True, kw_only=True):
    """One cause of overhead, in seconds of wall time."""

    id: str
    seconds: float
    low_s: float
    high_s: float
    # This says whether the seconds were measured, or rest on calibrated or published unit costs.
    basis: Basis
    evidence: list[str]
    # The seconds are broken down by the names of the cause's parts.
    parts: dict[str, float]
    culprits: list[Culprit]


class Advice(Struct, frozen=True, kw_only=True):
    """A change to make. `set` holds manifest keys, and `price` what it costs in return."""

    id: str
    cause: str
    text: str
    set: dict[str, Any] = {}
    saving_s: float | None = None
    insecure: bool = False
    evidence: str = ""
    price: str = ""
    remove: list[str] = []
    # It mends a mistake: the runtime refuses the file, or the program cannot run with it.
    error: bool = False
    # The function that is to be changed.
    function: str | None = None
    # Arguments to give the language's runtime, before the program's own.
    arguments: list[str] = []
    # The file into which `set` goes, where that is not Gramine's manifest.
    file: str | None = None
    # The number of ECALLs and OCALLs that the change saves.
    transitions: int | None = None
    # A command that the text tells the user to run. It is absent if there is none.
    command: str | UnsetType = UNSET
    # The kinds of OCALL that the change removes. It is absent unless the advice is about some.
    ocall_kinds: list[str] | UnsetType = UNSET
    # The saving as `record --prove` measured it. Where it is present, the advice is ranked by it.
    measured_saving_s: float | UnsetType = UNSET


class MeasuredSaving(Struct, frozen=True, kw_only=True):
    """What the run would gain if some OCALLs or traps cost nothing, as `record --prove` measured."""

    cause: str
    # The events that were delayed, in words such as "pwrite OCALLs on app.log".
    target: str
    saving_s: float
    low_s: float
    high_s: float


class ExperimentDetails(Struct, frozen=True, kw_only=True):
    """What a measured saving rests on, and the saving that the budget computes for its target."""

    target: str
    computed_s: float
    events: int
    # The seconds by which the run grew for each second of delay, over all threads.
    critical_share: float
    # The cost of one event, by which the slope was multiplied.
    each_s: float
    rounds: int
    # The runs varied too much for the saving to be trusted, so no advice is ranked by it.
    noisy: bool
    # Sentences on why the real saving may differ, as when another thread would become the limit.
    notes: list[str]


class Unjudged(Struct, frozen=True, kw_only=True):
    """A cause that the evidence cannot size, and the command that would settle it."""

    id: str
    command: str
    # A sign in the evidence that the cause matters.
    hint: str | None = None


class Check(Struct, frozen=True, kw_only=True):
    """The comparison of two independent measurements of one quantity."""

    id: str
    passed: bool
    text: str


class Unexplained(Struct, frozen=True, kw_only=True):
    """The likely reason why much of the overhead has no cause, and what would tell."""

    reason: str
    next_step: str
