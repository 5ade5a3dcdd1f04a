"""Turns a run's timeline into the shapes that the HTML report draws.

The timeline is divided into equal cells. Each thread has a state in each cell, such as "inside the
enclave", and each rate, such as OCALLs a second, has a value.
"""

import itertools
import math
from collections import defaultdict

from ...analyzers.result import SlowRequest
from ...analyzers.timeline.picture import Picture
from . import time_wording

_MAX_TICK_INTERVALS = 7  # More labels would not fit on a phone.
_RATE_HEIGHT = 99  # A rate's curve is drawn in a viewBox of this height.


class TimelineChart:
    """The SVG paths and the positions for one timeline."""

    def __init__(self, picture: Picture) -> None:
        self._picture = picture
        self.length_s = picture.edges_s[-1]
        self.cell_count = len(picture.edges_s) - 1
        self.hidden_threads = picture.hidden
        self.rate_height = _RATE_HEIGHT

    def percent(self, seconds: float) -> float:
        """Returns a time as a percentage of the chart's width."""
        return round(100 * seconds / self.length_s, 2)

    def css_of_request(self, request: SlowRequest, longest_s: float) -> str:
        """Returns the place of a slow request's mark, which is as tall as the request is long."""
        left = min(max(self.percent(request.start_s), 0), 100)
        width = min(self.percent(request.duration_s), 100 - left)
        height = 100 * request.duration_s / (longest_s or 1)
        return f"left:{left}%;width:{width:.2f}%;height:{height:.0f}%"

    def ticks(self) -> list[tuple[float, str]]:
        """Returns round times for the axis, each as its position in percent and its label."""
        min_step_s = self.length_s / _MAX_TICK_INTERVALS
        power_of_ten = 10.0 ** math.floor(math.log10(min_step_s))
        steps_s = (factor * power_of_ten for factor in (1, 2, 5, 10))
        step_s = next(step_s for step_s in steps_s if step_s >= min_step_s)
        times_s = [number * step_s for number in range(int(self.length_s / step_s) + 1)]
        return [(self.percent(time_s), f"{time_s:,g} s") for time_s in times_s]

    def threads(self) -> list[tuple[str, dict[str, str]]]:
        """Returns each thread's name, and for each of its states a path that covers those cells."""
        rows = []
        for thread in self._picture.lanes:
            paths: dict[str, str] = defaultdict(str)
            start = 0
            for state, cells in itertools.groupby(thread.cells):
                width = len(list(cells))
                if state:
                    paths[state] += f"M{start} 0h{width}v1h-{width}z"
                start += width
            rows.append((thread.name, dict(paths)))
        return rows

    def rates(self) -> list[tuple[str, str]]:
        """Returns the label and the path of each rate that is not zero throughout."""
        rows = []
        for rate in self._picture.rates:
            if not any(rate.values):
                continue
            highest = max(rate.values)
            heights = (round(_RATE_HEIGHT * value / highest) for value in rate.values)
            steps = "".join(f"V{_RATE_HEIGHT - height}h1" for height in heights)
            label = f"{rate.name}, up to {time_wording.peak(rate)}"
            rows.append((label, f"M0 {_RATE_HEIGHT}{steps}V{_RATE_HEIGHT}z"))
        return rows
