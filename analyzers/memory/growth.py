"""Says in plain words how a process's memory went over time.

Sizes alone cannot tell a leak from data that the program needs. So growth is called steady only if
it is even and lasts to the end, and only growth that lasts long is called a possible leak.
A program that loads its data and then works on it levels off.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from ...core.memory import Point
from ...core.units import MIB, format_size, format_time
from ..result import Growth

# A curve has times in seconds, and sizes in bytes.
_Curve = Sequence[tuple[float, int]]

# The second half of the run is judged, in this many stretches. The first half may be its start.
_STRETCHES = 4
# A program may take these shares of its run to exit, and to free its memory before that.
_MAX_EXIT_SHARE = 0.05
_MAX_CLEAN_UP_SHARE = 0.15
# Less growth than this is within what buffers and caches of the C library come to.
_MIN_GROWTH_BYTES = 4 * MIB
# Growth is even if each stretch adds at least this part of what the mean stretch does.
_MIN_PART_OF_MEAN = 1 / 3
# Memory has levelled off once it has made this share of its whole rise.
_LEVEL_SHARE = 0.95
# It must then stay there for this share of the run.
_MIN_LEVEL_TIME_SHARE = 0.2
# A shorter rise is more likely the loading of data than a leak, unless it ended in a refusal.
_MIN_SECONDS_FOR_A_LEAK = 5
# A rise that is over sooner than this is not worth a word.
_MIN_SECONDS_OF_GROWTH = 0.2
# Nor is a short one that adds less than this share, as a runtime does while it starts.
_MIN_SHARE_OF_A_SHORT_RISE = 0.1


def judge(points: Sequence[Point], *, was_refused: bool = False) -> Growth | None:
    """Returns how a process's memory grew over time, or None if there are too few points to tell."""
    points = [point for point in points if point.total_bytes]
    if len(points) < 2 or points[-1].at_s <= points[0].at_s:
        return None
    reserved = [(point.at_s, point.total_bytes) for point in points]
    # A leak shows earlier, and more evenly, in what malloc has given out than in what it reserves.
    allocated = [
        (point.at_s, point.malloc_bytes) for point in points if point.malloc_bytes is not None
    ]
    for subject, curve in (("What malloc has given out", allocated), ("Memory", reserved)):
        if growth := _steady(subject, curve, was_refused=was_refused):
            return growth

    first_s, first_bytes = reserved[0]
    last_s, _ = reserved[-1]
    peak_bytes = max(size_bytes for _, size_bytes in reserved)
    if peak_bytes - first_bytes < _MIN_GROWTH_BYTES:
        return Growth(
            shape="flat", text=f"Memory hardly grew, and was at most {format_size(peak_bytes)}."
        )
    level_bytes = first_bytes + _LEVEL_SHARE * (peak_bytes - first_bytes)
    level_s = next(at_s for at_s, size_bytes in reserved if size_bytes >= level_bytes)
    if last_s - level_s >= _MIN_LEVEL_TIME_SHARE * (last_s - first_s):
        return Growth(
            shape="levels_off",
            text=f"Memory was near its peak after {format_time(level_s)}, and hardly grew in the "
            f"remaining {format_time(last_s - level_s)}.",
        )
    return Growth(shape="other", text="Memory reached its peak near the end of the run.")


def _steady(subject: str, curve: _Curve, *, was_refused: bool) -> Growth | None:
    curve = _without_clean_up(curve)
    if len(curve) <= _STRETCHES:
        return None
    end_s = curve[-1][0]
    middle_s = (curve[0][0] + end_s) / 2
    seconds = end_s - middle_s
    if seconds <= 0 or (seconds < _MIN_SECONDS_OF_GROWTH and not was_refused):
        return None
    edges_s = [middle_s + seconds * number / _STRETCHES for number in range(_STRETCHES)] + [end_s]
    levels = [max(size for at_s, size in curve if at_s <= edge_s) for edge_s in edges_s]
    rises = [later - earlier for earlier, later in itertools.pairwise(levels)]
    if sum(rises) < _MIN_GROWTH_BYTES or min(rises) < _MIN_PART_OF_MEAN * sum(rises) / _STRETCHES:
        return None
    if _has_stopped_rising(curve, since_s=middle_s):
        return None
    # The teeth of a garbage collector's sawtooth may differ in height by chance.
    if _largest_fall(curve, since_s=middle_s) > sum(rises):
        return None

    text = (
        f"{subject} grew steadily up to the end, by {format_size(sum(rises))} in the last "
        f"{format_time(seconds)}."
    )
    may_be_leak = was_refused or seconds >= _MIN_SECONDS_FOR_A_LEAK
    if not may_be_leak and sum(rises) < _MIN_SHARE_OF_A_SHORT_RISE * levels[-1]:
        return None
    if may_be_leak:
        text += " Unless the program is meant to keep all that it reads or makes, look for a leak."
    else:
        text += (
            " So short a run may only be loading its data. See whether it goes on in a longer one."
        )
    return Growth(shape="steady", text=text, bytes_per_s=sum(rises) / seconds)


def _without_clean_up(curve: _Curve) -> _Curve:
    """Leaves out a short fall at the end, since an interpreter frees even a leak as it exits."""
    if not curve:
        return curve
    level_bytes = _LEVEL_SHARE * max(size for _, size in curve)
    last_high_s = max(at_s for at_s, size in curve if size >= level_bytes)
    start_s, end_s = curve[0][0], curve[-1][0]
    if end_s - last_high_s > _MAX_CLEAN_UP_SHARE * (end_s - start_s):
        return curve
    return [(at_s, size) for at_s, size in curve if at_s <= last_high_s]


def _has_stopped_rising(curve: _Curve, *, since_s: float) -> bool:
    """Says whether the last new high was longer ago than the pauses between the others explain."""
    highs_s = [since_s]
    highest_bytes = 0
    for at_s, size in curve:
        if size > highest_bytes and at_s > since_s:
            highs_s.append(at_s)
        highest_bytes = max(highest_bytes, size)
    longest_pause_s = max(later - earlier for earlier, later in itertools.pairwise(highs_s))
    start_s, end_s = curve[0][0], curve[-1][0]
    return end_s - highs_s[-1] > max(longest_pause_s, _MAX_EXIT_SHARE * (end_s - start_s))


def _largest_fall(curve: _Curve, *, since_s: float) -> int:
    sizes = [size for at_s, size in curve if at_s >= since_s]
    highs = itertools.accumulate(sizes, max)
    return max(high - size for high, size in zip(highs, sizes, strict=True))
