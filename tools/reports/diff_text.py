"""Renders the result of `sgxprof diff`, which compares two recordings, for a terminal."""

from rich.console import RenderableType

from ...analyzers.comparison.result import Comparison
from ...core.units import printable
from . import diff_wording
from .terminal import capture, plain, titled_table


def render(result: Comparison, to_terminal: bool) -> bytes:
    """Returns the headline, the tables of changes, and then the warnings and the gates."""
    items: list[RenderableType] = [plain(diff_wording.headline(result), "bold")]
    if result.failure:  # It is not wrapped, so that the first line is the whole reason.
        remarks_text = capture(list(map(plain, diff_wording.remarks(result))), to_terminal)
        return f"{printable(result.failure)}\n\n".encode() + remarks_text
    for changes in diff_wording.tables(result):
        items += ["", titled_table(changes.rows, changes.alignments)]
    if remarks := diff_wording.remarks(result):
        items += ["", *map(plain, remarks)]
    return capture(items, to_terminal)
