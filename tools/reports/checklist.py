"""Renders the findings of `sgxprof doctor` as a checklist for a terminal."""

from rich.text import Text

from .terminal import capture, grid, plain


def render(rows: list[tuple[str, bool, str, str]], to_terminal: bool) -> bytes:
    """Returns the checklist. Each row has a subject, whether it passed, a finding and a remedy."""
    table = grid("<<<")
    for subject, passed, finding, remedy in rows:
        lines = [plain(finding)]
        if remedy and not passed:
            lines.append(plain(remedy, "dim"))
        mark = plain("ok", "green") if passed else plain("no", "yellow")
        table.add_row(mark, plain(subject, "bold"), Text("\n").join(lines))
    return capture([table], to_terminal)
