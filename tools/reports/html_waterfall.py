"""Lays out the waterfall chart of the HTML report.

The chart starts with the native time, adds a bar for each cause of overhead where the last one
ended, and closes with a bar for the whole time under SGX.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from ...analyzers.result import Cause, Explanation, Phase
from . import budget_wording

# In a phase, a cause with less than this share of the time gets no bar of its own.
MIN_CAUSE_SHARE = 0.005


@dataclass(frozen=True, kw_only=True)
class Bar:
    """One row of the chart. `low_s` and `high_s` give the range of its length, where it has one."""

    name: str
    kind: Literal["native", "cause", "rest", "total"]
    start_s: float = 0
    seconds: float
    low_s: float | None = None
    high_s: float | None = None
    evidence: tuple[str, ...] = ()
    culprits: tuple[str, ...] = ()


class Waterfall:
    """The bars of one chart, on an axis that is long enough for all of them and their ranges."""

    def __init__(self, bars: list[Bar]) -> None:
        self.bars = bars
        ends_s = [bar.start_s + max(bar.high_s or 0, bar.seconds, 0) for bar in bars]
        self._axis_s = max(ends_s, default=0) or 1

    def css_position(self, from_s: float, to_s: float) -> str:
        """Returns the CSS that places an element between two times."""
        left, right = sorted(100 * max(seconds, 0) / self._axis_s for seconds in (from_s, to_s))
        return f"left:{left:.2f}%;width:{right - left:.2f}%"


def of_run(result: Explanation) -> Waterfall:
    """Returns the chart of the whole run."""
    bars = []
    native_s = result.wall_s.native or 0
    if native_s:
        name = "native" if result.baseline == "native" else "native, estimated"
        low_s, high_s = _interval(result, "native")
        bars.append(Bar(name=name, kind="native", seconds=native_s, low_s=low_s, high_s=high_s))
    bars += _cause_bars(result.causes, start_s=native_s)
    if result.unexplained_s is not None:
        bars.append(
            Bar(
                name="unexplained",
                kind="rest",
                start_s=native_s + sum(cause.seconds for cause in result.causes),
                seconds=result.unexplained_s,
                evidence=tuple(budget_wording.unexplained_reasons(result)),
            )
        )
    if sgx_s := result.wall_s.sgx:
        if result.kind == "forecast":
            name = "SGX, forecast"
            base_s = sgx_s - (result.overhead_s or 0)
            low_s = base_s + (result.overhead_low_s or 0)
            high_s = base_s + (result.overhead_high_s or 0)
        else:
            name = "SGX"
            low_s, high_s = _interval(result, "sgx")
        bars.append(Bar(name=name, kind="total", seconds=sgx_s, low_s=low_s, high_s=high_s))
    return Waterfall(bars)


def of_phase(result: Explanation, phase: Phase) -> Waterfall:
    """Returns the chart of one phase. No native time is known for it, so it starts with "all else"."""
    causes = [cause for cause in phase.causes if cause.seconds >= MIN_CAUSE_SHARE * phase.wall_s]
    other_s = max(phase.wall_s - sum(cause.seconds for cause in causes), 0)
    total_name = "the phase, forecast" if result.kind == "forecast" else "the phase"
    bars = [Bar(name="all else", kind="native", seconds=other_s)]
    bars += _cause_bars(causes, start_s=other_s)
    bars.append(Bar(name=total_name, kind="total", seconds=phase.wall_s))
    return Waterfall(bars)


def blank_for_range(result: Explanation) -> Waterfall:
    """Returns a chart with empty bars, which the page's script fills in for a range of time."""
    total_name = "the selection, forecast" if result.kind == "forecast" else "the selection"
    bars = [Bar(name="all else", kind="native", seconds=0)]
    bars += [Bar(name=cause.id, kind="cause", seconds=0) for cause in result.causes]
    bars.append(Bar(name=total_name, kind="total", seconds=0))
    return Waterfall(bars)


def _interval(result: Explanation, side: str) -> tuple[float | None, float | None]:
    interval = result.intervals.get(side)
    if not interval:
        return None, None
    return interval.low_s, interval.high_s


def _cause_bars(causes: list[Cause], *, start_s: float) -> list[Bar]:
    bars = []
    for cause in causes:
        bars.append(
            Bar(
                name=cause.id,
                kind="cause",
                start_s=start_s,
                seconds=cause.seconds,
                low_s=cause.low_s,
                high_s=cause.high_s,
                evidence=tuple(cause.evidence),
                culprits=tuple(budget_wording.main_culprits(cause)),
            )
        )
        start_s += cause.seconds
    return bars
