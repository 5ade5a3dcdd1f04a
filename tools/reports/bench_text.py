"""Renders the result of `sgxprof bench` for a terminal.

`bench` times small operations under several runners, such as natively and under Gramine. One
runner is the baseline, and the others are given as slowdowns against it. A knee is a size of
working set at which memory gets slower, because it no longer fits a cache or the enclave's memory.
"""

import shlex
from collections import defaultdict

from rich.console import RenderableType
from rich.table import Table

from ...analyzers.bench import Ratio, Summary
from ...core.units import counted, format_size, format_time, printable
from .terminal import capture, grid, plain, titled_table

# An interval that reaches this many times its slowdown says nothing, and is not shown.
_MAX_INTERVAL_FACTOR = 10


def render(summary: Summary, to_terminal: bool) -> bytes:
    """Returns a table for each suite, the findings, and a command that explains the worst case."""
    compared = [ratio for ratio in summary.ratios if ratio.slowdown]
    title = f"The time of an operation under {summary.baseline}, or its bandwidth"
    if compared:
        title += ". The others take so many times as long (95% interval)"
    items: list[RenderableType] = [plain(f"{title}.", "bold")]
    for suite in dict.fromkeys(ratio.suite for ratio in summary.ratios):
        items += ["", titled_table(_suite_rows(summary, suite))]
    report = capture([*items, "", _detail_table(summary)], to_terminal)

    in_enclaves = [ratio for ratio in compared if "gramine-sgx" in ratio.record]
    if in_enclaves:
        worst = max(in_enclaves, key=lambda ratio: ratio.slowdown or 0)
        # The command is added after wrapping, so that it stays on one line and can be pasted.
        command = f"cd {shlex.quote(summary.folder + '/work')} && {worst.record} && sgxprof explain"
        hint = "To explain the largest ratio (results.csv has such a command for each):"
        report += f"\n{hint}\n  {printable(command)}\n".encode()
    return report


def _format_factor(value: float) -> str:
    if value >= 100:
        return f"{value:,.0f}"
    return f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def _cell(ratio: Ratio | None) -> str:
    """Writes a runner's slowdown or, for the baseline, its bandwidth or its time per operation."""
    if not ratio:
        return "-"
    if ratio.slowdown is None:
        bytes_per_s = ratio.ops_per_s * ratio.bytes_per_op
        if bytes_per_s and ratio.suite != "servers":
            return f"{format_size(bytes_per_s)}/s"
        return format_time(1 / ratio.ops_per_s)
    slowdown = f"{_format_factor(ratio.slowdown)}x"
    if (ratio.high or 0) > _MAX_INTERVAL_FACTOR * ratio.slowdown:
        return f"{slowdown} (too few runs)"
    if ratio.low and ratio.high:
        return f"{slowdown} ({_format_factor(ratio.low)}-{_format_factor(ratio.high)})"
    return slowdown


def _suite_rows(summary: Summary, suite: str) -> list[list[str]]:
    """Returns a row of titles and a row for each case, with a column for each runner."""
    ratios = [ratio for ratio in summary.ratios if ratio.suite == suite]
    runners = list(dict.fromkeys(ratio.runner for ratio in ratios))
    is_threaded = any(ratio.threads > 1 for ratio in ratios)
    cases: dict[str, dict[str, Ratio]] = defaultdict(dict)
    for ratio in ratios:
        words = [ratio.module, ratio.parameters]
        if is_threaded:
            words.append(f"threads={ratio.threads}")
        cases[" ".join(filter(None, words))][ratio.runner] = ratio
    rows = [[suite, *runners]]
    for name, by_runner in cases.items():
        rows.append([name, *(_cell(by_runner.get(runner)) for runner in runners)])
    return rows


def _knee_rows(summary: Summary) -> list[tuple[str, str]]:
    """Describes each knee once, with all the modules that show it."""
    modules_by_knee: dict[tuple[str, str], list[str]] = defaultdict(list)
    for knee in sorted(summary.knees, key=lambda knee: (knee.kind, knee.above_bytes)):
        title = "EPC knee" if knee.kind == "epc" else "Cache knee"
        sizes = f"between {format_size(knee.below_bytes)} and {format_size(knee.above_bytes)}"
        modules_by_knee[title, f"{knee.runner}, {sizes}"].append(knee.module)
    return [
        (title, f"{place}: {', '.join(modules)}")
        for (title, place), modules in modules_by_knee.items()
    ]


def _thread_rows(summary: Summary) -> list[tuple[str, str]]:
    """Says how many threads each runner needs to be as fast as the baseline."""
    texts_by_case: dict[str, list[str]] = defaultdict(list)
    for match in summary.matches:
        baseline = counted(match.baseline_threads, f"{summary.baseline} thread")
        case = f"{match.runner}, {match.parameters}"
        texts_by_case[case].append(f"{match.threads or 'none'} for {baseline}")
    return [
        ("Threads to match", f"{case}: {', '.join(texts)}") for case, texts in texts_by_case.items()
    ]


def _detail_table(summary: Summary) -> Table:
    machine = ", ".join(f"{name} {value}" for name, value in summary.machine.items() if value)
    rows = _knee_rows(summary) + _thread_rows(summary)
    rows.append(("Machine", machine))
    rows += [("Note", text) for text in summary.warnings]
    rows.append(("Files", f"results.csv and a plot of each suite are in {summary.folder}"))
    table = grid("<<")
    for title, text in rows:
        table.add_row(plain(title, "bold"), plain(text))
    return table
