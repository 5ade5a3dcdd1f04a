"""Renders the result of `sgxprof explain` as text that fits one screen of a terminal.

It gives the slowdown, then the budget (the overhead divided among its causes), then the advice,
and then the supporting figures.
"""

from rich.console import RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from ...analyzers.result import Advice, Cause, Explanation
from ...core.runtimes import names_calls
from ...core.units import format_time
from ...manifests.manifest import Manifest
from . import (
    advice_wording,
    budget_wording,
    detail_wording,
    failure_report,
    headline_wording,
    memory_text,
    proof_wording,
    setting_edits,
)
from .terminal import capture, grid, plain, titled_table

_BAR_CHARACTERS = 12
# These limits keep the report to one screen.
_MAX_PROCESSES = 10
_MAX_ITEMS = 4
_MAX_ADVICE = 5
# These supporting figures give way to the table of memory. No warning is among them.
_FIGURES_ON_TIME = (
    "Phases",
    "Threads",
    "Waits",
    "Counts",
    "Counters",
    "OCALLs",
    "Files",
    "Hotspots",
    "Port or shim",
)


def render(result: Explanation, to_terminal: bool, manifest: Manifest | None = None) -> bytes:
    """Returns the report. With the program's manifest, advice quotes the lines that it replaces."""
    if result.failed:
        return failure_report.text(result, manifest)
    items: list[RenderableType] = []
    if alarms := headline_wording.alarms(result):
        items += [plain(text, "bold yellow") for text in alarms]
        items.append("")
    items.append(plain(headline_wording.headline(result), "bold"))
    if result.causes or result.unexplained_s is not None:
        items += ["", _indented(_budget_table(result))]
    if signs := budget_wording.signs(result):
        items += ["", Text("Signs, which the evidence cannot size", "bold")]
        items += [_indented(plain(f"{cause}: {hint}")) for cause, hint in signs.items()]
    if result.platforms:
        items += ["", _indented(titled_table(budget_wording.platform_rows(result)))]
    if result.stuck:
        items += ["", *_stopped_threads(result)]
    if memory := memory_text.section(result.memory):
        items += ["", *memory]
    if result.experiments:
        items += ["", *_proof_section(result)]
    items += ["", *_advice_section(result, manifest)]
    if len(result.processes) > 1:
        items += ["", titled_table(detail_wording.process_rows(result, max_rows=_MAX_PROCESSES))]
    items += ["", _detail_table(result)]
    return capture(items, to_terminal)


def _is_about_memory(result: Explanation) -> bool:
    """Says whether the user asked for the table of memory. With named calls it comes unasked."""
    return bool(result.memory.owners) and not names_calls(result.runtime)


def _indented(item: RenderableType) -> Padding:
    return Padding(item, (0, 0, 0, 2), expand=False)


def _budget_table(result: Explanation) -> Table:
    table = grid("<>><<")
    total_s = budget_wording.total_s(result)

    def add_row(name: str, seconds: float, reasons: list[Text]) -> None:
        share = seconds / total_s if total_s else 0
        bar = "█" * round(min(max(share, 0), 1) * _BAR_CHARACTERS)
        table.add_row(
            plain(name),
            plain(format_time(seconds)),
            plain(f"{share:.0%}"),
            plain(bar, "cyan"),
            Text("\n").join(reasons),
        )

    for cause in result.causes:
        add_row(cause.id, cause.seconds, _evidence_lines(cause, is_brief=_is_about_memory(result)))
    if result.unexplained_s is not None:
        reasons = [plain(text) for text in budget_wording.unexplained_reasons(result)]
        add_row("unexplained", result.unexplained_s, reasons)
    return table


def _evidence_lines(cause: Cause, *, is_brief: bool) -> list[Text]:
    lines = [plain(text) for text in cause.evidence]
    culprits = [plain(text, "bold") for text in budget_wording.main_culprits(cause)]
    lines = (culprits or lines)[:1] if is_brief else lines + culprits
    lines.append(plain(f"range {budget_wording.format_range(cause.low_s, cause.high_s)}", "dim"))
    return lines


def _stopped_threads(result: Explanation) -> list[Text]:
    places = headline_wording.stopped_threads(result)
    lines = [Text(headline_wording.stopped_threads_title(result), "bold")]
    lines += [plain(f"  {place}") for place in places[:_MAX_ITEMS]]
    if len(places) > _MAX_ITEMS:
        lines.append(plain(f"  and {len(places) - _MAX_ITEMS} more in --format json"))
    return lines


def _proof_section(result: Explanation) -> list[RenderableType]:
    table = titled_table(proof_wording.rows(result), proof_wording.ALIGNMENTS)
    notes = [_indented(plain(note)) for note in proof_wording.notes(result)]
    return [Text(proof_wording.TITLE, "bold"), _indented(table), *notes]


def _advice_section(result: Explanation, manifest: Manifest | None) -> list[RenderableType]:
    items: list[RenderableType] = [Text("What to do", "bold")]
    shown = result.advice[:_MAX_ADVICE]
    if shown:
        items.append(_indented(advice_table(shown, manifest=manifest)))
    if left_out := len(result.advice) - len(shown):
        items.append(plain(f"  and {left_out} more in --format json"))
    if text := setting_edits.where_to_edit(result, shown):
        items.append(_indented(plain(text, "dim")))
    if text := advice_wording.closing_words(result):
        items.append(_indented(plain(text)))
    return items


def advice_table(
    advice_list: list[Advice], *, manifest: Manifest | None = None, with_evidence: bool = False
) -> Table:
    """Returns the advice as a numbered list, each with its settings and what it costs in return."""
    table = grid("><")
    for number, advice in enumerate(advice_list, 1):
        title = plain("INSECURE. " if advice.insecure else "", "red") + plain(advice.text)
        if gain := advice_wording.gain(advice):
            title += plain(f" ({gain})", "green")
        lines = [title]
        lines += [plain(f"  {line}", "cyan") for line in setting_edits.edit_lines(advice, manifest)]
        if with_evidence and advice.evidence:
            lines.append(plain(f"Because: {advice.evidence}", "dim"))
        if advice.price:
            lines.append(plain(f"Price: {advice.price}", "dim"))
        table.add_row(f"{number}.", Text("\n").join(lines))
    return table


def _detail_table(result: Explanation) -> Table:
    table = grid("<<")
    details = detail_wording.details(result, max_items=_MAX_ITEMS)
    if _is_about_memory(result):
        details = {
            title: lines for title, lines in details.items() if title not in _FIGURES_ON_TIME
        }
        details["More"] = ["--format markdown or html has the counts, and all evidence on time."]
    for title, lines in details.items():
        for position, line in enumerate(lines):
            # Each note gets the title again, since notes often wrap and would run together.
            has_title = position == 0 or title == "Note"
            table.add_row(plain(title if has_title else "", "bold"), plain(line))
    return table
