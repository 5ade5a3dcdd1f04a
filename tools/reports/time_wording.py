"""Sentences on phases, stalls and waits."""

from collections.abc import Iterator

from ...analyzers.budget.culprits import describe, describe_share
from ...analyzers.result import Explanation
from ...analyzers.timeline.picture import Rate
from ...analyzers.timeline.stretches import BUILDING, LOADING
from ...core.units import counted, format_size, format_time

STATES = {
    "inside": "inside",
    "host": "in the host",
    "runnable": "without a core",
    "lock": "waiting for a thread",
    "sleep": "sleeping",
    "io": "waiting for I/O",
}
_WAITS = {"lock": "for locks", "sleep": "asleep", "io": "for I/O", "cpu": "for a core"}
_NOTABLE = 0.05  # of the run, or of a phase


def peak(rate: Rate) -> str:
    most = max(rate.values, default=0)
    return format_size(most) if rate.unit == "B" else f"{most:,.0f}{rate.unit}"


def phases(result: Explanation) -> Iterator[str]:
    for phase in result.phases:
        length_s = phase.end_s - phase.start_s
        causes = [
            c for c in phase.causes[:2] if c.seconds >= _NOTABLE * length_s and c.id != "startup"
        ]
        lost = "".join(f", {format_time(cause.seconds)} of {cause.id}" for cause in causes)
        lost += " more on hardware" * bool(lost and result.kind == "forecast")
        yield f"{phase.start_s:.2f} to {phase.end_s:.2f} s: {phase.name}{lost}"


def phases_of_work(result: Explanation) -> list[str]:
    """A steady program has none worth showing."""
    pairs = zip(result.phases, phases(result), strict=True)
    found = [text for phase, text in pairs if phase.name not in (BUILDING, LOADING)]
    return found if len(found) > 1 else []


def stalls(result: Explanation) -> Iterator[str]:
    for stall in result.stalls:
        when = (
            f"every {format_time(stall.period_s)} ({stall.count:,} times)"
            if stall.period_s
            else f"at {stall.starts_s[0]:.2f} s"
        )
        yield f"{stall.place} stalls for {format_time(stall.length_s)} {when}"


def waits(result: Explanation) -> Iterator[str]:
    for wait in result.waits:
        if wait.seconds >= _NOTABLE * (result.wall_s.sgx or 0):
            first = wait.culprits[0] if wait.culprits else None
            where = f", {describe_share(first)} in {describe(first)}" if first else ""
            yield f"{format_time(wait.seconds)} {_WAITS[wait.kind]}{where}"


def concurrency(result: Explanation) -> str:
    if not (found := result.concurrency):
        return ""
    where = f" in {describe(found.culprit)}" if found.culprit else ""
    why = {
        "lock": f", held back by a lock{where}",
        "serial": f", and one works alone for long{where}",
        "cores": ", for want of cores",
        None: "",
    }[found.held_back_by]
    return f"{found.at_once:.1f} of {counted(found.threads, 'working thread')} run at once{why}"
