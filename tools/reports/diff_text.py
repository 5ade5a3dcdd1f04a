"""Renders the result of `sgxprof diff`, which compares two recordings, for a terminal."""

from rich.console import RenderableType

from ...analyzers.comparison.result import Comparison
from . import diff_wording
from .terminal import capture, plain, titled_table


def render(result: Comparison, to_terminal: bool) -> bytes:
    """Returns the headline, the tables of changes, and then the warnings and the gates."""
    items: list[RenderableType] = [plain(diff_wording.headline(result), "bold")]
    for changes in diff_wording.tables(result):
        items += ["", titled_table(changes.rows, changes.alignments)]
    if remarks := diff_wording.remarks(result):
        items += ["", *map(plain, remarks)]
    return capture(items, to_terminal)
