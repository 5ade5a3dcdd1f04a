"""Gives advice on crossing the boundary of an enclave less often.

An ECALL is a call from the host into the enclave, and an OCALL is a call out of it. Each takes a
round trip of microseconds, unless it is "switchless", which means that a worker thread on the other
side serves it. In a piece of advice, `transitions` is the number of round trips that it saves, and
`price` is what the user gives up by following it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from ....core.probed import bin_s
from ....core.units import format_time
from ...advice.context import AdviceContext, location_of
from ...budget import culprits
from ...causes import transitions
from ...result import Advice, Culprit
from . import accounts
from .named_calls import NamedCall
from .terms import RuntimeTerms

# The saving from batching is worked out for this many calls at a time.
BATCH_SIZE = 64
# A call that lasts longer than this many round trips gains little by being batched, and would hold
# up a switchless worker.
_MAX_SHORT_CALL_ROUND_TRIPS = 3
# The advice is to spin on a lock for at most this long, which is a few times what it costs to sleep
# and to be woken.
_MAX_SPIN_S = 50e-6
# Two functions are taken to be called in pairs if the ratio of their counts is at least this.
_MIN_PAIRED_RATIO = 0.95
# A caller is named only if it makes this share of a function's calls.
_MIN_CALLER_SHARE = 0.8
_PRICE_OF_BATCHING = {
    "ecall": "the enclave must check the length of a batch, and a caller that moves in becomes "
    "trusted code.",
    "ocall": "data waits in a buffer, where a crash loses it; code that moves in becomes trusted.",
}


def advise(context: AdviceContext, calls: list[NamedCall], terms: RuntimeTerms) -> Iterator[Advice]:
    """Yields the advice on all the functions of the enclaves' interfaces that a run called."""
    short_calls = [call for call in calls if is_frequent_and_short(context, call)]
    short_calls.sort(key=lambda call: -call.crossings)
    yield from _merge_or_batch(context, short_calls)
    if not_switchless := [call for call in short_calls if not call.is_switchless]:
        yield from _make_switchless(context, not_switchless[0], terms)
    for call in calls:
        if call.name.endswith(terms.wait_ocall):
            yield _spin_before_sleeping(context, call, terms)


def is_frequent_and_short(context: AdviceContext, call: NamedCall) -> bool:
    """Says whether a function is the program's own, and spends much of its time in transitions."""
    if call.is_mutex_call or call.is_worker_loop or call.crossings < BATCH_SIZE:
        return False
    round_trip_s = context.observations.costs[call.kind].seconds.high
    median_s = call.calls.quantile_s(0.5) or 0
    return median_s <= _MAX_SHORT_CALL_ROUND_TRIPS * round_trip_s


def main_caller(call: NamedCall) -> Culprit | None:
    callers = culprits.among(call.rows)
    return next((caller for caller in callers if caller.share >= _MIN_CALLER_SHARE), None)


def seconds_per_crossing(context: AdviceContext, call: NamedCall) -> float:
    """Returns the wall time that the run lost for each call of this kind."""
    account = accounts.account_of(call)
    return context.seconds(account) / (context.event_count(account) or 1)


def describe_calls(call: NamedCall) -> str:
    text = f"{round(call.crossings):,} {call.kind.upper()}s of {call.name}"
    if median_s := call.calls.quantile_s(0.5):
        text += f", half of them under {format_time(median_s)}"
    return text


def _merge_or_batch(context: AdviceContext, short_calls: list[NamedCall]) -> Iterator[Advice]:
    """Advises merging functions that one caller calls equally often, and batching the others.

    `short_calls` has the most frequent first.
    """
    calls_by_caller: dict[tuple[str, str], list[NamedCall]] = defaultdict(list)
    for call in short_calls:
        caller = main_caller(call)
        calls_by_caller[call.kind, caller.function if caller else ""].append(call)
    for calls in calls_by_caller.values():
        most_frequent = calls[0]
        min_crossings = _MIN_PAIRED_RATIO * most_frequent.crossings
        paired = [call for call in calls if call.crossings >= min_crossings]
        caller = main_caller(most_frequent)
        if caller and caller.function and len(paired) > 1:
            yield _merge(context, paired, caller)
            calls = calls[len(paired) :]
        for call in calls:
            yield _batch(context, call)


