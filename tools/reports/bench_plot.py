"""One suite of `bench` as an SVG: a panel for each sweep, and one for the single cases."""

import io
import math
from collections import defaultdict
from collections.abc import Sequence

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter

from ...analyzers.bench import Ratio, Summary, swept
from ...core.notes import Note
from ...core.units import MIB, manifest_size

# Okabe and Ito's colours, which stay apart for colour-blind readers.
_COLOURS = ("#009e73", "#e69f00", "#0072b2", "#cc79a7", "#d55e00", "#56b4e9", "#000000")
_COLUMNS, _MOST_TICKS = 3, 7
_PLAIN = FuncFormatter(lambda value, _: f"{value:,.10g}")

Curves = dict[str, dict[int, Ratio]]  # by runner, and by the value on the axis


def _apart(values: Sequence[int]) -> list[int]:
    """Those whose labels have room on a logarithmic axis."""
    least = (values[-1] / min(filter(None, values), default=1)) ** (1 / _MOST_TICKS)
    kept = [values[0]]
    for value in values[1:]:
        if value >= least * kept[-1]:
            kept.append(value)
    return kept


def _sweep(axes: Axes, name: str, curves: Curves, colours: dict[str, str]) -> None:
    for runner, points in curves.items():
        values, ratios = zip(*sorted(points.items(), key=lambda point: point[0]), strict=True)
        rates = [one.ops_per_s * (one.bytes_per_op / MIB or 1) for one in ratios]
        axes.plot(values, rates, marker="o", markersize=3, color=colours[runner])
    axes.set_xscale("symlog", base=2, linthresh=min(filter(None, values), default=1))
    axes.set_yscale("log")
    axes.xaxis.set_major_formatter(
        FuncFormatter(lambda value, _: manifest_size(int(value)) if value else "0")
        if name == "size"
        else _PLAIN
    )
    axes.set_xticks(_apart(values))
    axes.yaxis.set_major_formatter(_PLAIN)
    low, high = axes.get_ylim()
    axes.yaxis.set_minor_formatter(_PLAIN if high < 10 * low else NullFormatter())
    axes.set(xlabel=name, ylabel="MiB/s" if ratios[0].bytes_per_op else "operations/s")


def _singles(axes: Axes, ratios: list[Ratio], summary: Summary, colours: dict[str, str]) -> None:
    labels = list(dict.fromkeys(f"{one.module} {one.parameters}" for one in ratios))
    compared = [one for one in ratios if one.slowdown]
    for one in compared or ratios:
        value, shift = one.slowdown or one.ops_per_s, list(colours).index(one.runner) / len(colours)
        errors = [[value - (one.low or value)], [(one.high or value) - value]]
        row = labels.index(f"{one.module} {one.parameters}") + (shift - 0.5) / 2
        axes.errorbar(value, row, xerr=errors, fmt="o", markersize=4, color=colours[one.runner])
    if compared:
        axes.axvline(1, color=colours[summary.baseline], linewidth=1)
    axes.set_xscale("log")
    low, high = axes.get_xlim()
    axes.xaxis.set_major_formatter(_PLAIN)
    axes.xaxis.set_minor_formatter(_PLAIN if high < 5 * low else NullFormatter())
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.set_xlabel(f"times as long as {summary.baseline}" if compared else "operations/s")


def _mark_knees(axes: Axes, summary: Summary, first: Ratio, colours: dict[str, str]) -> None:
    for knee in summary.knees if first.suite == "memory" else ():
        if (knee.module, knee.threads) == (first.module, first.threads):
            ends = (knee.below_bytes, knee.above_bytes)
            axes.axvspan(*ends, color=colours[knee.runner], alpha=0.15, linewidth=0)
            label, height = ("EPC", 0.25) if knee.kind == "epc" else ("cache", 0.02)
            middle, place = math.sqrt(math.prod(ends)), axes.get_xaxis_transform()
            axes.text(middle, height, label, transform=place, ha="center", rotation=90)


def _panels(ratios: list[Ratio]) -> tuple[dict[tuple[str, str], Curves], list[Ratio]]:
    """By title and axis. Where nothing else is swept, the threads are."""
    sweeps: dict[tuple[str, str], Curves] = defaultdict(lambda: defaultdict(dict))
    threaded = len({one.threads for one in ratios}) > 1
    values = defaultdict(set)
    for one in ratios:
        values[one.module].add(swept(one)[2])
    singles = []
    for one in ratios:
        others, name, value = swept(one)
        if value is not None and len(values[one.module]) > 1:
            title = f"{one.module} {others} " + f"threads={one.threads}" * threaded
            sweeps[title, name][one.runner][value] = one
        elif len({other.threads for other in ratios if other.module == one.module}) > 1:
            sweeps[f"{one.module} {one.parameters}", "threads"][one.runner][one.threads] = one
        else:
            singles.append(one)
    return sweeps, singles


def render(summary: Summary, suite: str) -> bytes:
    ratios = [one for one in summary.ratios if one.suite == suite]
    runners = dict.fromkeys([summary.baseline, *(one.runner for one in ratios)])
    colours = {name: _COLOURS[index % len(_COLOURS)] for index, name in enumerate(runners)}
    sweeps, singles = _panels(ratios)
    count = len(sweeps) + bool(singles)
    rows, columns = math.ceil(count / _COLUMNS), min(count, _COLUMNS)
    with rc_context({"svg.fonttype": "none", "text.parse_math": False, "font.size": 9}):
        figure = Figure(figsize=(max(4.2 * columns, 7), 3 * rows + 0.7), layout="constrained")
        for index, ((title, name), curves) in enumerate(sweeps.items(), 1):
            axes = figure.add_subplot(rows, columns, index, title=title.strip())
            _sweep(axes, name, curves, colours)
            _mark_knees(axes, summary, next(iter(next(iter(curves.values())).values())), colours)
        if singles:
            _singles(figure.add_subplot(rows, columns, count), singles, summary, colours)
        lines = [figure.axes[0].plot([], [], "o-", color=c, label=n)[0] for n, c in colours.items()]
        figure.legend(handles=lines, loc="outside lower center", ncols=len(lines), frameon=False)
        emulated = str(Note(kind="emulated_hardware")) in summary.warnings
        figure.suptitle(f"{suite}: {summary.machine['cpu']}" + ", on emulated SGX" * emulated)
        picture = io.BytesIO()
        figure.savefig(picture, format="svg", metadata={"Date": None})
    return picture.getvalue()
