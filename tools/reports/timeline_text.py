"""Renders the result of `sgxprof timeline` for a terminal, with time running from left to right.

Each character covers an equal slice of the run. There is a row for the number of the phase, one
for stalls (functions that hold a thread up now and then), one for a server's slow requests, one for
each thread's state, and one for each rate, such as OCALLs a second. If memory was recorded, a second
chart shows it.
"""

import bisect
import itertools
import math

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from ...analyzers.memory import curves
from ...analyzers.result import Explanation, Memory, SlowRequest
from ...analyzers.timeline.picture import Picture, Rate
from ...core.units import counted, format_latency, format_time
from . import memory_wording, slow_request_wording, time_wording
from .terminal import capture, grid, plain

# This gives the character and the colour for each state. The empty state means "no thread yet".
_STATE_MARKS = {
    "inside": ("█", "green"),
    "host": ("▒", "yellow"),
    "runnable": ("+", "red"),
    "lock": ("x", "magenta"),
    "sleep": ("-", "blue"),
    "io": (".", "cyan"),
    "": (" ", ""),
}
_SPARKLINE_LEVELS = " ▁▂▃▄▅▆▇█"
_MAX_NAME_CHARACTERS = 22
_MEMORY_SLICES = 72


def render(result: Explanation, picture: Picture | None, to_terminal: bool) -> bytes:
    """Returns the chart of the threads and that of memory, each if the recording has it."""
    items: list[RenderableType] = []
    if result.verdict:
        items += [plain(result.verdict.text, "bold yellow"), ""]
    if picture:
        items += _threads_section(result, picture)
    if memory := _memory_section(result.memory):
        items += ["", *memory] if picture else memory
    return capture(items, to_terminal)


def _threads_section(result: Explanation, picture: Picture) -> list[RenderableType]:
    """Returns the chart, and below it a legend and a line for each phase and each stall."""
    items: list[RenderableType] = [_chart(result, picture)]
    if picture.hidden:
        items.append(plain(f"and {counted(picture.hidden, 'more thread')}"))
    legend = "  ".join(
        f"{_STATE_MARKS[state][0]} {words}" for state, words in time_wording.THREAD_STATES.items()
    )
    items += [plain(legend), ""]
    for number, phase in enumerate(result.phases, 1):
        items.append(plain(f"{number}  {time_wording.phase_line(result, phase)}"))
    items += [plain(f"!  {text}") for text in time_wording.stalls(result)]
    return items


def _memory_section(memory: Memory) -> list[RenderableType]:
    """Memory is recorded in a run of its own, so its chart has its own axis of time."""
    sizes_by_name = curves.in_cells(memory.over_time, cells=_MEMORY_SLICES)
    if not sizes_by_name:
        return []
    table = grid("<<<")
    table.add_row("", _axis(memory.over_time[-1].at_s, width=_MEMORY_SLICES), "")
    for name, sizes in sizes_by_name.items():
        curve = Rate(name=name, unit="B", values=list(sizes))
        table.add_row(name, plain(_sparkline(curve)), plain(time_wording.peak(curve)))
    subject = (
        f"The memory of {memory_wording.process_name(memory)}" if memory.processes else "Memory"
    )
    remarks = memory_wording.remarks(memory, with_any_growth=True)
    return [plain(f"{subject}, in the run that recorded it", "bold"), table, *map(plain, remarks)]


def _axis(end_s: float, *, width: int) -> Text:
    end_label = format_time(end_s)
    return plain("0".ljust(width - len(end_label)) + end_label, "dim")


def _chart(result: Explanation, picture: Picture) -> Table:
    table = grid("<<<")
    edges_s = picture.edges_s
    table.add_row("", _axis(edges_s[-1], width=len(edges_s) - 1), "")
    table.add_row("phase", plain(_phase_digits(result, edges_s), "bold"), "")
    if result.stalls:
        table.add_row("stalls", plain(_stall_marks(result, edges_s)), "")
    if result.requests.slow:
        longest = format_latency(max(request.duration_s for request in result.requests.slow))
        curve = _longest_requests(result.requests.slow, edges_s)
        table.add_row(curve.name, plain(_sparkline(curve)), plain(longest))
    for thread in picture.lanes:
        marks = Text.assemble(*(_STATE_MARKS[state] for state in thread.cells))
        table.add_row(plain(thread.name[:_MAX_NAME_CHARACTERS]), marks, "")
    for rate in picture.rates:
        if any(rate.values):
            table.add_row(rate.name, plain(_sparkline(rate)), plain(time_wording.peak(rate)))
    return table


def _phase_digits(result: Explanation, edges_s: list[float]) -> str:
    """Returns for each slice the last digit of its phase's number, with a space in place of 0."""
    starts_s = [phase.start_s for phase in result.phases]
    digits = ""
    for start_s, end_s in itertools.pairwise(edges_s):
        digit = bisect.bisect(starts_s, (start_s + end_s) / 2) % 10
        digits += str(digit) if digit else " "
    return digits


def _stall_marks(result: Explanation, edges_s: list[float]) -> str:
    stalled_slices = {
        bisect.bisect(edges_s, start_s) - 1 for stall in result.stalls for start_s in stall.starts_s
    }
    return "".join("!" if index in stalled_slices else " " for index in range(len(edges_s) - 1))


def _longest_requests(requests: list[SlowRequest], edges_s: list[float]) -> Rate:
    """Returns for each slice the length of the slowest request that began in it."""
    longest_s = [0.0] * (len(edges_s) - 1)
    for request in requests:
        index = bisect.bisect(edges_s[1:-1], request.start_s)
        longest_s[index] = max(longest_s[index], request.duration_s)
    return Rate(name=slow_request_wording.TITLE, unit="s", values=longest_s)


def _sparkline(rate: Rate) -> str:
    highest = max(rate.values) or 1
    top_level = len(_SPARKLINE_LEVELS) - 1
    shares = (min(max(value / highest, 0), 1) for value in rate.values)
    return "".join(_SPARKLINE_LEVELS[math.ceil(top_level * share)] for share in shares)
