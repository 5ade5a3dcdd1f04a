"""Turns the delayed runs of `record --prove` into savings, and ranks the advice by them.

A saving is the number of a target's events that the run waits for, which the delays measure, times
the cost of one event. That carries a slope which was measured above the real cost down to no cost at
all, so each saving comes with the reasons why the line may end sooner.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from msgspec.structs import replace

from ...core.delays import DelaySeries, DelayTarget
from ...core.statistics import Estimate
from ...core.units import format_time
from ..advice import ranking
from ..priced import PricedRecording
from ..result import Advice, ExperimentDetails, MeasuredSaving
from . import slope, targets

# A result is too noisy if the slope's interval reaches further from its value than both of these.
_NOISY_SHARE_OF_SAVING = 0.25
_NOISY_SHARE_OF_RUN = 0.02
# A limit is mentioned if it takes this share off the saving. CPU times are no more exact than that.
_NOTABLE_LIMIT = 0.1
# The cost of an event is called rough if the ends of its range are this many times apart.
_ROUGH_COST_RATIO = 1.5

_NOISY = (
    "Too noisy to trust, so the advice is not ranked by it. Record on a quieter machine, or with "
    "a higher --repeat."
)
_BENDS = (
    "The time does not rise in a straight line with the delay, as when the delay itself makes "
    "another thread the limit. The saving may be much smaller."
)
_NARROWED = "Longer delays bent the line, so this rests on short ones."
_CLIENT_UNKNOWN = "The load's client may become the limit first. --native shows whether it does."
_PUBLISHED = "The cost of one event is a published figure. `sgxprof calibrate` measures yours."


@dataclass(frozen=True, kw_only=True)
class Proof:
    """All that the delays showed about one target."""

    target: DelayTarget
    saving: MeasuredSaving
    details: ExperimentDetails


def of_recording(priced: PricedRecording, *, overhead: Estimate | None) -> list[Proof]:
    """Returns the largest saving first. `overhead` is given only if a native run measured it."""
    proofs = (_prove(priced, series, overhead=overhead) for series in priced.model.facts.delays)
    return sorted(filter(None, proofs), key=lambda proof: -proof.saving.saving_s)


def _room_s(series: DelaySeries, *, each_s: float) -> float:
    """Returns how much sooner a run could end, given the work that its busiest thread would keep."""
    rooms_s = []
    for plain, *_ in series.rounds:
        # A thread alone limits nothing: its CPU time and the cost would only check each other.
        others = sorted(plain.threads, key=lambda thread: thread.events)[:-1]
        kept_s = max((thread.cpu_s - thread.events * each_s for thread in others), default=0)
        rooms_s.append(plain.wall_s - plain.fixed_s - max(kept_s, 0))
    return max(median(rooms_s), 0)


def _least_room_s(series: DelaySeries, *, each_s: float) -> float:
    """Returns the room if a thread without events cannot overlap the other work of the one with most.

    That is so where one starts the other late, or goes on after it has ended.
    """
    rooms_s = []
    for plain, *_ in series.rounds:
        beside_s = max((thread.cpu_s for thread in plain.threads if not thread.events), default=0)
        with_most = max(plain.threads, key=lambda thread: thread.events, default=None)
        kept_s = max(with_most.cpu_s - with_most.events * each_s, 0) if with_most else 0
        rooms_s.append(plain.wall_s - plain.fixed_s - beside_s - kept_s if beside_s else math.inf)
    return max(median(rooms_s), 0)


def _prove(
    priced: PricedRecording, series: DelaySeries, *, overhead: Estimate | None
) -> Proof | None:
    line, price = slope.fit(series), targets.price_of(priced, series.target)
    if not line or not price:
        return None
    computed_s = line.events * price.computed_s
    critical = line.critical_events.clipped()
    saving = (critical * price.cpu).clipped(high=line.wall_s)
    notes = []

    noise_s = (line.critical_events.high - line.critical_events.value) * price.cpu.value
    is_noisy = noise_s > max(
        _NOISY_SHARE_OF_SAVING * max(saving.value, computed_s), _NOISY_SHARE_OF_RUN * line.wall_s
    )
    if is_noisy:
        notes.append(_NOISY)
    if line.bends:
        saving = Estimate(0, saving.value, saving.high)
        notes.append(_BENDS)
    elif series.was_narrowed:
        notes.append(_NARROWED)

    # A thread that spins while it waits looks busy, and limits nothing. So the high end stays.
    room_s = _room_s(series, each_s=price.cpu.value)
    has_several_threads = len(series.rounds[0][0].threads) > 1
    if has_several_threads and room_s < (1 - _NOTABLE_LIMIT) * saving.value:
        notes.append(
            f"The slope gives {format_time(saving.value)}, but another thread would become the "
            f"limit after {format_time(room_s)} at most, unless it only spins while it waits."
        )
        saving = Estimate(0, min(saving.value, room_s), saving.high)
    least_room_s = min(_least_room_s(series, each_s=price.cpu.value), room_s)
    if least_room_s < (1 - _NOTABLE_LIMIT) * min(saving.low, room_s):
        notes.append(f"Another thread may become the limit after {format_time(least_room_s)}.")
    saving = Estimate(min(saving.low, least_room_s), min(saving.value, room_s), saving.high)

    if overhead:
        most = overhead.clipped()
        if most.value < (1 - _NOTABLE_LIMIT) * saving.value:
            notes.append(
                f"The slope gives {format_time(saving.value)}, but the native run is only "
                f"{format_time(most.value)} faster, so something else would become the limit."
            )
        saving = Estimate(
            low=min(saving.low, most.low),
            value=min(saving.value, most.value),
            high=min(saving.high, most.high),
        )
    elif priced.model.span.in_load and saving.low > 0:
        notes.append(_CLIENT_UNKNOWN)
    if price.basis == "published":
        notes.append(_PUBLISHED)
    elif price.basis == "measured" and price.cpu.high > _ROUGH_COST_RATIO * price.cpu.low:
        notes.append(
            "The delays do not measure the cost of one event, which is known only as "
            f"{format_time(price.cpu.low)} to {format_time(price.cpu.high)}. `sgxprof calibrate` "
            "narrows that."
        )

    name = targets.describe(series.target)
    return Proof(
        target=series.target,
        saving=MeasuredSaving(
            cause=targets.cause_of(series.target),
            target=name,
            saving_s=saving.value,
            low_s=saving.low,
            high_s=saving.high,
        ),
        details=ExperimentDetails(
            target=name,
            computed_s=min(computed_s, line.wall_s),
            events=round(line.events),
            critical_share=critical.value / line.events,
            each_s=price.cpu.value,
            rounds=line.rounds,
            noisy=is_noisy,
            notes=notes,
        ),
    )


def _proof_for(priced: PricedRecording, advice: Advice, proofs: Sequence[Proof]) -> Proof | None:
    """Returns the proof of the advice's own events or, for advice on a whole cause, of that."""
    target = targets.target_of(priced, advice)
    for proof in proofs:
        if proof.target == target:
            return proof
    if target != targets.ALL_OCALLS:
        return None
    of_ocalls = (proof for proof in proofs if not proof.target.traps)
    return next(
        (proof for proof in of_ocalls if targets.is_whole_cause(priced, proof.target)), None
    )


def rank_advice(
    priced: PricedRecording, advice: list[Advice], proofs: Sequence[Proof]
) -> list[Advice]:
    """Corrects each saving as its target's was corrected, and sorts the advice again.

    A piece of advice may remove only a part of its target's events, and keeps that part.
    """
    trusted = [proof for proof in proofs if not proof.details.noisy and proof.details.computed_s]
    if not trusted:
        return advice
    corrected = []
    for piece in advice:
        if piece.saving_s and (proof := _proof_for(priced, piece, trusted)):
            part = min(piece.saving_s / proof.details.computed_s, 1)
            piece = replace(piece, measured_saving_s=part * proof.saving.saving_s)
        corrected.append(piece)
    return ranking.in_order(corrected, hinted_causes=priced.observations.findings.signs)
