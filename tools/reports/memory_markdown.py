"""Renders what fills an enclave as a section of a Markdown report."""

from ...analyzers.result import Memory
from . import memory_wording
from .markup import escape, table

_MAX_ROWS = 10


def blocks(memory: Memory) -> list[str]:
    """Returns the title, the table and the remarks, or nothing if memory was not recorded."""
    if not memory.owners:
        return []
    return [
        "### Memory",
        escape(f"{memory_wording.title(memory)}."),
        table(memory_wording.rows(memory, max_rows=_MAX_ROWS), memory_wording.ALIGNMENTS),
        *map(escape, memory_wording.remarks(memory, with_any_growth=True)),
    ]
