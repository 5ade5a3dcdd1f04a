"""Compares two recordings of a program, for `sgxprof diff`: its time, its counts and its causes.

A *cause* is one reason for which an enclave is slower, with the seconds that it costs. An OCALL is a
call out of the enclave. Each figure gets a verdict: it grew, it shrank, it is the same, or that is
unknown, as when the two runs did not do the same work.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

from msgspec.structs import replace

from ...core import fingerprints
from ...core.costs import Costs, contrast, identity
from ...core.errors import UsageError
from ...core.facts import Facts, Requests
from ...core.recording import Recording
from ...core.secrets import lacks_words, public_command
from ...core.statistics import Estimate, mean, total
from ...core.units import printable
from ..causes import CAUSES, memory_encryption
from ..explanation import explain
from ..observations import outcome, same_work
from ..observations.runs import values
from ..priced import price
from ..result import LowerBound
from ..runtimes import models, span
from . import percentiles, servers, stacks, verdicts
from .result import CHANGED, Change, Comparison, Gate, KeyChange
from .verdicts import DRIFT, Limits

METRICS = ("time", percentiles.P99, "ocalls", "ecalls", "traps", *(cause.id for cause in CAUSES))


class _Tolerance(NamedTuple):
    noise: int  # A count may differ by this much by chance, as when threads race with the exit.
    small_share: float  # A real change of up to this share is too small for a verdict.


_TOLERANCES = {
    "ocalls": _Tolerance(noise=30, small_share=0.005),
    "traps": _Tolerance(noise=5, small_share=0.005),
    "aex": _Tolerance(noise=200, small_share=1),
    "processes": _Tolerance(noise=0, small_share=0),
}
# The number of these OCALLs depends on how the threads happen to meet.
_CONTENDED_KINDS = ("futex", "sched_yield")
# A cause must change by this share of the run, or by the larger one if nothing else confirms that.
_SHARE_OF_RUN = 0.02
_UNCONFIRMED_SHARE = 0.2
# These causes are priced from exact counts, and may differ by rounding alone. The others come from
# samples, a handful of which can move this much time between them.
_COUNTED_CAUSES = ("transitions", "emulation")
_ROUNDING_SHARE = 0.005
_FEW_SAMPLES_S = 0.05
# The user is warned of a figure that is uncertain by more than this share.
_BLURRED_SHARE = 0.1


class _Side:
    """One of the two recordings, with its figures scaled to the work that the first one did."""

    def __init__(self, recording: Recording, costs: Costs, scale: float) -> None:
        # An error in a unit cost is the same on both sides, so the costs' ranges are left out.
        priced = price(recording, costs.without_ranges())
        self._recording, self._costs_with_ranges = recording, costs
        self.model, self.seen, self._budget = priced.model, priced.observations, priced.budget
        self.result, self._scale = explain(priced, brief=True), scale
        self.is_modelled = recording.facts.trace is not None  # nothing in it is sampled

    @property
    def times(self) -> list[float]:
        """Lists each run's time. A forecast's are its native times plus the forecast overhead."""
        model, runs, added = self.model, self.model.sgx_runs, 0.0
        if model.is_forecast:
            runs, added = model.native_runs or model.direct_runs, self.result.overhead_s or 0
        finished = [run for run in runs if not run.stopped]
        return [(wall_s + added) * self._scale for wall_s in values(finished, "wall_s") if wall_s]

    @property
    def status(self) -> int | None:
        return next((run.status for run in self.model.facts.runs), None)

    @property
    def requests(self) -> Requests | None:
        return next(map(outcome.requests_of, outcome.own_runs(self._recording.facts)), None)

    @property
    def _far_off(self) -> LowerBound | None:
        """Says which counts may be far too low to compare, if any."""
        bound = self.result.counts.lower_bound
        return bound if bound and bound.is_far_off else None

    def count(self, name: str) -> Estimate | None:
        number, tally = getattr(self.result.counts, name), self.seen.tally
        if number is None or self.seen.program.unfinished:
            return None
        if self._far_off and name in self._far_off.of:
            return None
        found = Estimate.exact(number)
        if name == "ocalls" and tally.ocalls:
            span = self.model.span
            was_counted_twice = span.profile("calls") and span.profile("call_kinds")
            if was_counted_twice or tally.ocalls_are_from_host:
                found = tally.ocalls
            elif self.seen.program.threads != 1:  # no repeat says how much contention varies
                varying = sum(tally.by_kind.get(kind, 0) for kind in _CONTENDED_KINDS)
                found = Estimate(number - varying, number, number + varying)
        return found if name == "processes" else found * self._scale

    def cause(self, name: str) -> Estimate | None:
        """Returns a cause's seconds, even if `explain` leaves it out as too small."""
        budget, listed = self._budget, {cause.id for cause in self.result.causes}
        is_unjudged = name in {cause.id for cause in self.result.unjudged}
        if is_unjudged and (name not in listed or self._far_off):
            return None
        found = total(
            budget.wall(charge) for charge in budget.charges if charge.account.cause == name
        )
        if name == memory_encryption.ID and found.value and not self.has_sure_memory_encryption:
            return Estimate(low=0, value=0, high=found.high) * self._scale
        if self.is_modelled and self.seen.program.threads == 1:
            found = Estimate.exact(found.value)  # a model's error is the same on both sides
        return found * self._scale

    @cached_property
    def has_sure_memory_encryption(self) -> bool:
        """That cause is only a remainder, and can be nothing but the error in the unit costs."""
        budget = price(self._recording, self._costs_with_ranges).budget
        return any(charge.account.cause == memory_encryption.ID for charge in budget.charges)


