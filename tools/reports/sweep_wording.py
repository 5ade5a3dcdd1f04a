"""The sentences about a sweep that its formats share.

A *point* is one choice of the parameters' values, and a *knee* a place where the time bends.
"""

from collections.abc import Iterable

from ...analyzers.sweep.result import Knee, Sweep, SweepPoint
from ...core.units import format_time


def varying_names(result: Sweep) -> list[str]:
    """Lists the parameters that differ between points, or all of them if none does."""
    names = list(result.points[0].parameters)
    varying = [
        name for name in names if len({point.parameters[name] for point in result.points}) > 1
    ]
    return varying or names


def point_title(point: SweepPoint, names: Iterable[str]) -> str:
    return " ".join(f"{name}={point.parameters[name]}" for name in names)


def knee_sentence(knee: Knee) -> str:
    place = f"{'Past' if knee.side == 'above' else 'Below'} {knee.parameter}={knee.last}"
    if knee.where:
        place += f" (with {' '.join(f'{name}={value}' for name, value in knee.where.items())})"
    if knee.cause:
        why = f"{knee.cause} grows"
        if knee.is_native_too:
            why += ", and the native time bends too"
    elif knee.is_native_too:
        why = "the native time bends too, so it is the program's own work"
    else:
        why = "the budgets do not show which cause grows"
    return (
        f"{place}, {why}. At {knee.first} the time is {knee.factor:,.1f}x what its trend gives, "
        f"or {format_time(knee.excess_s)} more."
    )
