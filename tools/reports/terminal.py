"""Builds the pieces of the text reports with the library rich, and turns them into bytes.

A table's `alignments` have one character for each column: `<` aligns it left, and `>` right.
"""

import io
import shutil

from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from ...core.units import printable

_MAX_COLUMNS = 110
_MIN_COLUMNS = 60


def plain(text: str, style: str = "") -> Text:
    """Wraps text so that it is shown literally, and never as markup or a control sequence."""
    return Text(printable(text), style=style, overflow="fold")


def grid(alignments: str) -> Table:
    """Returns an empty table without borders, in which only the last column wraps."""
    table = Table.grid(padding=(0, 2))
    for number, alignment in enumerate(alignments, 1):
        table.add_column(
            justify="right" if alignment == ">" else "left",
            no_wrap=number < len(alignments),
            overflow="fold",
        )
    return table


def titled_table(rows: list[list[str]], alignments: str = "") -> Table:
    """Returns a table whose first row has the titles.

    By default the first column is aligned left, and the others, which hold figures, right.
    """
    titles, *body = rows
    table = grid(alignments or "<".ljust(len(titles), ">"))
    table.add_row(*(plain(title, "bold") for title in titles))
    for row in body:
        table.add_row(*map(plain, row))
    return table


def capture(items: list[RenderableType], to_terminal: bool) -> bytes:
    """Prints the items into bytes. For a terminal they have colours, and are wrapped to its width."""
    columns = shutil.get_terminal_size().columns if to_terminal else _MAX_COLUMNS
    buffer = io.StringIO()
    console = Console(
        file=buffer,
        force_terminal=to_terminal,
        width=max(min(columns, _MAX_COLUMNS), _MIN_COLUMNS),
        highlight=False,
    )
    for item in items:
        console.print(item)
    return "".join(line.rstrip() + "\n" for line in buffer.getvalue().splitlines()).encode()
