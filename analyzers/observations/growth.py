"""Compares two profiles of one program, to find the functions and lines that became slower.

The hottest function need not be among them. A function is known by its name alone, since one of the
profiles may be perf's and the other the enclave's.
"""

from __future__ import annotations

import copy
import math
from collections import defaultdict
from collections.abc import Sequence

from .samples import Samples, count
from .uses import Weighted

# A function's growth is taken for chance unless it is this many standard deviations of its samples.
_STANDARD_DEVIATIONS = 3


def function_name(row: Samples) -> str:
    """Return a name for the running function that the enclave's and the native profile share.

    The native profile is perf's, which has no inlined frames, and other offsets for nameless code.
    """
    frames = (frame for frame in row.outwards() if not frame.inlined and frame.owner != "pal")
    frame = next(frames, row.leaf)
    if frame.named:
        return frame.function
    return frame.module or frame.function


def seconds_by_function(rows: Weighted, total_s: float) -> dict[str, float]:
    """Divide `total_s` among the functions that were running in these stacks."""
    total_weight = sum(weight for _, weight in rows)
    seconds: dict[str, float] = {}
    for row, weight in rows:
        name = function_name(row)
        seconds[name] = seconds.get(name, 0) + total_s * weight / total_weight
    return seconds


def _by_function(rows: Sequence[Samples]) -> dict[str, list[Samples]]:
    groups: dict[str, list[Samples]] = defaultdict(list)
    for row in rows:
        if row.count:
            groups[function_name(row)].append(row)
    return groups


def _samples_by_line(rows: Sequence[Samples]) -> dict[int, int]:
    samples: dict[int, int] = defaultdict(int)
    for row in rows:
        samples[row.leaf.line] += row.count
    return samples


def slower_stacks(
    *,
    before: Sequence[Samples],
    before_s: float,
    after: Sequence[Samples],
    after_s: float,
    preferred: Sequence[Samples] = (),
) -> Weighted:
    """Return the stacks of the functions that surely became slower, each with its added seconds.

    `before_s` and `after_s` are the times for which the two profiles stand. A function's stacks
    are taken from `preferred`, a third profile, if it has any, and otherwise from `after`. The time
    that no function is sure to have added goes to a stack that blames none.
    """
    if not (count(before) and count(after)):
        return []
    before_sample_s, after_sample_s = before_s / count(before), after_s / count(after)
    earlier_rows, preferred_rows = _by_function(before), _by_function(preferred)
    slower: list[tuple[Samples, float]] = []
    for name, later in _by_function(after).items():
        earlier = earlier_rows[name]
        added_s = count(later) * after_sample_s - count(earlier) * before_sample_s
        variance = count(later) * after_sample_s**2 + count(earlier) * before_sample_s**2
        if added_s <= _STANDARD_DEVIATIONS * math.sqrt(variance):
            continue
        rows = preferred_rows[name] or later
        sample_s = count(later) * after_sample_s / count(rows)
        earlier_by_line = _samples_by_line(earlier)
        added_by_line_s = {
            line: max(samples * sample_s - earlier_by_line[line] * before_sample_s, 0)
            for line, samples in _samples_by_line(rows).items()
        }
        slower += _shared_out(added_s, rows, added_by_line_s)
    elsewhere_s = after_s - before_s - sum(seconds for _, seconds in slower)
    if slower and elsewhere_s > 0:
        blameless = copy.copy(after[0])
        blameless.blamed = None
        slower.append((blameless, elsewhere_s))
    return slower


def _shared_out(seconds: float, rows: list[Samples], weight_by_line: dict[int, float]) -> Weighted:
    """Divide seconds among one function's stacks by the weights of their lines."""
    samples_by_line = _samples_by_line(rows)
    weighted = [
        (row, weight_by_line[row.leaf.line] * row.count / samples_by_line[row.leaf.line])
        for row in rows
        if weight_by_line[row.leaf.line]
    ]
    total_weight = sum(weight for _, weight in weighted)
    return [(row, seconds * weight / total_weight) for row, weight in weighted]
