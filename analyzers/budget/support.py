"""Says how sure a function's share of some overhead is, given how few call stacks were read.

Where only some events get a stack, one stack can stand for thousands of them, and by chance it may
be that of a function which made a single call. `Stack.support` has the number of stacks that were
really read. Here `parts` are stacks, each with its part of the seconds.
"""

from __future__ import annotations

import math

from ...core import statistics
from ..observations.uses import Weighted
from ..result import ShareInterval

# No function is named on the evidence of fewer stacks than this.
_FEWEST_STACKS = 2


def effective_stacks(parts: Weighted) -> float | None:
    """Return how many stacks of equal weight would say as much as these do (Kish's effective
    sample size), or None if the recording does not have the counts."""
    counted = [(row.stack.support, part) for row, part in parts if row.stack.support and part]
    if not counted:
        return None
    total_s = math.fsum(part for _, part in counted)
    return 1 / math.fsum(
        (part / total_s) ** 2 / support.effective_stacks for support, part in counted
    )


def rests_on_one_stack(parts: Weighted) -> bool:
    """Tell whether estimated seconds have, in effect, the evidence of only one stack."""
    stacks = effective_stacks(parts)
    return stacks is not None and round(stacks, 6) < _FEWEST_STACKS


def is_one_stack_for_many_calls(parts: Weighted) -> bool:
    """Tell whether the measured times of several calls were all attributed by a single stack."""
    supports = [row.stack.support for row, part in parts if row.stack.support and part]
    if all(support.is_complete for support in supports):
        return False
    return sum(support.stacks for support in supports) < _FEWEST_STACKS


def is_exact(parts: Weighted) -> bool:
    """Tell whether each event had a stack of its own. Timer ticks only ever sample the time."""
    return all(
        row.is_ocall and row.stack.support.is_complete for row, _ in parts if row.stack.support
    )


def interval(own: Weighted, *, share: float, all_stacks: float | None) -> ShareInterval | None:
    """Return the share's 95% interval, after Korn and Graubard: Clopper and Pearson's, for the
    effective number of stacks. `own` has the function's stacks. `all_stacks` is the effective number
    for all functions together, or None if each event had a stack."""
    own_stacks = effective_stacks(own)
    if own_stacks is None:
        return None
    stacks_read = round(sum(row.stack.support.stacks for row, _ in own if row.stack.support))
    if all_stacks is None:
        return ShareInterval(low=share, high=share, stacks=stacks_read)
    sample_size = min(all_stacks, own_stacks / share)
    ends = statistics.share(min(share, 1) * sample_size, sample_size)
    return ShareInterval(low=min(ends.low, share), high=max(ends.high, share), stacks=stacks_read)
