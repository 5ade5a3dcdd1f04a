"""`doctor`'s findings."""

from rich.text import Text

from .terminal import capture, grid, plain


def render(rows: list[tuple[str, bool, str, str]], to_terminal: bool) -> bytes:
    """Each row is a subject, whether it is in order, the finding and the remedy."""
    table = grid("<", "<", "<")
    for name, ok, finding, remedy in rows:
        lines = [plain(finding), *([] if ok or not remedy else [plain(remedy, "dim")])]
        mark = plain("ok", "green") if ok else plain("no", "yellow")
        table.add_row(mark, plain(name, "bold"), Text("\n").join(lines))
    return capture([table], to_terminal)
