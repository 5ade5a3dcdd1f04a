"""Decides how often `record` times a program, where the user has not said."""

from collections.abc import Sequence

from ...core.compare import compare_times
from ...core.statistics import mean

# A short program is repeated for about this long, but no more often than this. Two runs give a
# uselessly wide interval, so a program for which three are too many is timed once.
_TIME_FOR_REPEATS_S = 15
_FEWEST_ROUNDS = 3
_MOST_ROUNDS = 15
# The repeats never end before this round. The first run only warms up, and `diff` cannot tell a
# change from fewer than four others.
FIRST_ROUND_THAT_MAY_BE_LAST = 5
# An interval is narrow if it reaches no further than the larger of these from its value.
_SHARE_OF_OVERHEAD = 0.05
_SHARE_OF_RUN = 0.025


def most_rounds(wall_s: float) -> int:
    """Returns the most rounds that a program of this length gets."""
    affordable = int(_TIME_FOR_REPEATS_S / max(wall_s, 1e-3))
    return min(affordable, _MOST_ROUNDS) if affordable >= _FEWEST_ROUNDS else 1


def are_enough(program_s: Sequence[float], *, baseline_s: Sequence[float] = ()) -> bool:
    """Says whether the overhead, or without a baseline the program's time, has a narrow interval."""
    if len(program_s) < FIRST_ROUND_THAT_MAY_BE_LAST:
        return False
    wall = mean(program_s[1:])
    allowed_s = _SHARE_OF_RUN * wall.value
    if not baseline_s:
        return wall.high - wall.value <= allowed_s
    if len(baseline_s) < FIRST_ROUND_THAT_MAY_BE_LAST:
        return False
    comparison = compare_times(before=baseline_s[1:], after=program_s[1:])
    overhead_s = abs(comparison.difference.value)
    return comparison.difference_is_within(max(allowed_s, _SHARE_OF_OVERHEAD * overhead_s))
