"""The one place in which a count becomes seconds."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from ...core.costs import Cost, Costs
from ...core.statistics import Estimate, total
from ...core.units import counted, format_time
from ..observations.uses import Charge, Use

_NOUNS = {
    "ocall": "OCALL",
    "ecall": "ECALL",
    "switchless": "switchless call",
    "ocall_byte": "copied byte",
    "libos_call": "LibOS call",
    "aex": "timer tick",
    "trap_cpuid": "trapped CPUID",
    "trap_rdtsc": "trapped RDTSC",
    "trap_syscall": "raw SYSCALL",
    "trap_other": "other trap",
    "trap_unknown": "trap",
    "hash_byte": "hashed byte",
    "compile_byte": "recompiled byte",
    "encrypt_byte": "encrypted byte",
    "decrypt_byte": "decrypted byte",
    "pipe_byte": "piped byte",
    "fork_byte": "copied byte",
    "thread": "new thread",
    "zero_page": "zeroed page",
    "first_touch": "first touch",
    "first_touch_beyond_epc": "first touch",
    "host_fault": "natively untouched page",
    "epc_reload": "reload",
    "edmm_page": "added page",
    "edmm_remove": "removed page",
}


def describe_cost(cost: Cost) -> str:
    bound = f" for an older CPU (upper bound {format_time(cost.seconds.high)})"
    return f"{format_time(cost.seconds.value)}, {cost.basis}{bound * cost.upper_bound}"


def _charge(use: Use, costs: Costs) -> Charge:
    if not use.cost:
        return Charge(use.account, use.count, "measured", use.text, use.rows, serial=use.serial)
    cost = costs["trap" if use.cost.startswith("trap_") and use.cost not in costs else use.cost]
    if use.plus:
        cost = Cost(
            seconds=cost.seconds + costs[use.plus].seconds,
            basis=cost.basis,
            upper_bound=cost.upper_bound,
        )
    seconds = use.count * cost.seconds
    if cost.upper_bound:  # a newer CPU may be any amount faster
        seconds = Estimate(0, seconds.value, seconds.high)
    seconds += costs["ocall_byte"].seconds * use.copied_bytes
    noun = use.noun or _NOUNS.get(use.cost, use.cost)
    events = counted(use.count.value, noun, noun + "es" if noun.endswith("ch") else "")
    text = use.text.format(count=events, cost=describe_cost(cost))
    return Charge(
        *(use.account, seconds, cost.basis, text, use.rows, use.was_sampled),
        serial=use.serial,
        count=use.count.value,
    )


def price(uses: Iterable[Use], costs: Costs) -> list[Charge]:
    """Uses of one thing, for one account, make one charge."""
    groups: dict[tuple[object, ...], list[Use]] = {}
    for use in uses:
        if not costs.is_calibrated(use.within):
            groups.setdefault((use.account, use.cost, use.noun), []).append(use)
    merged = (
        replace(
            alike[0],
            count=total(use.count for use in alike),
            rows=[row for use in alike for row in use.rows],
            copied_bytes=sum(use.copied_bytes for use in alike),
        )
        for alike in groups.values()
    )
    return [_charge(use, costs) for use in merged]
