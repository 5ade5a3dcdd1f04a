"""Compares the slowest requests of the run that has their history with those of the reported run."""

from __future__ import annotations

from ...core.requests import Durations, SlowExchange
from .activities import SHORTEST_STALL_S

# Two slow requests are alike if neither took over this many times as long as the other.
_MOST_RATIO = 2
# Two tails are alike if the requests that are alike have this share of the time of each.
_LEAST_SHARE = 0.5


def in_common(slowest: list[SlowExchange], reported: Durations) -> list[SlowExchange]:
    """Return the requests that have their like in the reported run, or none if the tails differ.

    `slowest` begins with the slowest. Requests that are too quick to hold a stall are not compared.
    """
    count = reported.count
    tail_s = [reported.quantile_s((count - rank - 0.5) / count) for rank in range(len(slowest))]
    unmatched_s = list(tail_s)
    common = []
    for exchange in slowest:
        like_s = next((other_s for other_s in unmatched_s if _alike(exchange, other_s)), None)
        if like_s is not None:
            unmatched_s.remove(like_s)
        if like_s is not None or exchange.duration_s < SHORTEST_STALL_S:
            common.append(exchange)
    examined_s = _stalled_s([exchange.duration_s for exchange in slowest])
    common_s = _stalled_s([exchange.duration_s for exchange in common])
    matched_s = _stalled_s(tail_s) - _stalled_s(unmatched_s)
    if common_s < _LEAST_SHARE * examined_s or matched_s < _LEAST_SHARE * _stalled_s(tail_s):
        return []
    return common


def _alike(exchange: SlowExchange, other_s: float) -> bool:
    return other_s / _MOST_RATIO <= exchange.duration_s <= other_s * _MOST_RATIO


def _stalled_s(durations_s: list[float]) -> float:
    return sum(seconds for seconds in durations_s if seconds >= SHORTEST_STALL_S)
