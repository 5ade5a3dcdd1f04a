"""Gives each round of ticks its weight: the number of periods that its stacks stand for.

The weights add up to the time that has passed. But if sgxprof itself stands still for a while, the one
stack that follows must not stand for all of that. So the next several rounds share it.
"""

# A round stands for at most this many times the usual gap between two.
_MOST_GAPS_PER_ROUND = 3


class TickWeights:
    def __init__(self, *, period_s: float, start_s: float) -> None:
        self._period_s = period_s
        self._weighed_until_s = start_s
        self._last_round_s = start_s
        self._last_gap_s = period_s

    def of_round(self, now_s: float) -> int:
        """Return the weight of a round that begins now."""
        gap_s = now_s - self._last_round_s
        # A gap is usual only if the one before it was as long.
        most_s = _MOST_GAPS_PER_ROUND * min(gap_s, self._last_gap_s)
        owed_s = now_s - self._weighed_until_s
        weight = max(round(min(owed_s, most_s) / self._period_s), 1)
        self._weighed_until_s += weight * self._period_s
        self._last_round_s = now_s
        self._last_gap_s = gap_s
        return weight
