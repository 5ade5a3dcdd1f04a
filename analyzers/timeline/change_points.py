"""Finds the points at which a series changes, by splitting it in two again and again.

The series is a table. Each row is a cell of time, and each column something in which time was spent,
such as a function. Two segments differ if some column's share of the time differs much between them.
"""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from ..runtimes.aligned_timeline import Amounts

_MOST_CHANGES = 7
# A trial split needs only this part of the difference that a change must have in the end.
_TRIAL_DIFFERENCE = 0.25
# Sums are raised to this before they divide, so that an empty cell gives a share of 0.
# It also makes up for the rounding in a sum of fractions.
_TINY = 1e-9


def find(
    amounts: Amounts, *, totals: Amounts, fewest_cells: Amounts, least_difference: float
) -> list[int]:
    """Return the index of each segment's first cell, and then the number of cells.

    `totals` has each cell's whole time, and a cell without any is ignored. `fewest_cells` says for
    each cell how many of its kind it takes to make a segment.

    A segment between two that are alike differs little from both together. So splits are first made
    freely, and those between segments that are alike are then undone.
    """
    shares = amounts / np.maximum(totals, _TINY)[:, None]
    weights = (totals > 0).astype(np.float64)

    cuts = [0, len(shares)]
    for _ in range(2 * _MOST_CHANGES):
        candidates = []
        for first, last in itertools.pairwise(cuts):
            gain, offset = _best_split(
                shares[first:last],
                weights=weights[first:last],
                fewest_cells=fewest_cells[first:last],
                least_difference=_TRIAL_DIFFERENCE * least_difference,
            )
            candidates.append((gain, first + offset))
        gain, cut = max(candidates)
        if not gain:
            break
        cuts = sorted([*cuts, cut])

    while len(cuts) > 2:
        segment_shares = [
            amounts[first:last].sum(axis=0) / (totals[first:last].sum() or 1)
            for first, last in itertools.pairwise(cuts)
        ]
        differences = abs(np.diff(segment_shares, axis=0)).max(axis=1)
        if differences.min() >= least_difference and len(differences) <= _MOST_CHANGES:
            break
        del cuts[int(differences.argmin()) + 1]
    return cuts


def _best_split(
    shares: Amounts, *, weights: Amounts, fewest_cells: Amounts, least_difference: float
) -> tuple[float, int]:
    """Return how much the best split lowers the squared error, and the first cell after it.

    Both are 0 if the two sides would be too short, or would differ too little.
    """
    # These lengths are in units of the shortest segment.
    lengths = (weights / fewest_cells).cumsum()
    is_long_enough = np.minimum(lengths[:-1], lengths[-1] - lengths[:-1]) >= 1 - _TINY
    if not is_long_enough.any():
        return 0, 0
    sums = (shares * weights[:, None]).cumsum(axis=0)
    cells = weights.cumsum()
    left_cells = cells[:-1]
    right_cells = cells[-1] - left_cells
    left_means = sums[:-1] / np.maximum(left_cells, _TINY)[:, None]
    right_means = (sums[-1] - sums[:-1]) / np.maximum(right_cells, _TINY)[:, None]
    differences = left_means - right_means

    gains = (differences**2).sum(axis=1) * left_cells * right_cells / max(cells[-1], _TINY)
    gains[~is_long_enough] = 0
    best = int(gains.argmax())
    if abs(differences[best]).max() < least_difference:
        return 0, 0
    return float(gains[best]), best + 1