def _shared_costs(before: Recording, after: Recording, costs: Costs) -> Costs:
    """Prefers the unit costs that a run measured. The side with more OCALLs measures them best."""

    def ocalls(side: Recording) -> int:
        return max(
            (run.probe.whole.ocalls for run in side.runs_as("timed") if run.probe), default=0
        )

    busier = max(after, before, key=ocalls)
    if not ocalls(busier) or before.facts.forecast or after.facts.forecast:
        return costs
    return models.read(busier, costs).own_costs[0]


def compare(before: Recording, after: Recording, costs: Costs, limits: Limits) -> Comparison:
    """Both are priced with the same costs, so that only the program's behaviour differs."""
    if unknown := limits.keys() - set(METRICS):
        raise UsageError(f"There is no metric {min(unknown)!r}. Choose from {', '.join(METRICS)}.")
    served = [span.mean_requests(side) for side in (before, after)]
    scale = served[0] / served[1] if served[0] and served[1] else 1
    costs = _shared_costs(before, after, costs)
    old, new = _Side(before, costs, 1), _Side(after, costs, scale)
    result = Comparison(1, printable(str(before.path)), printable(str(after.path)))
    if failure := _failure(old, new):
        result.failure = failure
        result.time = Change("time", None, None, "unknown", note="a run did not do its job")
        result.manifest = list(_manifest(old.model.settings(), new.model.settings()))
        result.gates = [verdicts.gate(name, most, [result.time]) for name, most in limits.items()]
        return result
    result.time = time = _time(old, new, limits)
    sides = {"before": old.times, "after": new.times}
    result.mean_s = {name: mean(times) for name, times in sides.items() if len(times) > 1}
    result.load = [
        _unless_other_runtime(change, old, new) for change in servers.compare(before, after, DRIFT)
    ]
    result.load += [
        _unless_unlike_runs(change, old, new)
        for change in percentiles.compare(old.result.requests, new.result.requests, limits)
    ]
    result.counts = [_count(name, old, new, limits) for name in _TOLERANCES]
    if "ecalls" in limits or any(side.result.counts.ecalls is not None for side in (old, new)):
        result.counts.insert(0, _count("ecalls", old, new, limits))
    result.manifest = list(_manifest(old.model.settings(), new.model.settings()))
    result.changed = any(
        change.verdict in CHANGED for change in (time, *result.load, *result.counts)
    )
    confirmed = result.changed or bool(result.manifest or new.is_modelled)
    run_s = old.result.wall_s.sgx or sum(cause.seconds for cause in old.result.causes)
    causes = [_cause(cause.id, old, new, run_s * _SHARE_OF_RUN, limits) for cause in CAUSES]
    if not confirmed:  # repeated runs outweigh single profiles
        most_s = math.inf if time.verdict == "same" else run_s * _UNCONFIRMED_SHARE
        hinted = any(change.small for change in (time, *result.counts))
        causes = [_unconfirmed(cause, most_s, hinted) for cause in causes]
    listed = {
        cause.id
        for side in (old, new)
        for cause in side.result.causes
        if cause.id != memory_encryption.ID or side.has_sure_memory_encryption
    }
    result.causes = sorted(
        (cause for cause in causes if cause.name in listed or cause.verdict in CHANGED),
        key=lambda cause: -abs((cause.after or 0) - (cause.before or 0)),
    )
    result.changed |= any(cause.verdict in CHANGED for cause in causes)
    result.stacks = stacks.grown(old.seen, new.seen, scale) if result.changed else []
    by_name = {change.name: change for change in (time, *result.load, *result.counts, *causes)}
    result.gates = [_gate(by_name[name], percent) for name, percent in limits.items()]
    result.warnings = list(_warnings(old, new, result, scale))
    return result


