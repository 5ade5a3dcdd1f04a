"""Says how far the stacks that were read bear a share out.

Where only some events get a stack, one stack can stand for thousands of them, and by chance it may
be that of a function which made a single call.
"""

from __future__ import annotations

import math

from ...core import statistics
from ..observations.uses import Weighted
from ..result import ShareInterval

_FEWEST_STACKS = 2


def effective_stacks(parts: Weighted) -> float | None:
    """Returns how many stacks of equal weight would say as much as these do (Kish's effective
    sample size), or None if the recording does not have the counts."""
    counted = [(row.stack.support, part) for row, part in parts if row.stack.support and part]
    if not counted:
        return None
    whole = math.fsum(part for _, part in counted)
    return 1 / math.fsum(
        (part / whole) ** 2 / support.effective_stacks for support, part in counted
    )


def rests_on_one_stack(parts: Weighted) -> bool:
    """Whether the parts, which are sized by their stacks' weights, are as good as one stack's."""
    stacks = effective_stacks(parts)
    return stacks is not None and round(stacks, 6) < _FEWEST_STACKS


def is_one_stack_for_many_calls(parts: Weighted) -> bool:
    """The same for parts that are the times of calls. One call that was timed is no estimate."""
    supports = [row.stack.support for row, part in parts if row.stack.support and part]
    if all(support.is_complete for support in supports):
        return False
    return sum(support.stacks for support in supports) < _FEWEST_STACKS


def is_exact(parts: Weighted) -> bool:
    """Whether each event had a stack of its own. Ticks are always a sample of the time."""
    return all(
        row.is_ocall and row.stack.support.is_complete for row, _ in parts if row.stack.support
    )


def interval(own: Weighted, *, share: float, all_stacks: float | None) -> ShareInterval | None:
    """Returns the share's 95% interval, after Korn and Graubard: Clopper and Pearson's, for the
    effective number of stacks. `all_stacks` is that of the whole, or None if the whole is exact."""
    own_stacks = effective_stacks(own)
    if own_stacks is None:
        return None
    read = round(sum(row.stack.support.stacks for row, _ in own if row.stack.support))
    if all_stacks is None:
        return ShareInterval(low=share, high=share, stacks=read)
    size = min(all_stacks, own_stacks / share)
    ends = statistics.share(min(share, 1) * size, size)
    return ShareInterval(low=min(ends.low, share), high=max(ends.high, share), stacks=read)
