"""`bench`'s ratios, for a terminal."""

import shlex
from collections import defaultdict
from collections.abc import Iterator

from rich.console import RenderableType

from ...analyzers.bench import Ratio, Summary
from ...core.units import counted, format_size, format_time, printable
from .terminal import capture, grid, plain, titled

_USELESS = 10  # an interval that reaches this many times its ratio


def _factor(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.{1 if value >= 10 else 2}f}"


def _cell(one: Ratio | None) -> str:
    if not one:
        return "-"
    if one.slowdown is None:
        rate = one.ops_per_s * one.bytes_per_op
        return (
            f"{format_size(rate)}/s"
            if rate and one.suite != "servers"
            else format_time(1 / one.ops_per_s)
        )
    interval = f" ({_factor(one.low)}-{_factor(one.high)})" if one.low and one.high else ""
    if (one.high or 0) > _USELESS * one.slowdown:
        interval = " (too few runs)"
    return f"{_factor(one.slowdown)}x{interval}"


def _rows(summary: Summary, suite: str) -> list[list[str]]:
    ratios = [one for one in summary.ratios if one.suite == suite]
    runners = list(dict.fromkeys(one.runner for one in ratios))
    threaded = any(one.threads > 1 for one in ratios)
    cases: dict[str, dict[str, Ratio]] = defaultdict(dict)
    for one in ratios:
        words = (one.module, one.parameters, f"threads={one.threads}" * threaded)
        cases[" ".join(filter(None, words))][one.runner] = one
    rows = (
        [name, *(_cell(found.get(runner)) for runner in runners)] for name, found in cases.items()
    )
    return [[suite, *runners], *rows]


def _findings(summary: Summary) -> Iterator[tuple[str, str]]:
    knees: dict[tuple[str, str, int, int], list[str]] = defaultdict(list)
    for knee in sorted(summary.knees, key=lambda knee: (knee.kind, knee.above_bytes)):
        knees[knee.kind, knee.runner, knee.below_bytes, knee.above_bytes].append(knee.module)
    for (kind, runner, below, above), modules in knees.items():
        sizes = f"between {format_size(below)} and {format_size(above)}"
        yield (
            "EPC knee" if kind == "epc" else "Cache knee",
            f"{runner}, {sizes}: {', '.join(modules)}",
        )
    matches: dict[tuple[str, str], list[str]] = defaultdict(list)
    for one in summary.matches:
        own = counted(one.baseline_threads, f"{summary.baseline} thread")
        matches[one.runner, one.parameters].append(f"{one.threads or 'none'} for {own}")
    for (runner, parameters), texts in matches.items():
        yield "Threads to match", f"{runner}, {parameters}: {', '.join(texts)}"


def render(summary: Summary, to_terminal: bool) -> bytes:
    compared = [one for one in summary.ratios if one.slowdown]
    title = f"The time of an operation under {summary.baseline}, or its bandwidth"
    if compared:
        title += ". The others take so many times as long (95% interval)"
    items: list[RenderableType] = [plain(f"{title}.", "bold")]
    for suite in dict.fromkeys(one.suite for one in summary.ratios):
        items += ["", titled(_rows(summary, suite))]
    details = grid("<", "<")
    for name, text in (
        *_findings(summary),
        (
            "Machine",
            ", ".join(f"{name} {value}" for name, value in summary.machine.items() if value),
        ),
        *(("Note", text) for text in summary.warnings),
        ("Files", f"results.csv and a plot of each suite are in {summary.folder}"),
    ):
        details.add_row(plain(name, "bold"), plain(text))
    page = capture([*items, "", details], to_terminal)
    enclaves = [one for one in compared if "gramine-sgx" in one.record]
    if worst := max(enclaves, key=lambda one: one.slowdown or 0, default=None):
        # Unwrapped, so that it can be pasted.
        command = f"cd {shlex.quote(summary.folder + '/work')} && {worst.record} && sgxprof explain"
        hint = "To explain the largest ratio (results.csv has such a command for each):"
        page += f"\n{hint}\n  {printable(command)}\n".encode()
    return page