def _gate(change: Change, percent: float) -> Gate:
    if change.name == percentiles.P99:
        return percentiles.gate(percent, change)
    return verdicts.gate(change.name, percent, [change])


def _failure(old: _Side, new: _Side) -> str | None:
    """Says which of the two runs did not do its job, and why."""
    for label, side in (("second", new), ("first", old)):
        if side.result.failure:
            return f"The {label} recording cannot be compared. {side.result.failure}"
    return None


def _time(old: _Side, new: _Side, limits: Limits) -> Change:
    found = verdicts.of_times(
        "time", old.times, new.times, verdicts.sensitivity(limits, "time", DRIFT)
    )
    forecasts = [side.model.is_forecast for side in (old, new)]
    if problem := _why_not_same_work(old, new):
        return Change("time", found.before, found.after, "unknown", note=problem)
    if any(forecasts) and not (old.times and new.times):
        found.note = "an emulated run has no time; gate on ocalls, or add --native"
    elif forecasts[0] != forecasts[1]:
        note = "one time is measured, and the other a forecast"
        return Change("time", found.before, found.after, "unknown", note=note)
    return found


def _unless_other_runtime(change: Change, old: _Side, new: _Side) -> Change:
    runtimes = [side.model.facts.runtime for side in (old, new)]
    mixed = f"the runtimes are {' and '.join(runtimes)}" if len(set(runtimes)) > 1 else None
    if problem := _why_not_same_work(old, new) or mixed:
        return Change(change.name, change.before, change.after, "unknown", note=problem)
    return change


def _unless_unlike_runs(change: Change, old: _Side, new: _Side) -> Change:
    """For a figure of single requests, which does not depend on how many of them there were."""
    if problem := _why_unlike(old, new):
        return Change(change.name, change.before, change.after, "unknown", note=problem)
    return change


def _has_failed_ecalls(side: _Side) -> bool:
    """An ECALL that found no TCS is left out, since programs commonly try it again."""
    return any(enclave.failed_ecalls for run in side.model.facts.runs for enclave in run.enclaves)


