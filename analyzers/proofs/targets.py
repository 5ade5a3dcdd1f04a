"""Chooses the events that `record --prove` delays, and prices them.

The events are OCALLs, the calls out of the enclave, and traps, the instructions that the runtime has
to emulate. A *target* is a set of them that the probe can tell apart without stacks: by kind, and by
file or socket. A row (`Samples`) is one distinct call stack, with the number of its OCALLs.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from ...core.costs import Basis
from ...core.delays import DelayTarget
from ...core.probed import FURTHER_FILES
from ...core.statistics import Estimate, total
from ..budget.files import short_path
from ..causes import emulation, transitions
from ..observations.samples import Samples
from ..observations.uses import Charge
from ..priced import PricedRecording
from ..result import Advice

ALL_OCALLS = DelayTarget()
ALL_TRAPS = DelayTarget(traps=True)

# Each target takes at least 15 further runs, so there are few.
_MOST_TARGETS = 3
# A cost below the first of these shares of the run cannot be told from the noise in so few runs.
# Any target but the costliest must reach the second, to be worth its runs.
_MIN_SHARE_OF_RUN = 0.02
_MIN_SHARE_FOR_FURTHER_TARGET = 0.05
# A target with this share of the OCALLs stands for all of them.
_NEARLY_ALL = 0.95
# A target is narrowed to one file if that has this share of the advice's calls.
_DOMINANT_SHARE = 0.9
# This advice is about the waiting for exitless OCALLs, which make no transition to delay.
_NOT_ABOUT_TRANSITIONS = ("exitless_off",)


@dataclass(frozen=True, kw_only=True)
class EventPrice:
    """What one OCALL or one trap costs."""

    cpu: Estimate  # The thread that makes it loses this many seconds.
    computed_s: float  # The budget takes the run to lose this many, since threads overlap.
    basis: Basis


def cause_of(target: DelayTarget) -> str:
    return emulation.ID if target.traps else transitions.ID


def describe(target: DelayTarget) -> str:
    """Names a target in words such as "pwrite OCALLs on app.log"."""
    if target.traps:
        return "all traps"
    words = f"{', '.join(target.kinds) or 'all'} OCALLs"
    return f"{words} on {short_path(target.file)}" if target.file else words


def _counted_charges(priced: PricedRecording, target: DelayTarget) -> list[Charge]:
    """Returns the charges of the target's cause that are a count times a unit cost."""
    cause = cause_of(target)
    return [
        charge for charge in priced.budget.charges if charge.account.cause == cause and charge.count
    ]


def price_of(priced: PricedRecording, target: DelayTarget) -> EventPrice | None:
    """Returns the mean cost of the cause's events, or None if the budget has no such events."""
    charges = _counted_charges(priced, target)
    # An account may have several charges for the same events, such as their after-effect.
    counts = Counter[str]()
    for charge in charges:
        counts[charge.account.part] = max(counts[charge.account.part], round(charge.count or 0))
    events = priced.observations.tally.traps if target.traps else counts.total()
    if not charges or not events:
        return None
    cpu = total(charge.cpu for charge in charges) * (1 / events)
    basis = max(charges, key=lambda charge: charge.cpu.value).basis
    # A short run measures an OCALL's cost only roughly. A calibration that agrees is more precise.
    given = priced.model.costs["ocall"]
    agrees = cpu.low <= given.seconds.value <= cpu.high
    if not target.traps and given.basis == "calibrated" and agrees:
        cpu, basis = given.seconds, given.basis
    wall_s = sum(priced.budget.wall(charge).value for charge in charges)
    return EventPrice(cpu=cpu, computed_s=wall_s / events, basis=basis)


def _rows_of(priced: PricedRecording, target: DelayTarget) -> list[Samples]:
    """Returns the target's stacks, without those that another cause, such as start-up, has."""
    charges = _counted_charges(priced, target)
    rows = dict.fromkeys(row for charge in charges for row, _ in charge.rows if row.is_ocall)
    return [
        row
        for row in rows
        if (not target.kinds or row.ocall in target.kinds) and target.file in ("", row.stack.file)
    ]


def _count_events(priced: PricedRecording, target: DelayTarget) -> float:
    tally = priced.observations.tally
    if target.traps:
        return tally.traps or 0
    if priced.observations.stacks.calls:
        return sum(row.count for row in _rows_of(priced, target))
    return sum(tally.by_kind.get(kind, 0) for kind in target.kinds or tally.by_kind)


def is_whole_cause(priced: PricedRecording, target: DelayTarget) -> bool:
    """Says whether a target has all, or nearly all, of its cause's events."""
    if target in (ALL_OCALLS, ALL_TRAPS):
        return True
    return _count_events(priced, target) >= _NEARLY_ALL * _count_events(priced, ALL_OCALLS)


def target_of(priced: PricedRecording, advice: Advice) -> DelayTarget | None:
    """Returns the narrowest target that holds the events which the advice would remove."""
    if not advice.saving_s or advice.id in _NOT_ABOUT_TRANSITIONS:
        return None
    if advice.cause == emulation.ID:
        return ALL_TRAPS
    if advice.cause != transitions.ID:
        return None
    if not advice.ocall_kinds:
        return ALL_OCALLS
    kinds = tuple(sorted(advice.ocall_kinds))
    calls_by_file = Counter[str]()
    for row in _rows_of(priced, DelayTarget(kinds=kinds)):
        if not advice.function or (row.changeable and row.changeable.function == advice.function):
            calls_by_file[row.stack.file] += row.count
    for path, calls in calls_by_file.most_common(1):
        if calls >= _DOMINANT_SHARE * calls_by_file.total() and _is_lasting_name(priced, path):
            return DelayTarget(kinds=kinds, file=path)
    return DelayTarget(kinds=kinds)


def _is_lasting_name(priced: PricedRecording, path: str) -> bool:
    """Says whether a later run will use this very name, as it will not for a temporary file."""
    # A backslash may stand for a byte that is no text, which the probe would not recognise.
    if path == FURTHER_FILES or "\\" in path:
        return False
    listed = [run.probe.files for run in priced.model.facts.runs if run.probe and run.probe.files]
    return len(listed) > 1 and all(any(use.path == path for use in files) for files in listed)


def choose(priced: PricedRecording, advice: Sequence[Advice]) -> list[DelayTarget]:
    """Returns the costliest targets among those of the advice and the whole causes."""
    advised = [target for piece in advice if (target := target_of(priced, piece))]
    candidates = dict.fromkeys([*advised, ALL_OCALLS, ALL_TRAPS])
    narrower = [target for target in candidates if target not in (ALL_OCALLS, ALL_TRAPS)]
    if any(is_whole_cause(priced, target) for target in narrower):
        del candidates[ALL_OCALLS]

    cpu_s = {}
    for target in candidates:
        events = _count_events(priced, target)
        if target == ALL_OCALLS:  # The probe also delays those that other causes are charged for.
            events = sum(priced.observations.tally.by_kind.values())
        if price := price_of(priced, target):
            cpu_s[target] = price.cpu.value * events
    wall = priced.observations.wall
    # Time that was lost to a busy machine is not the program's.
    run_s = wall.value * priced.observations.runs.undisturbed_share if wall else 0
    chosen: list[DelayTarget] = []
    for target in sorted(cpu_s, key=lambda target: -cpu_s[target])[:_MOST_TARGETS]:
        least_share = _MIN_SHARE_FOR_FURTHER_TARGET if chosen else _MIN_SHARE_OF_RUN
        if cpu_s[target] > least_share * run_s:
            chosen.append(target)
    return chosen
