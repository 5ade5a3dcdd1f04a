"""Renders the result of `sgxprof sweep` for a terminal: a row for each point, and the knees."""

import shlex
from collections.abc import Callable

from rich.console import RenderableType

from ...analyzers.sweep.curves import FEWEST_POINTS, number_of
from ...analyzers.sweep.result import Sweep, SweepPoint
from ...core.units import format_time
from .budget_wording import format_range
from .sweep_wording import knee_sentence, point_title, varying_names
from .terminal import capture, grid, plain, titled_table

_MOST_NOTES = 3

_Cell = Callable[[SweepPoint], str]


def render(result: Sweep, to_terminal: bool) -> bytes:
    names = varying_names(result)
    items: list[RenderableType] = []
    is_forecast = any(point.is_forecast for point in result.points)
    if is_forecast:
        items += [plain("These times are a forecast, made without SGX.", "yellow"), ""]
    times: dict[str, _Cell] = {
        "Time": _time,
        "Range" if is_forecast else "95% interval": _interval,
        "Native": _native,
        "Slowdown": _slowdown,
        "Largest cause": _largest_cause,
    }
    items += _table(result, names, times)
    items += _table(result, names, _other_columns(result))
    details = grid("<<")
    for title, text in _details(result, names):
        details.add_row(plain(title, "bold"), plain(text))
    return capture([*items, details], to_terminal)


def _table(result: Sweep, names: list[str], columns: dict[str, _Cell]) -> list[RenderableType]:
    """Returns a table of the columns that have a figure for some point, and a blank line."""
    filled = {title: cell for title, cell in columns.items() if any(map(cell, result.points))}
    if not filled:
        return []
    rows = [["Point", *names, *filled]]
    for number, point in enumerate(result.points, start=1):
        values = [point.parameters[name] for name in names]
        rows.append([str(number), *values, *(cell(point) for cell in filled.values())])
    alignments = "".join("<" if title == "Largest cause" else ">" for title in rows[0])
    table = titled_table(rows, alignments)
    for column in table.columns[1 : 1 + len(names)]:  # A long value must not push out the figures.
        column.no_wrap = False
    return [table, ""]


def _time(point: SweepPoint) -> str:
    if point.status is None:
        return "not run"
    if point.status:
        return "failed"
    return "unknown" if point.wall_s is None else format_time(point.wall_s)


def _interval(point: SweepPoint) -> str:
    if point.low_s is None or point.high_s is None:
        return ""
    return format_range(point.low_s, point.high_s)


def _native(point: SweepPoint) -> str:
    if point.native_s is None:
        return ""
    return ("~" if point.baseline == "estimated" else "") + format_time(point.native_s)


def _factor(value: float) -> str:
    return f"{value:,.0f}" if value >= 20 else f"{value:.2f}"


def _slowdown(point: SweepPoint) -> str:
    if point.slowdown is None:
        return ""
    text = f"{_factor(point.slowdown)}x"
    if point.slowdown_low is None or point.slowdown_high is None:
        return text
    return f"{text} ({_factor(point.slowdown_low)}-{_factor(point.slowdown_high)})"


def _largest_cause(point: SweepPoint) -> str:
    seconds = {cause.id: cause.seconds for cause in point.causes}
    if point.causes and point.unexplained_s is not None:
        seconds["unexplained"] = point.unexplained_s
    largest = max(seconds, key=lambda name: seconds[name], default=None)
    return f"{largest} {format_time(seconds[largest])}" if largest else ""


def _other_columns(result: Sweep) -> dict[str, _Cell]:
    """Returns the columns of a server's throughput and latency, and of the printed figures."""
    columns = {
        "Requests/s": _throughput("sgx"),
        "Latency": _latency("sgx"),
        "Native requests/s": _throughput("native"),
        "Native latency": _latency("native"),
    }
    for name in dict.fromkeys(name for point in result.points for name in point.figures):
        columns[name] = _figure(name, side="sgx")
        columns[f"Native {name}"] = _figure(name, side="native")
    return columns


