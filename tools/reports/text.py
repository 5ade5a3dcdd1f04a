"""The explanation, for a terminal: one screen."""

from rich.console import RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from ...analyzers.result import Advice, Cause, Explanation
from ...core.units import format_time
from . import wording
from .terminal import capture, grid, plain, titled

_BAR_CELLS = 12
_SHOWN_EVIDENCE, _SHOWN_ITEMS, _SHOWN_ADVICE = 2, 4, 5


def render(result: Explanation, to_terminal: bool) -> bytes:
    items: list[RenderableType] = [plain(wording.verdict(result), "bold")]
    if alarms := wording.alarms(result):
        items[:0] = [*(plain(text, "bold yellow") for text in alarms), ""]
    if result.causes or result.unexplained_s is not None:
        items += ["", _indented(_budget(result))]
    if signs := wording.signs(result):
        items += ["", Text("Signs, which the evidence cannot size", "bold")]
        items += [_indented(plain(line)) for line in signs]
    if result.platforms:
        items += ["", _indented(titled(wording.platform_rows(result)))]
    if result.stuck:
        items += ["", Text(wording.title_of_places(result), "bold")]
        items += [plain(f"  {line}") for line in wording.stuck(result)[:_SHOWN_ITEMS]]
        if len(result.stuck) > _SHOWN_ITEMS:
            items.append(plain(f"  and {len(result.stuck) - _SHOWN_ITEMS} more in --format json"))
    items += ["", Text("What to do", "bold")]
    advice = result.advice[:_SHOWN_ADVICE]
    items += [_indented(advice_table(advice))] if advice else []
    if more := len(result.advice) - len(advice):
        items.append(plain(f"  and {more} more in --format json"))
    if text := wording.destination(result, advice):
        items.append(_indented(plain(text, "dim")))
    if text := wording.closing_words(result):
        items.append(_indented(plain(text)))
    if len(result.processes) > 1:
        items += ["", titled(wording.process_rows(result, _SHOWN_ITEMS))]
    return capture([*items, "", _details(result)], to_terminal)


def _indented(item: RenderableType) -> Padding:
    return Padding(item, (0, 0, 0, 2), expand=False)


def _figures(name: str, seconds: float, whole_s: float) -> list[Text]:
    share = seconds / whole_s if whole_s else 0
    bar = "█" * round(min(max(share, 0), 1) * _BAR_CELLS)
    return [plain(name), plain(format_time(seconds)), plain(f"{share:.0%}"), plain(bar, "cyan")]


def _reasons(cause: Cause) -> list[Text]:
    lines = [plain(text) for text in cause.evidence[:_SHOWN_EVIDENCE]]
    lines += [plain(text, "bold") for text in wording.blame(cause)]
    return [
        *lines,
        plain(f"range {wording.span(cause.low_s, cause.high_s)}", "dim"),
    ]


def _budget(result: Explanation) -> Table:
    table, whole_s = grid("<", ">", ">", "<", "<"), wording.whole_s(result)
    for cause in result.causes:
        table.add_row(*_figures(cause.id, cause.seconds, whole_s), Text("\n").join(_reasons(cause)))
    if result.unexplained_s is not None:
        why = Text("\n").join(map(plain, wording.unexplained(result)))
        table.add_row(*_figures("unexplained", result.unexplained_s, whole_s), why)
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


def _details(result: Explanation) -> Table:
    table = grid("<", "<")
    for title, lines in wording.details(result, _SHOWN_ITEMS).items():
        for number, line in enumerate(lines):
            table.add_row(plain("" if number and title != "Note" else title, "bold"), plain(line))
    return table
