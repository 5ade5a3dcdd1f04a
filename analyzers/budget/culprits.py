"""Finds the functions that are to blame for some overhead, and describes them for the user.

The input is call stacks, each with its seconds. A stack already knows the function that it blames,
as `Samples.blamed`. A culprit is such a function with its share of the seconds.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable

from msgspec import UNSET
from msgspec.structs import replace

from ...core.stacks import STANDARD, Frame, short_name
from ..observations.samples import Samples
from ..observations.uses import Charge, Weighted, by_count
from ..result import Culprit
from . import support

_MOST_CULPRITS = 5
_SMALLEST_SHARE = 0.02
# These two limits keep sentences short. The JSON always has the interval and the whole name.
_WIDEST_OMITTED_INTERVAL = 0.2
_LONGEST_NAME = 90


def find(charges: Iterable[Charge]) -> list[Culprit]:
    """Return the culprits of these charges, with shares of all their time that has stacks."""
    return of(part for charge in charges for part in charge.shared_out(charge.cpu.value))


def among(rows: list[Samples]) -> list[Culprit]:
    """Return the culprits of these stacks, weighted by their numbers of samples."""
    return of(by_count(rows))


def of(seconds: Iterable[tuple[Samples, float]]) -> list[Culprit]:
    """Return the culprits of estimated seconds. A single stack is too little to name a function."""
    return _largest(list(seconds), is_doubtful=support.rests_on_one_stack)


def of_timed_calls(seconds: Iterable[tuple[Samples, float]]) -> list[Culprit]:
    """Return the culprits of the measured times of calls, where one long call is evidence enough."""
    return _largest(list(seconds), is_doubtful=support.is_one_stack_for_many_calls)


def grouping_key(frame: Frame, caller: Frame | None) -> tuple[str, str]:
    """Return a value that is equal for all the frames that make one culprit."""
    if frame.package:
        # A package's many functions are one culprit for each function that calls into it.
        return caller.function if caller else "", frame.package
    return frame.function, frame.module


def at_frame(frame: Frame, *, caller: Frame | None, share: float) -> Culprit:
    """Return the culprit for a frame. `caller` is the application's, if the frame is a library's."""
    return Culprit(
        function=frame.function,
        module=frame.module,
        share=share,
        file=frame.file or None,
        line=frame.line or None,
        caller=place(caller) if caller else None,
        package=frame.package or None,
    )


def _largest(stacks: Weighted, *, is_doubtful: Callable[[Weighted], bool]) -> list[Culprit]:
    """Return the functions with the most seconds, but none whose stacks are too few to trust."""
    by_function: dict[tuple[str, str], list[tuple[Samples, float]]] = defaultdict(list)
    for row, seconds in stacks:
        if row.blamed:
            frame, caller = row.blamed
            by_function[grouping_key(frame, caller)].append((row, seconds))
    total_s = sum(seconds for _, seconds in stacks)
    if not total_s:
        return []
    all_stacks = None if support.is_exact(stacks) else support.effective_stacks(stacks)

    culprits = []
    for function_stacks in by_function.values():
        seconds_by_line: dict[tuple[Frame, Frame | None], float] = defaultdict(float)
        for row, seconds in function_stacks:
            assert row.blamed
            seconds_by_line[row.blamed] += seconds
        share = sum(seconds_by_line.values()) / total_s
        if share < _SMALLEST_SHARE or is_doubtful(function_stacks):
            continue
        frame, caller = max(seconds_by_line, key=lambda line: seconds_by_line[line])
        interval = support.interval(function_stacks, share=share, all_stacks=all_stacks)
        culprit = at_frame(frame, caller=caller, share=share)
        culprits.append(replace(culprit, interval=interval or UNSET))
    return sorted(culprits, key=lambda culprit: -culprit.share)[:_MOST_CULPRITS]


def place(where: Frame | Culprit) -> str:
    """Return a function's name with its package, line or binary, as in `append_log (log.c:41)`."""
    name = short_name(where.function)
    if len(name) > _LONGEST_NAME:
        name = f"{name[: _LONGEST_NAME // 3]}...{name[-_LONGEST_NAME // 2 :]}"
    if where.package and where.package != STANDARD:
        return f"{name} (package {where.package})"
    if where.file and where.line:
        return f"{name} ({where.file.rpartition('/')[2]}:{where.line})"
    return name if name.startswith(where.module) else f"{name} ({where.module})"


def describe_share(culprit: Culprit) -> str:
    """Return the share as `62%`, or as `62% (48% to 75%)` where its interval is wide."""
    interval = culprit.interval
    if interval is UNSET:
        return f"{culprit.share:.0%}"
    return share_with_interval(culprit.share, low=interval.low, high=interval.high)


def share_with_interval(share: float, *, low: float | None, high: float | None) -> str:
    """Return a share in percent, with the ends of its interval if they are known and far apart."""
    if low is None or high is None or high - low <= _WIDEST_OMITTED_INTERVAL:
        return f"{share:.0%}"
    return f"{share:.0%} ({low:.0%} to {high:.0%})"


def describe(culprit: Culprit) -> str:
    """Return the culprit's place and, if it is a library's function, who called it."""
    if culprit.caller:
        return f"{place(culprit)}, called by {culprit.caller}"
    return place(culprit)