def _throughput(side: str) -> _Cell:
    def cell(point: SweepPoint) -> str:
        served = point.load.get(side)
        return f"{served.requests_per_s:,.0f}" if served and served.requests_per_s else ""

    return cell


def _latency(side: str) -> _Cell:
    def cell(point: SweepPoint) -> str:
        served = point.load.get(side)
        return f"{served.latency_s * 1e3:,.2f} ms" if served and served.latency_s else ""

    return cell


def _figure(name: str, *, side: str) -> _Cell:
    def cell(point: SweepPoint) -> str:
        number = getattr(point.figures.get(name), side, None)
        if number is None:
            return ""
        return f"{number:,.0f}" if abs(number) >= 1000 else f"{number:.4g}"

    return cell


def _details(result: Sweep, names: list[str]) -> list[tuple[str, str]]:
    rows = [("Knee", knee_sentence(knee)) for knee in result.knees]
    timed = [point for point in result.points if point.wall_s is not None]
    if not result.knees and any(_has_curve(timed, name) for name in names):
        rows.append(("Knee", "None: no time leaves its trend by clearly more than its runs vary."))
    if result.best and len(timed) > 1:
        rows.append(("Best", _best(result.best, timed, names)))
    failures: dict[str, list[str]] = {}
    for point in result.points:
        if point.status and point.reason:
            failures.setdefault(point.reason, []).append(point_title(point, names))
    rows += [("Failed", f"{'; '.join(titles)}: {reason}") for reason, titles in failures.items()]
    if any(point.baseline == "estimated" for point in timed):
        rows.append(("Note", "A native time with ~ is estimated. --native 'CMD' measures it."))
    rows += [("Note", text) for text in _notes(result)]
    if recording := _most_telling_recording(result):
        rows.append(("Next", f"sgxprof explain {shlex.quote(recording)}"))
    return rows


def _has_curve(points: list[SweepPoint], name: str) -> bool:
    positions = {number_of(point.parameters[name]) for point in points} - {None}
    return len(positions) >= FEWEST_POINTS


def _best(best: SweepPoint, timed: list[SweepPoint], names: list[str]) -> str:
    title = point_title(best, names)
    if all(_throughput("sgx")(point) for point in timed):
        return f"{title}, with {_throughput('sgx')(best)} requests a second."
    text = f"{title}, with {_time(best)}."
    if best.high_s is None:
        return f"{text} One run gives no interval, so that may be chance."
    others = [point for point in timed if point is not best]
    if close := [point for point in others if (point.low_s or 0) <= best.high_s]:
        text += f" Its interval overlaps that of {len(close)} of the others."
    return text


def _notes(result: Sweep) -> list[str]:
    numbers: dict[str, list[str]] = {}
    for number, point in enumerate(result.points, start=1):
        for text in point.warnings:
            numbers.setdefault(text, []).append(str(number))
    notes = [
        f"{'Points' if len(found) > 1 else 'Point'} {', '.join(found)}: {text}"
        for text, found in numbers.items()
    ]
    if len(notes) > _MOST_NOTES:
        rest = len(notes) - _MOST_NOTES + 1
        return [*notes[: _MOST_NOTES - 1], f"sweep.json has {rest} more warnings."]
    return notes


def _most_telling_recording(result: Sweep) -> str | None:
    """Chooses the first point past a knee, or else one that failed, or else the slowest."""
    recorded = [point for point in result.points if point.recording]
    for knee in result.knees:
        wanted = knee.where | {knee.parameter: knee.first}
        for point in recorded:
            if wanted.items() <= point.parameters.items():
                return point.recording
    worst = max(recorded, key=lambda point: (bool(point.status), point.wall_s or 0), default=None)
    return worst.recording if worst else None