def _why_unlike(old: _Side, new: _Side) -> str | None:
    """Says why the two runs did not do the same kind of work, so that no figure can be judged."""
    for label, side in (("first", old), ("second", new)):
        if side.seen.program.unfinished:
            return f"the {label} program was stopped before it had finished"
    if None not in (old.status, new.status) and old.status != new.status:
        return f"the programs exited with statuses {old.status} and {new.status}"
    first, second = old.requests, new.requests
    if (
        first
        and second
        and (
            outcome.fail_more_often(first, than=second)
            or outcome.fail_more_often(second, than=first)
        )
    ):
        return "a larger share of the requests failed under one load than under the other"
    if _has_failed_ecalls(old) != _has_failed_ecalls(new):
        return "ECALLs failed in one recording, and not in the other"
    if old.result.window != new.result.window:
        return "one recording covers a server's load, and the other a whole run"
    return None


def _why_not_same_work(old: _Side, new: _Side) -> str | None:
    """Says why the two runs did not do the same work, so that no total can be judged."""
    if problem := _why_unlike(old, new):
        return problem
    if _may_be_other_work(old.model.recording, new.model.recording):
        return (
            "the requests are unknown, and a load of fixed length makes fewer of them against a "
            "slower server; record with --requests N"
        )
    return None


def _may_be_other_work(before: Recording, after: Recording) -> bool:
    """Says whether two loads, or two windows of a job, may hold different amounts of work."""
    first, second = (side.runs_as("timed") + side.runs_as("emulated") for side in (before, after))
    if not first or not second or not all(run.load for run in (*first, *second)):
        return False
    if span.mean_requests(before) and span.mean_requests(after):
        return False
    if same_work.is_a_window(before.facts) or same_work.is_a_window(after.facts):
        return True
    if same_work.is_shown_to_be_fixed(before.facts) and same_work.is_shown_to_be_fixed(after.facts):
        return False
    return same_work.take_about_as_long(first, second)


def _count(name: str, old: _Side, new: _Side, limits: Limits) -> Change:
    before, after = old.count(name), new.count(name)
    noise, share = _TOLERANCES.get(name, _TOLERANCES["ocalls"])
    margin = verdicts.sensitivity(limits, name, share) * (before.value if before else 0)
    found = verdicts.of_ranges(name, before, after, noise, margin)
    if name == "aex" and found.small:
        found = replace(found, small=False, note="timer ticks may explain it")
    return _unless_incomparable(found, old, new)


def _cause(name: str, old: _Side, new: _Side, floor_s: float, limits: Limits) -> Change:
    before, after = old.cause(name), new.cause(name)
    before_s = before.value if before else 0
    margin_s = max(verdicts.sensitivity(limits, name, DRIFT) * before_s, floor_s)
    sampled = name not in _COUNTED_CAUSES and not new.is_modelled
    if sampled and before and after and (old.result.disturbance or new.result.disturbance):
        return Change(name, before.value, after.value, "unknown", note="the machine was busy")
    noise_s = _FEW_SAMPLES_S if sampled else min(_ROUNDING_SHARE * before_s, margin_s)
    return _unless_incomparable(
        verdicts.of_ranges(name, before, after, noise_s, margin_s), old, new
    )


def _unconfirmed(cause: Change, most_s: float, hinted: bool) -> Change:
    """Takes back the verdict on a cause that moved by up to `most_s`, with no other sign of that.

    It stays marked as small if that is `hinted` at by a small change in the time or in a count.
    """
    differs = cause.verdict in CHANGED or cause.small
    if not differs or abs((cause.after or 0) - (cause.before or 0)) > most_s:
        return cause
    note = "" if hinted else "no time or count confirms it"
    return replace(cause, verdict="same", small=hinted, note=note)


def _unless_incomparable(change: Change, old: _Side, new: _Side) -> Change:
    sources = {side.seen.tally.source for side in (old, new)} - {None}
    mixed = "the counts come from different kinds of evidence" if len(sources) > 1 else None
    if problem := _why_not_same_work(old, new) or mixed:
        return Change(change.name, change.before, change.after, "unknown", note=problem)
    return change


