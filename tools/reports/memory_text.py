"""Renders what fills an enclave as a section of a text report."""

from rich.console import RenderableType
from rich.padding import Padding

from ...analyzers.result import Memory
from . import memory_wording
from .terminal import plain, titled_table

_MAX_ROWS = 6  # This keeps the report to one screen.


def section(memory: Memory) -> list[RenderableType]:
    """Returns the title, the table and the remarks, or nothing if memory was not recorded."""
    if not memory.owners:
        return []
    rows = memory_wording.rows(memory, max_rows=_MAX_ROWS)
    body: list[RenderableType] = [titled_table(rows, memory_wording.ALIGNMENTS)]
    body += [plain(text) for text in memory_wording.remarks(memory)]
    return [
        plain(f"Memory: {memory_wording.title(memory)}", "bold"),
        *(Padding(item, (0, 0, 0, 2), expand=False) for item in body),
    ]
