"""Turns counts of events into seconds, by multiplying each count by its unit cost.

A `Use` is a number of like events, and the `Charge` that it becomes has their seconds and a line of
evidence for the user. Both belong to an account, which is one part of one cause of overhead.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from ...core.costs import Cost, Costs
from ...core.statistics import Estimate, total
from ...core.units import counted, format_time
from ..observations.uses import Charge, Use

# What the evidence calls one event, by the name of its unit cost.
_NOUNS = {
    "ocall": "OCALL",
    "ecall": "ECALL",
    "switchless": "switchless call",
    "ocall_byte": "copied byte",
    "ocall_refill": "TLB and cache refill",
    "file_write": "host file write",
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
    """Return a unit cost and where it comes from, as in `8.0 us, calibrated`."""
    text = f"{format_time(cost.seconds.value)}, {cost.basis}"
    if cost.upper_bound:
        text += f" for an older CPU (upper bound {format_time(cost.seconds.high)})"
    return text


def _unit_cost(use: Use, costs: Costs) -> Cost:
    name = use.cost
    if name.startswith("trap_") and name not in costs:
        # This kind of trap has no cost of its own, so that of a trap in general is used.
        name = "trap"
    cost = costs[name]
    if not use.plus:
        return cost
    seconds = cost.seconds + costs[use.plus].seconds
    return Cost(seconds=seconds, basis=cost.basis, upper_bound=cost.upper_bound)


def _charge(use: Use, costs: Costs) -> Charge:
    if not use.cost:
        # A use without a unit cost is already in measured seconds.
        return Charge(
            account=use.account,
            cpu=use.count,
            basis="measured",
            evidence=use.text,
            rows=use.rows,
            serial=use.serial,
        )
    cost = _unit_cost(use, costs)
    seconds = use.count * cost.seconds
    if cost.upper_bound:
        # The cost was measured on an older CPU, and a newer one may be any amount faster.
        seconds = Estimate(0, seconds.value, seconds.high)
    seconds += costs["ocall_byte"].seconds * use.copied_bytes
    noun = use.noun or _NOUNS.get(use.cost, use.cost)
    plural = f"{noun}es" if noun.endswith("ch") else ""
    events = counted(use.count.value, noun, plural)
    return Charge(
        account=use.account,
        cpu=seconds,
        basis=cost.basis,
        evidence=use.text.format(count=events, cost=describe_cost(cost)),
        rows=use.rows,
        was_sampled=use.was_sampled,
        serial=use.serial,
        count=use.count.value,
    )


def price(uses: Iterable[Use], costs: Costs) -> list[Charge]:
    """Return one charge for each account and kind of event among the uses."""
    groups: dict[tuple[object, ...], list[Use]] = {}
    for use in uses:
        # A calibrated cost of a whole start or fork already contains the events within it.
        if not costs.is_calibrated(use.within):
            groups.setdefault((use.account, use.cost, use.noun), []).append(use)
    charges = []
    for group in groups.values():
        merged = replace(
            group[0],
            count=total(use.count for use in group),
            rows=[row for use in group for row in use.rows],
            copied_bytes=sum(use.copied_bytes for use in group),
        )
        charges.append(_charge(merged, costs))
    return charges
