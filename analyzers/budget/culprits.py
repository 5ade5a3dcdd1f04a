"""From a cause's charges to the functions that are to blame."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable

from msgspec import UNSET

from ...core.stacks import STANDARD, Frame, short_name
from ..observations.samples import Samples
from ..observations.uses import Charge, Weighted, by_count
from ..result import Culprit
from . import support

_MOST_CULPRITS = 5
_SMALLEST_SHARE = 0.02
_WIDEST_UNSAID = 0.2  # of a share's interval, in a sentence; the JSON always has it
_LONGEST_NAME = 90  # in a sentence; the JSON has it whole


def _identity(frame: Frame, caller: Frame | None) -> tuple[str, str]:
    """A package's many functions are one culprit for each function that calls it."""
    if frame.package:
        return caller.function if caller else "", frame.package
    return frame.function, frame.module


def find(charges: Iterable[Charge]) -> list[Culprit]:
    """Shares are of all the time that has stacks, so they add up to 1 at most."""
    return of(part for charge in charges for part in charge.shared_out(charge.cpu.value))


def of(seconds: Iterable[tuple[Samples, float]]) -> list[Culprit]:
    """For seconds that follow from the stacks' weights. No function is named on one stack."""
    return _largest(list(seconds), is_doubtful=support.rests_on_one_stack)


def of_timed_calls(seconds: Iterable[tuple[Samples, float]]) -> list[Culprit]:
    """For the measured times of calls, where one long call is evidence enough."""
    return _largest(list(seconds), is_doubtful=support.is_one_stack_for_many_calls)


def _largest(parts: Weighted, *, is_doubtful: Callable[[Weighted], bool]) -> list[Culprit]:
    by_function: dict[tuple[str, str], list[tuple[Samples, float]]] = defaultdict(list)
    for row, part in parts:
        if row.blamed:
            by_function[_identity(*row.blamed)].append((row, part))
    whole = sum(part for _, part in parts)
    if not whole:
        return []
    all_stacks = None if support.is_exact(parts) else support.effective_stacks(parts)

    culprits = []
    for own in by_function.values():
        lines: dict[tuple[Frame, Frame | None], float] = defaultdict(float)
        for row, part in own:
            assert row.blamed
            lines[row.blamed] += part
        share = sum(lines.values()) / whole
        if share < _SMALLEST_SHARE or is_doubtful(own):
            continue
        frame, caller = max(lines, key=lambda line: lines[line])
        culprits.append(
            Culprit(
                function=frame.function,
                module=frame.module,
                share=share,
                file=frame.file or None,
                line=frame.line or None,
                caller=place(caller) if caller else None,
                package=frame.package or None,
                interval=support.interval(own, share=share, all_stacks=all_stacks) or UNSET,
            )
        )
    return sorted(culprits, key=lambda culprit: -culprit.share)[:_MOST_CULPRITS]


def among(rows: list[Samples]) -> list[Culprit]:
    """By their counts."""
    return of(by_count(rows))


def place(where: Frame | Culprit) -> str:
    """`append_log (log.c:41)`, or the package, or the module where there is no line."""
    name = short_name(where.function)
    if len(name) > _LONGEST_NAME:
        name = f"{name[: _LONGEST_NAME // 3]}...{name[-_LONGEST_NAME // 2 :]}"
    if where.package and where.package != STANDARD:
        return f"{name} (package {where.package})"
    if where.file and where.line:
        return f"{name} ({where.file.rpartition('/')[2]}:{where.line})"
    return name if name.startswith(where.module) else f"{name} ({where.module})"


def describe_share(culprit: Culprit) -> str:
    """`62%`, or `62% (48% to 75%)` where the stacks leave that much doubt."""
    interval = culprit.interval
    if interval is UNSET or interval.high - interval.low <= _WIDEST_UNSAID:
        return f"{culprit.share:.0%}"
    return f"{culprit.share:.0%} ({interval.low:.0%} to {interval.high:.0%})"


def describe(culprit: Culprit) -> str:
    return place(culprit) + (f", called by {culprit.caller}" if culprit.caller else "")
