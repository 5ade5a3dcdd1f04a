"""Advice on making fewer ECALLs and OCALLs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from ....core.probed import bin_s
from ....core.units import format_time
from ...advice.context import AdviceContext, place
from ...budget import culprits
from ...causes import transitions
from ...result import Advice, Culprit
from . import accounts
from .calls import NamedCall
from .symbols import WAITS

BATCH = 64
# In round trips. A longer call gains little by being batched, and would hold up a worker.
_SHORT = 3
_SHORT_WAIT_S = 50e-6  # no longer than it is fair to spin
_IN_STEP = 0.95  # two calls whose counts are this close are taken to come in pairs
_MOSTLY = 0.8
_PRICES = {
    "ecall": "the enclave must check the length of a batch, and a caller that moves in becomes trusted code.",
    "ocall": "data waits in a buffer, where a crash loses it; code that moves in becomes trusted.",
}


def _caller(call: NamedCall) -> Culprit | None:
    return next((one for one in culprits.among(call.rows) if one.share >= _MOSTLY), None)


def _each_s(case: AdviceContext, call: NamedCall) -> float:
    account = accounts.account_of(call)
    return case.seconds(account) / (case.events(account) or 1)


def _evidence(call: NamedCall) -> str:
    median_s = call.calls.quantile_s(0.5)
    took = f", half of them under {format_time(median_s)}" if median_s else ""
    return f"{round(call.crossings):,} {call.kind.upper()}s of {call.name}{took}"


def _batch(case: AdviceContext, call: NamedCall) -> Advice:
    caller, fewer = _caller(call), round(call.crossings * (1 - 1 / BATCH))
    moving = (
        "move the loop that calls it into the enclave"
        if call.kind == "ecall"
        else "if it needs nothing of the host's, move it into the enclave"
    )
    return Advice(
        "batch_calls",
        transitions.ID,
        f"Batch the {call.kind.upper()} {call.name}{place(caller)}: {BATCH} at a time make {fewer:,} "
        f"fewer. Or {moving}.",
        saving_s=fewer * _each_s(case, call),
        evidence=_evidence(call),
        price=_PRICES[call.kind],
        function=caller.function if caller else None,
        transitions=fewer,
    )


def _merge(case: AdviceContext, group: list[NamedCall], caller: Culprit) -> Advice:
    fewer = round(sum(call.crossings for call in group[1:]))
    return Advice(
        "merge_calls",
        transitions.ID,
        f"Merge {' and '.join(call.name for call in group)} into one {group[0].kind.upper()}"
        f"{place(caller)}: they are made equally often, and that makes {fewer:,} fewer.",
        saving_s=fewer * _each_s(case, group[0]),
        evidence="; ".join(map(_evidence, group)),
        price="the enclave must check the arguments or results of all of them at once.",
        function=caller.function,
        transitions=fewer,
    )


def _fewer(case: AdviceContext, short: list[NamedCall]) -> Iterator[Advice]:
    """`short` has the most frequent first."""
    groups: dict[tuple[str, str], list[NamedCall]] = defaultdict(list)
    for call in short:
        caller = _caller(call)
        groups[call.kind, caller.function if caller else ""].append(call)
    for (_, function), group in groups.items():
        paired = [call for call in group if call.crossings >= _IN_STEP * group[0].crossings]
        if function and len(paired) > 1 and (caller := _caller(paired[0])):
            yield _merge(case, paired, caller)
            group = group[len(paired) :]
        yield from (_batch(case, call) for call in group)


def _switchless(case: AdviceContext, short: list[NamedCall]) -> Iterator[Advice]:
    """A worker that has no core of its own makes each call wait for the scheduler."""
    costs, spare = (
        case.observations.costs,
        (case.observations.machine.cores or 0) - (case.observations.program.threads or 1),
    )
    if not short or spare < 1:
        return
    call = short[0]
    kept = min(costs["switchless"].seconds.value / costs[call.kind].seconds.value, 1)
    yield Advice(
        "switchless",
        transitions.ID,
        f"If {call.name} cannot be batched, mark it transition_using_threads in the EDL, and create the "
        "enclave with one worker for it.",
        saving_s=call.crossings * _each_s(case, call) * (1 - kept),
        evidence=_evidence(call),
        price="a core spins, and requests pass through memory that the host can watch and change.",
        transitions=round(call.crossings),
    )


def _spinning(case: AdviceContext, named: list[NamedCall]) -> Iterator[Advice]:
    """A thread that gets the lock without sleeping also needs no wake-up."""
    for call in (one for one in named if one.name.endswith(WAITS[0])):
        brief = sum(n for number, n in call.calls.bins.items() if bin_s(number) <= _SHORT_WAIT_S)
        brief = round(call.calls.count * brief / (sum(call.calls.bins.values()) or 1))
        caller = _caller(call)
        yield Advice(
            "spin_first",
            transitions.ID,
            f"Try the lock{place(caller)} for up to {format_time(_SHORT_WAIT_S)} before sleeping on it, "
            "with sgx_thread_mutex_trylock: each sleep and each wake-up is an OCALL.",
            saving_s=min(2 * brief * _each_s(case, call), case.seconds(accounts.MUTEXES)),
            evidence=f"{brief:,} of {call.calls.count:,} waits were that short",
            price="none in security; a core spins meanwhile.",
            function=caller.function if caller else None,
            transitions=2 * brief,
        )


def advise(case: AdviceContext, named: list[NamedCall]) -> Iterator[Advice]:
    def is_short(call: NamedCall) -> bool:
        longest_s = _SHORT * case.observations.costs[call.kind].seconds.high
        return (call.calls.quantile_s(0.5) or 0) <= longest_s

    own = (one for one in named if not (one.is_mutex_call or one.is_worker_loop))
    short = [call for call in own if call.crossings >= BATCH and is_short(call)]
    short.sort(key=lambda call: -call.crossings)
    yield from _fewer(case, short)
    yield from _switchless(case, [call for call in short if not call.is_switchless])
    yield from _spinning(case, named)
