"""Renders the result of `sgxprof calibrate` for a terminal.

A calibration holds unit costs: the measured time of one event, such as an OCALL, on this machine.
"""

from rich.console import RenderableType

from ...analyzers.runtimes.gramine.forecast.port import crossover
from ...core.costs import SDK, Costs, default_platform
from ...core.facts import Calibration
from ...core.units import format_time
from .terminal import capture, grid, plain


def render(calibration: Calibration, to_terminal: bool) -> bytes:
    """Lists each unit cost with its interval, and says why any could not be measured."""
    table = grid("<><")
    for name, cost in calibration.costs.items():
        interval = f"{format_time(cost.low)} to {format_time(cost.high)}"
        table.add_row(plain(name), plain(format_time(cost.value)), plain(interval, "dim"))
    for name, reason in calibration.not_measured.items():
        table.add_row(plain(name), "-", plain(reason, "dim"))
    items: list[RenderableType] = [plain(text, "yellow") for text in calibration.warnings]
    items.append(table)
    if calibration.runtime == SDK:
        items.append(plain(_break_even_rate(calibration)))
    return capture(items, to_terminal)


def _break_even_rate(calibration: Calibration) -> str:
    """Says at what rate of ECALLs a rewrite for Intel's SDK (a port) gets slower than Gramine."""
    rate = crossover(Costs(default_platform(calibration.machine), calibration), "ecall")
    return (
        f"A port loses to a library OS above {rate.value:,.0f} ECALLs a second ({rate.low:,.0f} to "
        f"{rate.high:,.0f}), even if all that it keeps outside misses the cache."
    )
