"""Plots one suite of `sgxprof bench` as an SVG, with matplotlib.

`bench` times small operations under several runners, such as natively and under Gramine, and each
runner has a colour. A sweep is a series of cases that differ in one number, such as a size, and it
gets a panel of curves. The cases that belong to no sweep share one last panel.
"""

import io
import math
from collections import defaultdict
from collections.abc import Sequence

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter

from ...analyzers.bench import Ratio, Summary, swept
from ...core.units import MIB, manifest_size

# These are Okabe and Ito's colours, which stay apart for colour-blind readers.
_COLOURS = ("#009e73", "#e69f00", "#0072b2", "#cc79a7", "#d55e00", "#56b4e9", "#000000")
_MAX_COLUMNS = 3
_MAX_TICKS = 7
_NUMBER_FORMATTER = FuncFormatter(lambda value, _: f"{value:,.10g}")
_SIZE_FORMATTER = FuncFormatter(lambda value, _: manifest_size(int(value)) if value else "0")

# A sweep's results, by runner and then by the value of the swept parameter.
Curves = dict[str, dict[int, Ratio]]


def render(summary: Summary, suite: str) -> bytes:
    """Returns the plot of one suite."""
    ratios = [ratio for ratio in summary.ratios if ratio.suite == suite]
    runners = dict.fromkeys([summary.baseline, *(ratio.runner for ratio in ratios)])
    colours = {runner: _COLOURS[index % len(_COLOURS)] for index, runner in enumerate(runners)}
    sweeps, single_cases = _group_into_sweeps(ratios)
    panels = len(sweeps) + (1 if single_cases else 0)
    rows = math.ceil(panels / _MAX_COLUMNS)
    columns = min(panels, _MAX_COLUMNS)
    with rc_context({"svg.fonttype": "none", "text.parse_math": False, "font.size": 9}):
        figure = Figure(figsize=(max(4.2 * columns, 7), 3 * rows + 0.7), layout="constrained")
        for number, ((title, parameter), curves) in enumerate(sweeps.items(), 1):
            axes = figure.add_subplot(rows, columns, number, title=title.strip())
            _plot_sweep(axes, parameter, curves, colours)
            _mark_knees(axes, summary, _any_case(curves), colours)
        if single_cases:
            axes = figure.add_subplot(rows, columns, panels)
            _plot_single_cases(axes, single_cases, summary.baseline, colours)
        _add_legend(figure, colours)
        heading = f"{suite}: {summary.machine['cpu']}"
        if summary.emulated:
            heading += ", on emulated SGX"
        figure.suptitle(heading)
        output = io.BytesIO()
        figure.savefig(output, format="svg", metadata={"Date": None})
    return output.getvalue()


def _group_into_sweeps(ratios: list[Ratio]) -> tuple[dict[tuple[str, str], Curves], list[Ratio]]:
    """Returns the sweeps, by their title and their parameter, and the cases that are left over.

    A module's last parameter is swept if it has several values. Failing that, its threads are.
    """
    values_by_module = defaultdict(set)
    threads_by_module = defaultdict(set)
    for ratio in ratios:
        _, _, value = swept(ratio)
        values_by_module[ratio.module].add(value)
        threads_by_module[ratio.module].add(ratio.threads)
    threads_vary = len({ratio.threads for ratio in ratios}) > 1

    sweeps: dict[tuple[str, str], Curves] = defaultdict(lambda: defaultdict(dict))
    single_cases = []
    for ratio in ratios:
        fixed_parameters, parameter, value = swept(ratio)
        if value is not None and len(values_by_module[ratio.module]) > 1:
            title = f"{ratio.module} {fixed_parameters}"
            if threads_vary:
                title += f" threads={ratio.threads}"
            sweeps[title, parameter][ratio.runner][value] = ratio
        elif len(threads_by_module[ratio.module]) > 1:
            sweeps[_case_label(ratio), "threads"][ratio.runner][ratio.threads] = ratio
        else:
            single_cases.append(ratio)
    return sweeps, single_cases


def _case_label(ratio: Ratio) -> str:
    return f"{ratio.module} {ratio.parameters}"


def _any_case(curves: Curves) -> Ratio:
    return next(ratio for points in curves.values() for ratio in points.values())


