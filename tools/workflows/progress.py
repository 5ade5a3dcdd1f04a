"""Messages and progress, on stderr."""

import contextlib
import sys
import time
from collections.abc import Iterator

from ...core.errors import SgxprofError
from ...core.units import printable


def say(*lines: str) -> None:
    for line in lines:
        print(printable(line), file=sys.stderr, flush=True)


def confirm(question: str) -> None:
    """Ask, if someone is there to answer."""
    if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        return
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise SgxprofError("Nothing was run. Add --yes to skip the question, or --once.")


def _time_left(seconds: float) -> str:
    amount = f"{seconds / 60:.0f} min" if seconds > 90 else f"{max(seconds, 1):.0f} s"
    return f", about {amount} left"


@contextlib.contextmanager
def step(title: str, left_s: float | None, shares_terminal: bool = False) -> Iterator[None]:
    """A line that counts down at a terminal, and is printed once anywhere else."""
    if shares_terminal or not sys.stderr.isatty():
        say(title + ("" if left_s is None else _time_left(left_s)))
        yield
        return
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    started = time.monotonic()

    def line() -> Text:
        spent_s = time.monotonic() - started
        known = left_s is not None and spent_s < left_s
        return Text(
            title + (_time_left((left_s or 0) - spent_s) if known else f", {spent_s:.0f} s so far")
        )

    # Redrawing takes CPU time from the program that is being timed, so it is rare.
    with Live(
        get_renderable=line, console=Console(stderr=True), refresh_per_second=1, transient=True
    ):
        yield
