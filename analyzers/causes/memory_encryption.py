"""The application's own code, where it runs slower inside: more expensive cache and TLB misses."""

from collections.abc import Iterator
from dataclasses import replace

from ...core.statistics import Estimate, mean
from ...core.units import format_time
from ..observations.observed import Observations
from ..observations.samples import Samples
from ..observations.uses import OWN_TIME, Account, Charge, Weighted, by_count
from ..result import Unjudged
from .cause import CauseDefinition

ID = "memory_encryption"
SLOWER_CODE = Account(ID, "slower_code")

# The runtime's C library is another build than the host's, and the passes are different runs.
_SAME_SPEED = 0.05
_FUNCTIONS_SHOWN = 2


def _function(row: Samples) -> str:
    """A name that both profiles share: perf has no inline frames, and other offsets."""
    frame = next((f for f in row.outwards() if not f.inlined and f.owner != "pal"), row.leaf)
    return frame.function if frame.named else frame.module or frame.function


def _by_function(rows: Weighted, seconds: float) -> dict[str, float]:
    whole, times = sum(weight for _, weight in rows), dict[str, float]()
    for row, weight in rows:
        name = _function(row)
        times[name] = times.get(name, 0) + seconds * weight / whole
    return times


def _may_be_mispriced(
    own: Charge, slower: Estimate, native: Estimate, seen: Observations, priced: list[Charge]
) -> bool:
    """Whether unit costs of twice the size would leave nothing of it. The samples can rule that
    out, but for page faults, whose time they contain."""
    least_s = sum(weight for _, weight in own.rows) * min(seen.stacks.period_s, seen.tick_s)
    faults_s = sum(charge.cpu.value for charge in priced if charge.was_sampled)
    is_proven = least_s - faults_s > native.high * (1 + _SAME_SPEED)
    return not is_proven and slower.value <= sum(charge.cpu.high for charge in priced)


def _slower(own: Charge, seen: Observations, priced: list[Charge]) -> Iterator[Charge]:
    """The application's time inside, less its user time in the native runs."""
    user_times = [
        run.cpu_s - run.system_s
        for run in seen.runs.native
        if run.cpu_s is not None and run.system_s is not None
    ]
    if not (user_times and seen.runs.sgx) or seen.program.unfinished:
        return
    native = mean(user_times).clipped()
    slower = own.cpu - native * Estimate(1 - _SAME_SPEED, 1, 1 + _SAME_SPEED)
    if slower.low <= 0 or _may_be_mispriced(own, slower, native, seen, priced):
        return
    text = f"{format_time(own.cpu.value)} in the program's own code, {format_time(native.value)} natively"
    rows = own.rows
    if seen.stacks.native:
        before = _by_function(by_count(seen.stacks.native), native.value)
        after = _by_function(rows, own.cpu.value)
        growth = {name: seconds - before.get(name, 0) for name, seconds in after.items()}
        for name in sorted(growth, key=lambda name: -growth[name])[:_FUNCTIONS_SHOWN]:
            if growth[name] > _SAME_SPEED * slower.value:
                text += (
                    f"; {name} {format_time(after[name])}, was {format_time(before.get(name, 0))}"
                )
        rows = [
            (row, weight * max(growth[name], 0) / after[name])
            for row, weight in rows
            if weight and (name := _function(row))
        ]
    yield replace(own, account=SLOWER_CODE, cpu=slower, evidence=text, rows=rows)


def adjust(charges: list[Charge], seen: Observations) -> list[Charge]:
    priced = [charge for charge in charges if charge.basis != "measured"]
    owns = (charge for charge in charges if charge.account == OWN_TIME)
    return [*charges, *(slower for own in owns for slower in _slower(own, seen, priced))]


def unjudged(seen: Observations) -> Unjudged | None:
    if not seen.stacks.time:
        return seen.unjudged(ID)
    return None if seen.runs.native else seen.unjudged(ID, options={"--native": "CMD"})


CAUSE = CauseDefinition(ID, unjudged=unjudged, adjust=adjust)
