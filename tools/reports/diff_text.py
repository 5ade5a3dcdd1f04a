"""A comparison, for a terminal."""

from rich.console import RenderableType

from ...analyzers.comparison.result import Comparison
from . import diff_wording as wording
from .terminal import capture, plain, titled


def render(result: Comparison, to_terminal: bool) -> bytes:
    items: list[RenderableType] = [plain(wording.verdict(result), "bold")]
    for rows, justifications in wording.tables(result):
        items += ["", titled(rows, justifications)]
    if remarks := wording.remarks(result):
        items += ["", *map(plain, remarks)]
    return capture(items, to_terminal)
