"""Places numbers, or the values of a parameter, along an axis of a chart, and chooses its ticks.

A position is a percentage of the axis, so that a chart fits a screen of any width.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

_MAX_INTERVALS = 5  # More labels would not fit on a phone.
_MAX_LINEAR_RATIO = 50  # Over a wider range, a linear axis presses the small numbers together.
_MARGIN_PERCENT = 5  # This keeps a parameter's first and last values off the frame.
_PERCENT_PER_CHARACTER = 2.3  # This is how much of a phone's axis one character of a label takes.
_MAX_LABEL_CHARACTERS = 14


@dataclass(frozen=True, kw_only=True)
class AxisTick:
    percent: float
    label: str


def short_label(text: str) -> str:
    if len(text) <= _MAX_LABEL_CHARACTERS:
        return text
    return text[: _MAX_LABEL_CHARACTERS - 1] + "…"


class NumberAxis:
    """An axis with round ends that holds some numbers. It includes zero, or is logarithmic."""

    def __init__(self, numbers: Sequence[float]) -> None:
        low, high = min(numbers), max(numbers)
        self.is_logarithmic = low > 0 and high > _MAX_LINEAR_RATIO * low
        if self.is_logarithmic:
            self._ticks = _powers_of_ten(low, high)
        else:
            self._ticks = _round_steps(min(low, 0), max(high, 0))

    def percent(self, number: float) -> float:
        """Returns the position of a number. One beyond the axis is placed at its end."""
        low, high = self._ticks[0], self._ticks[-1]
        number = min(max(number, low), high)
        if self.is_logarithmic:
            return round(100 * math.log(number / low) / math.log(high / low), 2)
        return round(100 * (number - low) / (high - low), 2)

    def ticks(self, label: Callable[[float], str]) -> list[AxisTick]:
        return [AxisTick(percent=self.percent(tick), label=label(tick)) for tick in self._ticks]


def _powers_of_ten(low: float, high: float) -> list[float]:
    first, last = math.floor(math.log10(low)), math.ceil(math.log10(high))
    step = math.ceil((last - first) / _MAX_INTERVALS)
    return [10.0**power for power in range(first, last + step, step)]


def _round_steps(low: float, high: float) -> list[float]:
    if low == high:
        return [0, 1]
    min_step = (high - low) / _MAX_INTERVALS
    power_of_ten = 10.0 ** math.floor(math.log10(min_step))
    steps = (factor * power_of_ten for factor in (1, 2, 5, 10, 20))
    step = next(step for step in steps if step >= min_step)
    return [number * step for number in range(math.floor(low / step), math.ceil(high / step) + 1)]


class ParameterAxis:
    """An axis for the values of a parameter, each given with the number that it stands for.

    Numbers go on a linear or a logarithmic scale, whichever keeps them further apart. If any value
    is no number, they all stand at equal distances in the order given.
    """

    def __init__(self, values: dict[str, float | None]) -> None:
        numbers = {text: number for text, number in values.items() if number is not None}
        self.is_numeric = len(set(numbers.values())) == len(values)
        self.is_logarithmic = False
        if not self.is_numeric:
            self.percents = _spread({text: index for index, text in enumerate(values)})
            return
        self.percents = _spread(numbers)
        if min(numbers.values()) > 0:
            logarithmic = _spread({text: math.log(number) for text, number in numbers.items()})
            if _smallest_gap(logarithmic) > _smallest_gap(self.percents):
                self.percents = logarithmic
                self.is_logarithmic = True

    def ticks(self) -> list[AxisTick]:
        """Returns a tick for each value. Where there is no room for its label, that is empty."""
        ticks = []
        taken_percent = -math.inf
        for text, percent in self.percents.items():
            label = short_label(text)
            half_width = (len(label) + 1) * _PERCENT_PER_CHARACTER / 2
            if percent - half_width < taken_percent:
                label = ""
            else:
                taken_percent = percent + half_width
            ticks.append(AxisTick(percent=percent, label=label))
        return ticks


def _spread(places: dict[str, float]) -> dict[str, float]:
    """Stretches the places over the axis, and sorts them from left to right."""
    low, high = min(places.values()), max(places.values())
    if low == high:
        return dict.fromkeys(places, 50.0)
    scale = (100 - 2 * _MARGIN_PERCENT) / (high - low)
    return {
        text: round(_MARGIN_PERCENT + scale * (places[text] - low), 2)
        for text in sorted(places, key=places.__getitem__)
    }


def _smallest_gap(percents: dict[str, float]) -> float:
    return min((right - left for left, right in itertools.pairwise(percents.values())), default=0)
