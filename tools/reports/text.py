"""The explanation, for a terminal: one screen."""

from rich.console import RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from ...analyzers.culprits import describe
from ...analyzers.result import Advice, Cause, Explanation
from ...core.units import counted, format_size, format_time
from . import wording
from .terminal import capture, grid, plain, titled

_BAR_CELLS = 12
_SHOWN_EVIDENCE, _SHOWN_ITEMS, _SHOWN_ADVICE = 2, 4, 5
_NOTABLE_CULPRIT = 0.2


def render(result: Explanation, to_terminal: bool) -> bytes:
    items: list[RenderableType] = [plain(wording.verdict(result), "bold")]
    if result.causes or result.unexplained_s is not None:
        items += ["", _indented(_budget(result))]
    if result.platforms:
        items += ["", _indented(titled(wording.platform_rows(result)))]
    if result.stuck:
        items += ["", Text("Where it was stuck", "bold")]
        items += [
            plain(f"  {counted(one.threads, 'thread')} {one.state} in {one.where}")
            for one in result.stuck[:_SHOWN_ITEMS]
        ]
    items += ["", Text("What to do", "bold")]
    advice = result.advice[:_SHOWN_ADVICE]
    items.append(_indented(advice_table(advice) if advice else plain(wording.no_advice(result))))
    if more := len(result.advice) - len(advice):
        items.append(plain(f"  and {more} more in --format json"))
    if len(result.processes) > 1:
        items += ["", _processes(result)]
    return capture([*items, "", _details(result)], to_terminal)


def _indented(item: RenderableType) -> Padding:
    return Padding(item, (0, 0, 0, 2), expand=False)


def _figures(name: str, seconds: float, whole_s: float) -> list[Text]:
    share = seconds / whole_s if whole_s else 0
    bar = "█" * round(min(max(share, 0), 1) * _BAR_CELLS)
    return [plain(name), plain(format_time(seconds)), plain(f"{share:.0%}"), plain(bar, "cyan")]


def _reasons(cause: Cause) -> list[Text]:
    lines = [plain(text) for text in cause.evidence[:_SHOWN_EVIDENCE]]
    lines += [
        plain(f"{culprit.share:.0%} from {describe(culprit)}", "bold")
        for culprit in cause.culprits[:2]
        if culprit.share >= _NOTABLE_CULPRIT
    ]
    return [
        *lines,
        plain(f"range {format_time(cause.low_s)} to {format_time(cause.high_s)}", "dim"),
    ]


def _budget(result: Explanation) -> Table:
    table, whole_s = grid("<", ">", ">", "<", "<"), wording.whole_s(result)
    for cause in result.causes:
        table.add_row(*_figures(cause.id, cause.seconds, whole_s), Text("\n").join(_reasons(cause)))
    if result.unexplained_s is not None:
        table.add_row(*_figures("unexplained", result.unexplained_s, whole_s))
    return table


def advice_table(pieces: list[Advice], with_evidence: bool = False) -> Table:
    table = grid(">", "<")
    for number, advice in enumerate(pieces, 1):
        title = plain("INSECURE. " if advice.insecure else "", "red") + plain(advice.text)
        if gain := wording.gain(advice):
            title += plain(f" ({gain})", "green")
        lines = [title, *(plain(f"  {line}", "cyan") for line in wording.manifest_lines(advice))]
        if with_evidence and advice.evidence:
            lines.append(plain(f"Because: {advice.evidence}", "dim"))
        if advice.price:
            lines.append(plain(f"Price: {advice.price}", "dim"))
        table.add_row(f"{number}.", Text("\n").join(lines))
    return table


def _processes(result: Explanation) -> Table:
    """The busiest few. The totals are under Counts."""
    table = grid("<", ">", ">", ">", ">", ">")
    table.add_row(
        *(plain(title, "bold") for title in ("Process", "OCALLs", "AEXs", "Traps", "CPU", "Peak"))
    )
    busiest = sorted(result.processes, key=lambda row: -(row.ocalls or 0))[:_SHOWN_ITEMS]
    for row in sorted(busiest, key=lambda row: row.number):
        counts = ("?" if n is None else f"{n:,}" for n in (row.ocalls, row.aex, row.traps))
        share = "?" if row.cpu_share is None else f"{row.cpu_share:.0%}"
        peak = format_size(row.peak_bytes) if row.peak_bytes else "?"
        table.add_row(*map(plain, (str(row.number), *counts, share, peak)))
    if more := len(result.processes) - len(busiest):
        table.add_row(plain(f"{more} more"))
    return table


def _details(result: Explanation) -> Table:
    table = grid("<", "<")
    for title, lines in wording.details(result, _SHOWN_ITEMS).items():
        for number, line in enumerate(lines):
            table.add_row(plain("" if number and title != "Note" else title, "bold"), plain(line))
    return table