def _smallest_positive(values: Sequence[int]) -> int:
    return min(filter(None, values), default=1)


def _spaced_ticks(values: Sequence[int]) -> list[int]:
    """Returns those of the sorted values whose labels have room on a logarithmic axis."""
    min_factor = (values[-1] / _smallest_positive(values)) ** (1 / _MAX_TICKS)
    ticks = [values[0]]
    for value in values[1:]:
        if value >= min_factor * ticks[-1]:
            ticks.append(value)
    return ticks


def _throughput(ratio: Ratio) -> float:
    """Returns MiB a second for an operation that moves data, and otherwise operations a second."""
    if ratio.bytes_per_op:
        return ratio.ops_per_s * ratio.bytes_per_op / MIB
    return ratio.ops_per_s


def _plot_sweep(axes: Axes, parameter: str, curves: Curves, colours: dict[str, str]) -> None:
    for runner, points in curves.items():
        values = sorted(points)
        throughputs = [_throughput(points[value]) for value in values]
        axes.plot(values, throughputs, marker="o", markersize=3, color=colours[runner])
    all_values = sorted({value for points in curves.values() for value in points})
    axes.set_xscale("symlog", base=2, linthresh=_smallest_positive(all_values))
    axes.set_yscale("log")
    axes.xaxis.set_major_formatter(_SIZE_FORMATTER if parameter == "size" else _NUMBER_FORMATTER)
    axes.set_xticks(_spaced_ticks(all_values))
    axes.yaxis.set_major_formatter(_NUMBER_FORMATTER)
    low, high = axes.get_ylim()
    axes.yaxis.set_minor_formatter(_NUMBER_FORMATTER if high < 10 * low else NullFormatter())
    axes.set(xlabel=parameter, ylabel="MiB/s" if _any_case(curves).bytes_per_op else "operations/s")


def _plot_single_cases(
    axes: Axes, ratios: list[Ratio], baseline: str, colours: dict[str, str]
) -> None:
    """Draws a row for each case, with each runner's slowdown, or its speed if there is no baseline."""
    labels = list(dict.fromkeys(map(_case_label, ratios)))
    compared = [ratio for ratio in ratios if ratio.slowdown]
    for ratio in compared or ratios:
        value = ratio.slowdown or ratio.ops_per_s
        errors = [[value - (ratio.low or value)], [(ratio.high or value) - value]]
        # Each runner is drawn at its own height within the row, so that no dot hides another.
        offset = (list(colours).index(ratio.runner) / len(colours) - 0.5) / 2
        row = labels.index(_case_label(ratio)) + offset
        axes.errorbar(value, row, xerr=errors, fmt="o", markersize=4, color=colours[ratio.runner])
    if compared:
        axes.axvline(1, color=colours[baseline], linewidth=1)
    axes.set_xscale("log")
    low, high = axes.get_xlim()
    axes.xaxis.set_major_formatter(_NUMBER_FORMATTER)
    axes.xaxis.set_minor_formatter(_NUMBER_FORMATTER if high < 5 * low else NullFormatter())
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.set_xlabel(f"times as long as {baseline}" if compared else "operations/s")


def _mark_knees(axes: Axes, summary: Summary, case: Ratio, colours: dict[str, str]) -> None:
    """Shades the sizes at which memory gets slower, since it outgrows a cache or the EPC."""
    if case.suite != "memory":
        return
    for knee in summary.knees:
        if knee.module != case.module or knee.threads != case.threads:
            continue
        colour = colours[knee.runner]
        axes.axvspan(knee.below_bytes, knee.above_bytes, color=colour, alpha=0.15, linewidth=0)
        is_epc = knee.kind == "epc"
        axes.text(
            x=math.sqrt(knee.below_bytes * knee.above_bytes),
            y=0.25 if is_epc else 0.02,
            s="EPC" if is_epc else "cache",
            transform=axes.get_xaxis_transform(),
            ha="center",
            rotation=90,
        )


def _add_legend(figure: Figure, colours: dict[str, str]) -> None:
    # Each entry is an empty curve, since no single panel needs to have every runner.
    handles = [
        figure.axes[0].plot([], [], "o-", color=colour, label=runner)[0]
        for runner, colour in colours.items()
    ]
    figure.legend(handles=handles, loc="outside lower center", ncols=len(handles), frameon=False)