def _merge(context: AdviceContext, calls: list[NamedCall], caller: Culprit) -> Advice:
    saved_calls = round(sum(call.crossings for call in calls[1:]))
    names = " and ".join(call.name for call in calls)
    return Advice(
        id="merge_calls",
        cause=transitions.ID,
        text=f"Merge {names} into one {calls[0].kind.upper()}{location_of(caller)}: they are made "
        f"equally often, and that makes {saved_calls:,} fewer.",
        saving_s=saved_calls * seconds_per_crossing(context, calls[0]),
        evidence="; ".join(map(describe_calls, calls)),
        price="the enclave must check the arguments or results of all of them at once.",
        function=caller.function,
        transitions=saved_calls,
    )


def _batch(context: AdviceContext, call: NamedCall) -> Advice:
    caller = main_caller(call)
    saved_calls = round(call.crossings * (1 - 1 / BATCH_SIZE))
    if call.kind == "ecall":
        alternative = "move the loop that calls it into the enclave"
    else:
        alternative = "if it needs nothing of the host's, move it into the enclave"
    return Advice(
        id="batch_calls",
        cause=transitions.ID,
        text=f"Batch the {call.kind.upper()} {call.name}{location_of(caller)}: {BATCH_SIZE} at a "
        f"time make {saved_calls:,} fewer. Or {alternative}.",
        saving_s=saved_calls * seconds_per_crossing(context, call),
        evidence=describe_calls(call),
        price=_PRICE_OF_BATCHING[call.kind],
        function=caller.function if caller else None,
        transitions=saved_calls,
    )


def _make_switchless(
    context: AdviceContext, call: NamedCall, terms: RuntimeTerms
) -> Iterator[Advice]:
    """Advises making a call switchless, if the machine has a spare core for its worker.

    A worker without a core of its own would make each call wait for the scheduler.
    """
    observations = context.observations
    if (observations.machine.cores or 0) <= (observations.program.threads or 1):
        return
    costs = observations.costs
    remaining_share = min(costs["switchless"].seconds.value / costs[call.kind].seconds.value, 1)
    yield Advice(
        id="switchless",
        cause=transitions.ID,
        text=f"If {call.name} cannot be batched, mark it transition_using_threads in the EDL, and "
        f"{terms.adding_a_worker[call.kind]}.",
        saving_s=call.crossings * seconds_per_crossing(context, call) * (1 - remaining_share),
        evidence=describe_calls(call),
        price="a core spins, and requests pass through memory that the host can watch and change.",
        transitions=round(call.crossings),
    )


def _spin_before_sleeping(
    context: AdviceContext, wait_call: NamedCall, terms: RuntimeTerms
) -> Advice:
    """Advises spinning on a lock, which would replace the waits that are short."""
    # The histogram of durations may cover only some of the waits, so its share is scaled up.
    histogram = wait_call.calls.bins
    timed_short = sum(count for index, count in histogram.items() if bin_s(index) <= _MAX_SPIN_S)
    short_waits = round(wait_call.calls.count * timed_short / (sum(histogram.values()) or 1))
    # A thread that gets the lock without sleeping also needs no OCALL to wake it.
    saved_calls = 2 * short_waits
    saving_s = saved_calls * seconds_per_crossing(context, wait_call)
    caller = main_caller(wait_call)
    return Advice(
        id="spin_first",
        cause=transitions.ID,
        text=f"Try the lock{location_of(caller)} for up to {format_time(_MAX_SPIN_S)} before "
        f"sleeping on it, with {terms.try_lock_function}: each sleep and each wake-up is an OCALL.",
        saving_s=min(saving_s, context.seconds(accounts.MUTEXES)),
        evidence=f"{short_waits:,} of {wait_call.calls.count:,} waits were that short",
        price="none in security; a core spins meanwhile.",
        function=caller.function if caller else None,
        transitions=saved_calls,
    )
