"""Words the result of `sgxprof diff`, for both its text and its Markdown report.

Each figure that was compared is a `Change` with a verdict: it grew, shrank, stayed the same, or is
unknown. A change is "small" if it exceeds the noise but is too slight to matter. A gate is a limit
on growth, set with `--fail-over`, that decides the command's exit status.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from ...analyzers.comparison.result import CHANGED, Change, Comparison
from ...core.units import counted, format_latency, format_time

# A reader would wonder about a difference of this share, so the verdict says why it is none.
_NOTICEABLE_SHARE = 0.05
# These limits only keep the report short.
_MAX_VALUE_CHARACTERS = 100
_MAX_CALLERS = 4
_MAX_CHANGES_IN_HEADLINE = 3

_GATE_OUTCOMES = {
    "passed": "passed",
    "tripped": "FAILED",
    "unjudged": "FAILED, as it cannot be judged",
}


@dataclass(frozen=True, kw_only=True)
class ChangeTable:
    """A table whose first row has the titles. `alignments` has `<` or `>` for each column."""

    rows: list[list[str]]
    alignments: str


def _figures(result: Comparison) -> list[Change]:
    times = [result.time] if result.time else []
    return times + result.load + result.counts + result.causes + result.benchmarks


def headline(result: Comparison) -> str:
    """Says in a sentence or two what changed, or why that cannot be told."""
    if result.failure:
        return result.failure
    figures = _figures(result)
    changed = [figure for figure in figures if figure.verdict in CHANGED]
    if result.benchmarks and changed:
        slower = sum(figure.verdict == "grew" for figure in changed)
        total = counted(len(result.benchmarks), "benchmark")
        return f"Of {total}, {slower} got slower and {len(changed) - slower} faster."

    time_caveat = ""
    if result.time and result.time.verdict == "unknown":
        time_caveat = f" Time could not be compared: {result.time.note}."
    if changed:
        parts = [
            f"{figure.name} {figure.verdict} {_percentage(figure)}".strip()
            for figure in changed[:_MAX_CHANGES_IN_HEADLINE]
        ]
        return f"Changed: {', '.join(parts)}.{time_caveat}"
    if all(figure.verdict == "unknown" for figure in figures):
        return f"Nothing can be compared: {figures[0].note}."

    small = [f"{figure.name} {_percentage(figure)}".strip() for figure in figures if figure.small]
    if small_benchmarks := sum(benchmark.small for benchmark in result.benchmarks):
        text = f"Only small changes, in {counted(small_benchmarks, 'benchmark')}"
    elif small:
        text = f"Only small changes: {', '.join(small[:_MAX_CHANGES_IN_HEADLINE])}"
    elif time_caveat:
        text = "No detectable change in the other figures"
    else:
        text = "No detectable change"
    if time_caveat:
        return f"{text}.{time_caveat}"
    if unknown := sum(benchmark.verdict == "unknown" for benchmark in result.benchmarks):
        return f"{text}, but {counted(unknown, 'benchmark')} cannot tell."
    return f"{text}."


def tables(result: Comparison) -> list[ChangeTable]:
    """Returns the tables that have any rows: totals, causes, benchmarks, stacks and manifest keys."""
    every_table = [
        _totals_table(result),
        _times_table("Cause", result.causes),
        _times_table("An operation", result.benchmarks),
        _stacks_table(result),
        _manifest_table(result),
    ]
    return [table for table in every_table if len(table.rows) > 1]


def remarks(result: Comparison) -> list[str]:
    """Returns the reasons for "cannot tell", the warnings, and then the outcome of each gate."""
    lines = _reasons_for_unknowns(result)
    lines += [f"Note: {text}" for text in result.warnings]
    for gate in result.gates:
        outcome = _GATE_OUTCOMES[gate.outcome]
        lines.append(f"Gate {gate.metric}={gate.percent:g} {outcome}: {gate.reason}.")
    return lines


def _reasons_for_unknowns(result: Comparison) -> list[str]:
    """Gives each reason once, with the rows that it applies to."""
    names_by_reason: dict[str, list[str]] = {}
    for figure in _figures(result):
        has_row = figure.before is not None or figure.after is not None
        if has_row and figure.verdict == "unknown" and figure.note:
            names_by_reason.setdefault(figure.note, []).append(figure.name)
    return [
        f"Cannot tell for {', '.join(names)}: {reason}."
        for reason, names in names_by_reason.items()
    ]


def _totals_table(result: Comparison) -> ChangeTable:
    times = [replace(result.time, name="time, median")] if result.time else []
    rows = [_titles("Total", times + result.load), *_rows(times, format_time)]
    if len(result.mean_s) == 2:
        before, after = (
            f"{format_time(mean.value)} ± {format_time(mean.high - mean.value)}"
            for mean in result.mean_s.values()
        )
        rows.append(["time, mean", before, after, "", ""])
    for figure in result.load:
        rows += _rows([figure], _format_rate if figure.name == "throughput" else format_latency)
    rows += _rows(result.counts, "{:,.0f}".format)
    return ChangeTable(rows=rows, alignments="<>><<")


def _times_table(title: str, figures: list[Change]) -> ChangeTable:
    rows = [_titles(title, figures), *_rows(figures, format_time)]
    return ChangeTable(rows=rows, alignments="<>><<")


def _stacks_table(result: Comparison) -> ChangeTable:
    rows = [["Grew", "Before", "After", "In"]]
    for grown in result.stacks:
        unit = "OCALLs" if grown.view == "ocalls" else "samples"
        place = f"{grown.function}: {' > '.join(grown.stack[-_MAX_CALLERS:])}"
        rows.append([unit, f"{grown.before:,}", f"{grown.after:,}", place])
    return ChangeTable(rows=rows, alignments="<>><")


def _manifest_table(result: Comparison) -> ChangeTable:
    rows = [["Manifest key", "Change"]]
    for change in result.manifest:
        values = f"{_format_setting(change.before)} -> {_format_setting(change.after)}"
        rows.append([change.key, values])
    return ChangeTable(rows=rows, alignments="<<")


def _titles(first_title: str, figures: list[Change]) -> list[str]:
    has_interval = any(figure.low is not None for figure in figures)
    change_title = "Change (90% interval)" if has_interval else "Change"
    return [first_title, "Before", "After", change_title, "Verdict"]


def _rows(figures: list[Change], format_value: Callable[[float], str]) -> list[list[str]]:
    """Returns a row for each figure that is known on at least one side."""
    rows = []
    for figure in figures:
        if figure.before is None and figure.after is None:
            continue
        before = "?" if figure.before is None else format_value(figure.before)
        after = "?" if figure.after is None else format_value(figure.after)
        rows.append([figure.name, before, after, _percentage(figure), _verdict(figure)])
    return rows


def _percentage(figure: Change) -> str:
    if figure.change is None:
        return ""
    if figure.low is None:
        return f"{figure.change:+.1%}"
    return f"{figure.change:+.1%} ({figure.low:+.1%} to {figure.high:+.1%})"


def _verdict(figure: Change) -> str:
    if figure.verdict == "unknown":
        return "cannot tell"
    if figure.verdict != "same":
        return figure.verdict
    is_noticeable = abs(figure.change or 0) > _NOTICEABLE_SHARE
    if figure.small:
        direction = "grew" if figure.change is None or figure.change > 0 else "shrank"
        if is_noticeable or figure.change is None:
            return f"{direction}, by little of the run"
        return f"{direction} a little"
    if figure.note:
        return figure.note
    return "within the noise" if is_noticeable else "no detectable change"


def _format_rate(per_s: float) -> str:
    return f"{per_s:,.0f}/s" if per_s >= 100 else f"{per_s:.3g}/s"


def _format_setting(value: object) -> str:
    text = "not set" if value is None else json.dumps(value, default=str, ensure_ascii=False)
    if len(text) > _MAX_VALUE_CHARACTERS:
        return text[: _MAX_VALUE_CHARACTERS - 3] + "..."
    return text