def _differ_only_in_withheld_words(old: object, new: object) -> bool:
    """An older recording has the arguments that a newer one leaves out."""
    if not isinstance(old, list) or not isinstance(new, list):
        return False
    return _same_words(list(map(str, old)), list(map(str, new)), [None, None]) is None


def _manifest(before: dict[str, Any] | None, after: dict[str, Any] | None) -> Iterator[KeyChange]:
    if before is None or after is None:
        return

    def only(side: list[Any], other: list[Any]) -> list[Any]:
        known = set(map(repr, other))
        return [entry for entry in side if repr(entry) not in known]

    for key in sorted(before.keys() | after.keys()):
        old, new = before.get(key), after.get(key)
        if old == new or (key == "loader.argv" and _differ_only_in_withheld_words(old, new)):
            continue
        if isinstance(old, list) and isinstance(new, list) and key != "loader.argv":
            old, new = only(old, new), only(new, old)
        yield KeyChange(key, old, new)


def _same_words(first: list[str], second: list[str], prints: list[str | None]) -> bool | None:
    """Says whether two stored commands were the same, or None if that cannot be told."""
    if (same := fingerprints.are_same(prints[0], prints[1])) is not None:
        return same
    if not lacks_words(first) and not lacks_words(second):
        return first == second
    # One of them may have been stored with more of its words, as by --keep-arguments.
    return None if public_command(first) == public_command(second) else False


def _lacks_arguments(facts: Facts) -> bool:
    loader = (facts.manifest or {}).get("loader")
    return isinstance(loader, dict) and lacks_words([str(loader.get("argv"))])


def _argument_warnings(first: Facts, second: Facts) -> Iterator[str]:
    commands = [facts.fingerprints.get("command") for facts in (first, second)]
    same = _same_words(first.command, second.command, commands)
    if same is None:
        yield (
            "The commands' arguments were not stored, so they may differ. They can be compared if "
            "one user records both on one machine, or with --keep-arguments."
        )
    elif not same:
        yield "The commands differ."
    arguments = [facts.fingerprints.get("loader.argv") for facts in (first, second)]
    same = fingerprints.are_same(arguments[0], arguments[1])
    if same is False:
        yield "The arguments in loader.argv differ."
    elif same is None and _lacks_arguments(first) and _lacks_arguments(second):
        yield "The arguments in loader.argv were not stored, so they may differ."


def _warnings(old: _Side, new: _Side, result: Comparison, scale: float) -> Iterator[str]:
    facts, time = [side.model.facts for side in (old, new)], result.time
    assert time
    for label, side in (("first", old), ("second", new)):
        if text := side.result.disturbance:
            yield f"In the {label} recording: {text}"
    machines = [
        identity(side_facts.machine, side_facts.gramine)
        | {"cores": side_facts.machine.cores, "EPC": side_facts.machine.epc_bytes}
        for side_facts in facts
    ]
    if different := "; ".join(contrast(*machines)):
        yield f"The machines differ, which can be the cause of any change in time: {different}."
    yield from _argument_warnings(facts[0], facts[1])
    if old.seen.tally.source != new.seen.tally.source:
        yield "The counts come from different kinds of evidence. Record both in the same way."
    if old.model.is_forecast or new.model.is_forecast:
        yield "Times and causes of a forecast are not measurements."
        if any(change.before or change.after for change in result.load):
            yield "The throughput and latency of a forecast were measured without SGX."
    if scale != 1:
        yield "The loads differ in size, so the second is scaled to the first's requests."
    if time.small:
        yield "So small a change in time can also be the machine's, between the two recordings."
    elif time.verdict == "same" and (time.high or 0) - (time.low or 0) > 2 * _BLURRED_SHARE:
        yield "The times vary enough to hide a change. Use a quiet machine, or --repeat 20."
    counts = filter(None, (side.count("ocalls") for side in (old, new)))
    if any(count.high - count.low > _BLURRED_SHARE * count.value for count in counts):
        yield "The OCALL count varies as threads contend. Only a change beyond that is detected."
