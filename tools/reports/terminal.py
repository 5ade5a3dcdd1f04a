"""What the text reports share: a console that captures, and wraps to the terminal."""

import io
import shutil

from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from ...core.units import printable

_WIDEST, _NARROWEST = 110, 60


def plain(text: str, style: str = "") -> Text:
    """Users' text, which is neither markup nor a control sequence."""
    return Text(printable(text), style=style, overflow="fold")


def grid(*justifications: str) -> Table:
    """A table without lines, in which only the last column wraps."""
    table = Table.grid(padding=(0, 2))
    for index, justify in enumerate(justifications, 1):
        last = index == len(justifications)
        table.add_column(
            justify="right" if justify == ">" else "left", no_wrap=not last, overflow="fold"
        )
    return table


def titled(rows: list[list[str]], justifications: str = "") -> Table:
    """The first row has the titles. Unless told otherwise, all but the first column are figures."""
    table = grid(*(justifications or "<" + ">" * (len(rows[0]) - 1)))
    for number, row in enumerate(rows):
        table.add_row(*(plain(cell, "" if number else "bold") for cell in row))
    return table


def capture(items: list[RenderableType], to_terminal: bool) -> bytes:
    width = shutil.get_terminal_size().columns if to_terminal else _WIDEST
    buffer = io.StringIO()
    console = Console(
        file=buffer,
        force_terminal=to_terminal,
        width=max(min(width, _WIDEST), _NARROWEST),
        highlight=False,
    )
    for item in items:
        console.print(item)
    return "".join(line.rstrip() + "\n" for line in buffer.getvalue().splitlines()).encode()
